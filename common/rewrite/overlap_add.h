#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "common/target/target.h"
#include "common/workload/workload.h"

namespace hone::rewrite {

// Rewrites a convolution of stride 1 as a matrix product of each input with all the taps, and a sum
// of the products that overlap at each output. If the data has zeros between its values, as that of
// a transposed convolution does, they are never multiplied. Only the order of the sum changes. It
// takes no numbers.
absl::StatusOr<Workload> OverlapAdd(const Workload& workload, TensorId stage,
                                    std::span<const int64_t> numbers);

// Offers it where the data has such zeros, or where the outputs have too few channels for a vector.
std::vector<std::vector<int64_t>> OfferOverlapAdd(const Workload& workload, TensorId stage,
                                                  const Target& target);

}  // namespace hone::rewrite
