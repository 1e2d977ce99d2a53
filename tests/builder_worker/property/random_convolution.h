#pragma once

#include <cstdint>

#include "tests/builder_worker/property/random_case.h"

namespace hone {

// Returns a small convolution, product or pooling, in one of the ways in which people write them,
// with rewrites that fit it and a random schedule of their variant. The target is a CPU or an
// emulated GPU.
Case RandomRewriteCase(uint64_t seed, Device device = Device::kCpu);

}  // namespace hone
