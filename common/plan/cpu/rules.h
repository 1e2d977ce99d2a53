#pragma once

#include <memory>

#include "common/plan/core/device_rules.h"

namespace hone {

// Returns the rules for an x86-64 CPU, where threads share parallel loops and a tile is cut into
// vectors.
std::unique_ptr<DeviceRules> MakeCpuRules(const Workload& workload, const Target& target,
                                          Plan& plan);

}  // namespace hone
