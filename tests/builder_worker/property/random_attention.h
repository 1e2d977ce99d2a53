#pragma once

#include <cstdint>

#include "tests/builder_worker/property/random_case.h"

namespace hone {

// Attention in one of the ways that people write it, with random masks, heads, types and sizes. The
// schedule only rewrites it in blocks of keys, and the case has no target.
Case RandomAttentionVariant(uint64_t seed);

// The same, with a random target and a random schedule of the variant.
Case RandomAttentionCase(uint64_t seed, Device device = Device::kCpu);

}  // namespace hone
