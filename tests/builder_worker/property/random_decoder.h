#pragma once

#include <cstdint>
#include <string>

namespace hone {

// Returns a product with weights of 4 bits, each block of which has a scale. Its sums over
// blocks, of integers or of floats, are partial sums of the total.
std::string RandomBlockedProduct(uint64_t seed);

// Returns attention over a cold cache, under a causal mask that may have a window.
std::string RandomCachedAttention(uint64_t seed);

}  // namespace hone
