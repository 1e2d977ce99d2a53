#pragma once

#include <vector>

#include "common/plan/core/plan.h"

namespace hone::estimate {

// A nest of `run`, as the busiest thread meets it.
struct NestWork {
  const Nest* nest;
  std::vector<Var> loops;     // Those around it, then its own.
  std::vector<double> trips;  // Of each, by that thread; a fraction where it covers part of a loop.
  int depth;                  // How many loops are around it.
  bool forks;                 // Whether it starts threads.
  // In its parallel loops, or those around it: how often the thread claims tasks. 0 if it has no
  // need to, since nobody takes over another's.
  double claims = 0;
  double kept = 1;  // The share of its reduction's terms that are not skipped.

  // How often the thread enters the loop at this position.
  double Entries(int position) const;
};

// Whether each copy of a nest's body mostly knows if the condition holds.
bool IsDecided(const Plan& plan, const Condition& condition);

std::vector<NestWork> WorkOfNests(const Plan& plan, int threads);

}  // namespace hone::estimate
