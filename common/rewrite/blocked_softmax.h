#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "common/target/target.h"
#include "common/workload/workload.h"

// These two rewrite attention (see softmax_product.h) as recurrences whose steps are blocks of
// keys, so that no stage needs a whole row of scores at once. The one number is the keys in a
// block. A step leaves a row as it is if a condition on indices masks its whole block.

namespace hone::rewrite {

// Goes through the keys once for the peak, once more for the total if the weights are divided by
// it, and once for the sum. Each pass computes the scores again, so every weight is the original's.
absl::StatusOr<Workload> SplitSoftmax(const Workload& workload, TensorId stage,
                                      std::span<const int64_t> numbers);

// Goes through the keys once, with a running maximum. Each step scales the total and the sum so far
// down to the new maximum, and any division comes last.
absl::StatusOr<Workload> OnlineSoftmax(const Workload& workload, TensorId stage,
                                       std::span<const int64_t> numbers);

// Both offer some lengths of block where the scores come from a product, and several rows share the
// values. The passes of SplitSoftmax pay only on a GPU.
std::vector<std::vector<int64_t>> OfferSplitSoftmax(const Workload& workload, TensorId stage,
                                                    const Target& target);
std::vector<std::vector<int64_t>> OfferOnlineSoftmax(const Workload& workload, TensorId stage,
                                                     const Target& target);

}  // namespace hone::rewrite
