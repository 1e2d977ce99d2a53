#pragma once

#include <cstdint>
#include <string>

namespace hone {

// Returns the source of a small workload with sizes: a built-in one, a quantised product, or a
// random chain of stages whose extents are expressions of the sizes. One seed gives one source.
std::string RandomSourceWithSizes(uint64_t seed);

}  // namespace hone
