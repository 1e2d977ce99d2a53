#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "common/target/target.h"
#include "common/workload/workload.h"

namespace hone::rewrite {

// Rewrites a convolution by Winograd's algorithm. It cuts the output into tiles, transforms each
// tile's data and the filter, multiplies the two, and transforms the sums back. `tiles` has the
// tile's extent along each window, and a window whose extent is 1 is not transformed.
absl::StatusOr<Workload> Winograd(const Workload& workload, TensorId stage,
                                  std::span<const int64_t> tiles);

// Returns the likeliest few of the tiles that no other beats both in multiplications and in the
// filter's size.
std::vector<std::vector<int64_t>> OfferWinograd(const Workload& workload, TensorId stage,
                                                const Target& target);

}  // namespace hone::rewrite
