#pragma once

#include <vector>

#include "common/plan/plan.h"

namespace hone::space {

// A nest of `run`, as the busiest thread meets it.
struct Share {
  const Nest* nest;
  std::vector<Var> loops;     // Those around it, then its own.
  std::vector<double> trips;  // Of each, by that thread; a fraction where it covers part of a loop.
  int depth;                  // How many loops are around it.
  bool forks;                 // Whether it starts threads.

  // How often the thread enters the loop at this position.
  double Entries(int position) const;
};

std::vector<Share> SharesOf(const Plan& plan, int threads);

}  // namespace hone::space
