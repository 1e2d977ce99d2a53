#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "common/target/target.h"
#include "common/workload/workload.h"

namespace hone::rewrite {

// Rewrites a max, min or sum over a window of several axes, as in a pooling, as one reduction for
// each axis. Neighbouring windows then share their partial results: a 5x5 window takes 10 terms
// and not 25. Only the order of the terms changes. Its one number is 0 to reduce along the last
// axis first, and 1 to reduce along the first.
absl::StatusOr<Workload> Separate(const Workload& workload, TensorId stage,
                                  std::span<const int64_t> numbers);

// Offers both orders on a CPU, where the windows overlap enough to save terms.
std::vector<std::vector<int64_t>> OfferSeparate(const Workload& workload, TensorId stage,
                                                const Target& target);

}  // namespace hone::rewrite
