#pragma once

#include <array>
#include <span>
#include <vector>

#include "common/target/target.h"
#include "coordinator/estimate/cpu/nest_work.h"

namespace hone::estimate {

// The bytes that a thread moves into L1, into L2 and into L3. Bytes in short runs, which the
// hardware prefetches badly, count for more.
using Traffic = std::array<double, 3>;

// Returns the traffic of each of `nests`, in order.
std::vector<Traffic> EstimateTraffic(const Plan& plan, std::span<const NestWork> nests,
                                     const Target& target);

}  // namespace hone::estimate
