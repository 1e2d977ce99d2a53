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

// Makes the loops of a bounded axis run between its bounds, if those are the same all through the
// accumulation of a tile. Otherwise the group's own term still tests each point.
void BindBounds(const Tensor& leader, Placement& placement, Plan& plan);

}  // namespace hone
