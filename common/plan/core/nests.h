#pragma once

#include <span>

#include "absl/status/status.h"
#include "common/plan/core/device_rules.h"
#include "common/plan/core/placement.h"

namespace hone {

// Turns each placed group into a nest of `plan`, and adds the buffers and packed copies that the
// nest reads and writes. This is the last step of planning.
absl::Status AddNests(const Workload& workload, std::span<const Placement> placements,
                      const Target& target, DeviceRules& rules, Plan& plan);

}  // namespace hone
