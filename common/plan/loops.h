#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/plan/plan.h"

namespace hone {

// The points that a nest goes through.
struct IterationSpace {
  std::string name;
  TensorId stage = 0;  // What the steps' loops must belong to.
  std::vector<Axis> axes;
  int rank = 0;  // The axes from this one on are reduced.
};

// An iteration space, cut into loops.
struct LoopNest {
  IterationSpace space;
  std::vector<Var> loops;               // Outermost first.
  std::vector<std::vector<Var>> parts;  // By axis. One that is fused into another has none.
  std::vector<Index> axes;              // Each axis in terms of the loops.
  std::vector<Condition> tails;         // What keeps the loops within the axes.
  // Loops over a reduced axis that run in parallel. They do not reduce: each iteration has its own
  // result, and another nest must combine them.
  std::vector<Var> shares;

  // The loop that `step` means by `loop`, which is one of this stage's.
  absl::StatusOr<Var> Find(const Step& step, const LoopRef& loop) const;
};

// Applies the steps that shape loops, ignoring the others, and adds the loops to `plan`.
absl::StatusOr<LoopNest> BuildLoops(IterationSpace space, std::span<const Step> steps,
                                    Device device, Plan& plan);

}  // namespace hone
