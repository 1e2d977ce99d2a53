#pragma once

#include <cstdint>
#include <string>

namespace hone {

// The source of a small workload with one or two recurrences, scatters, sorts or other reductions
// that are not a plain sum, maximum or minimum. One seed gives one source.
std::string RandomIrregularSource(uint64_t seed);

}  // namespace hone
