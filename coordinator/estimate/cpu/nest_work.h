#pragma once

#include <vector>

#include "common/plan/core/plan.h"

namespace hone::estimate {

// The part of one nest of `run` that the busiest thread carries out.
struct NestWork {
  const Nest* nest;
  std::vector<Var> loops;  // The loops around the nest come first, and then its own.
  // The thread makes this many iterations of each loop. The count is an average, so it may be a
  // fraction.
  std::vector<double> trips;
  int depth;   // This many of `loops` are around the nest.
  bool forks;  // This is set if the nest starts threads.
  // The thread claims tasks this many times in the parallel loops of the nest or around it. It is 0
  // if threads never take over each other's tasks.
  double claims = 0;
  double kept = 1;  // This fraction of the reduction's terms is computed, and the rest are skipped.

  // Returns how often the thread enters the loop at this position of `loops`.
  double Entries(int position) const;
};

// Returns whether the condition is mostly settled at compile time, because all its loops are in the
// tile, unrolled or peeled.
bool IsDecided(const Plan& plan, const Condition& condition);

// Returns the work of every nest of `run`, including those placed inside other nests.
std::vector<NestWork> WorkOfNests(const Plan& plan, int threads);

}  // namespace hone::estimate
