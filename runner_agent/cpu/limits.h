#pragma once

#include <cstdint>

#include "common/target/target.h"
#include "runner_agent/backend.h"

namespace hone {

// Backend::Limits for this machine's CPU, found by timing loops that do nothing else.
DeviceLimits MeasureCpuLimits(const Target& target, int64_t bytes);

}  // namespace hone
