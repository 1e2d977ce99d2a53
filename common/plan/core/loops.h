#pragma once

#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/plan/core/plan.h"

namespace hone {

// The axes that a nest iterates over, before they are cut into loops.
struct IterationSpace {
  std::string name;
  TensorId stage = 0;  // The steps may only name loops of this stage.
  std::vector<Axis> axes;
  int rank = 0;  // The first `rank` axes index the result, and the rest are reduced.
};

// An iteration space, cut into loops.
struct LoopNest {
  IterationSpace space;
  std::vector<Var> loops;  // The outermost loop comes first.
  // parts[a] lists the loops that axis a is split into. An axis fused into another has none.
  std::vector<std::vector<Var>> parts;
  std::vector<Index> axes;  // axes[a] is the value of axis a in terms of the loops.
  // These conditions keep the loops within the axes where a split does not divide its axis.
  std::vector<Condition> tails;
  // These loops run in parallel over a reduced axis. They do not reduce: each iteration has its own
  // partial result, called a share, and another nest must combine those.
  std::vector<Var> shares;

  // Returns the loop that `step` means by `loop`. Refuses the step if this stage has no such loop.
  absl::StatusOr<Var> Find(const Step& step, const LoopRef& loop) const;
};

// A split factor is normally clamped to the extent that it splits. A device asks for exceptions
// through this struct.
struct LoopRounding {
  // If this is set, the last factor of each split stays as it is written.
  bool keeps_innermost = false;
  // Each pair is the axis and part of a loop whose extent is rounded up to a power of two.
  std::vector<std::pair<int, size_t>> powers_of_two;
};

// Applies the steps that shape loops, ignoring the others, and adds the loops to `plan`.
absl::StatusOr<LoopNest> BuildLoops(IterationSpace space, std::span<const Step> steps, Plan& plan,
                                    const LoopRounding& rounding = {});

}  // namespace hone
