#pragma once

#include <span>

#include "absl/status/status.h"
#include "common/plan/core/group.h"

namespace hone {

// Applies the `chains` steps. One under any group of a recurrence holds for all of them.
absl::Status CutChains(const Workload& workload, std::span<Group> groups);

}  // namespace hone
