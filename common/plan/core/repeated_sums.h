#pragma once

#include <span>

#include "absl/status/status.h"
#include "common/plan/core/group.h"

namespace hone {

// Several recurrences may each compute one sum again, as the passes of attention do with its
// scores. They must get the very same values, or a huge score could be far above what was found to
// be the greatest. So this refuses a schedule that might add those terms in different orders.
absl::Status CheckRepeatedSums(const Workload& workload, std::span<const Group> groups);

}  // namespace hone
