#pragma once

#include <cstdint>
#include <string>

namespace hone {

// The source of a small graph as an importer writes it: reshapes, transposes, slices and paddings
// as stages of their own, between products, windows, reductions and arithmetic, with branches that
// meet again. One seed gives one source.
std::string RandomModelSource(uint64_t seed);

}  // namespace hone
