#pragma once

#include <array>
#include <span>
#include <vector>

#include "common/target/target.h"
#include "coordinator/space/share.h"

namespace hone::space {

// The bytes that a thread moves into L1, into L2 and into L3. Bytes in short runs, which the
// hardware prefetches badly, count for more.
using Traffic = std::array<double, 3>;

// One for each share.
std::vector<Traffic> EstimateTraffic(const Plan& plan, std::span<const Share> shares,
                                     const Target& target);

}  // namespace hone::space
