#pragma once

#include <map>
#include <span>
#include <vector>

#include "common/plan/core/placement.h"

// A recurrence that is placed at a loop has buffers of its own in each iteration. This file finds
// the members that can be updated in place there, and the steps that would then change nothing.
namespace hone {

// `members` are the placements of the recurrence's groups, with their `kept_steps` set. Sets their
// `carried`, and adds to the domain of `recurrence` what a step must meet to be worth taking.
void CarryMembers(const Workload& workload, std::span<Placement> members, Placement& recurrence,
                  const std::map<TensorId, std::vector<Use>>& uses, Plan& plan);

}  // namespace hone
