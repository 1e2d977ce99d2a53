#pragma once

#include <span>

#include "absl/status/status.h"
#include "common/plan/core/group.h"

namespace hone {

// Applies the `chains` steps. One under any group of a recurrence holds for all of them.
absl::Status CutChains(const Workload& workload, std::span<Group> groups);

// Gives all the groups of a recurrence the `host` that one of them has.
absl::Status ShareHosts(std::span<Group> groups);

}  // namespace hone
