#pragma once

#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/plan/core/plan.h"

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

// Splits are normally cut down to fit their axes. These are the exceptions that a device asks for.
struct LoopRounding {
  bool keeps_innermost = false;  // Whether the last number of each split stays as it is written.
  std::vector<std::pair<int, size_t>> powers_of_two;  // The axis and part of each loop to round up.
};

// Applies the steps that shape loops, ignoring the others, and adds the loops to `plan`.
absl::StatusOr<LoopNest> BuildLoops(IterationSpace space, std::span<const Step> steps, Plan& plan,
                                    const LoopRounding& rounding = {});

}  // namespace hone
