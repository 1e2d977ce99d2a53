#pragma once

#include <cstdint>
#include <string>

namespace hone {

// The source of a small, valid workload on awkward extents: a chain of products, convolutions,
// pooling, reductions, normalisations, changes of layout, gathers and elementwise stages, over all
// types and operations. A stage has at most some 100,000 terms. One seed gives one source.
std::string RandomWorkloadSource(uint64_t seed);

}  // namespace hone
