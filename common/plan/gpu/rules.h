#pragma once

#include <memory>

#include "common/plan/core/device_rules.h"

namespace hone {

// Returns the rules for a GPU, where each outermost nest is a launch and what is placed at a loop
// is in shared memory.
std::unique_ptr<DeviceRules> MakeGpuRules(const Workload& workload, const Target& target,
                                          Plan& plan);

}  // namespace hone
