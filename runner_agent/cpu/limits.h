#pragma once

#include <cstdint>

#include "common/target/target.h"
#include "runner_agent/device/backend.h"

namespace hone {

// Measures Backend::Limits for this machine's CPU, by timing loops that do nothing else.
DeviceLimits MeasureCpuLimits(const Target& target, int64_t bytes);

}  // namespace hone
