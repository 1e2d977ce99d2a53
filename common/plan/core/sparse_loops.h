#pragma once

#include "absl/status/status.h"
#include "common/plan/core/placement.h"

// These functions replace a loop through a whole axis by a position that data gives.
namespace hone {

// Leaves one element on each axis that needs no loop: a scatter's targets, and a sort's results.
// Refuses the steps that a sort cannot take.
absl::Status DropSolvedAxes(const Tensor& leader, const Group& group, IterationSpace& space);

// Binds the target axes of a scatter whose loops have been made. Its reduced loops become plain.
absl::Status BindTargets(const Tensor& leader, Placement& placement, Plan& plan);

// A scatter usually gathers its terms in partial results, to which a last pass applies the
// epilogues. In two cases it can instead fill what it stores, and then send each term straight
// there.
enum class ScatterWay : uint8_t {
  kPartialResults,
  // It finds the last position of each target, and goes through the positions in order. So each
  // term replaces what the earlier ones have stored.
  kOverwrites,
  // It stores its result, or that combined with one more value, and the order of combining them
  // changes no bit.
  kAccumulates,
};

// `type` is that in which the scatter combines its terms.
ScatterWay WayOfScatter(const Workload& workload, const Placement& placement, Type type);

// Returns the stores with `result` in place of the accumulator. If that is a position or a
// constant, the clamps and tests of it that `facts` decide are gone.
std::vector<Assignment> WithKnownResult(std::vector<Assignment> stores, const Value& result,
                                        const Facts& facts);

// Makes the loops of a bounded axis run between its bounds, if those are the same all through the
// accumulation of a tile. Otherwise the group's own term still tests each point.
void BindBounds(const Tensor& leader, Placement& placement, Plan& plan);

}  // namespace hone
