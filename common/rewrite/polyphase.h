#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "common/target/target.h"
#include "common/workload/workload.h"

namespace hone::rewrite {

// Rewrites a transposed convolution as a batch of plain ones, one for each phase of the outputs. A
// phase meets inputs only at its own share of the taps, and leaves out the zeros between them. Only
// the order of the sum changes. It takes no numbers.
absl::StatusOr<Workload> Polyphase(const Workload& workload, TensorId stage,
                                   std::span<const int64_t> numbers);

// Offers it on a GPU. A CPU's register tiles leave those zeros out by themselves.
std::vector<std::vector<int64_t>> OfferPolyphase(const Workload& workload, TensorId stage,
                                                 const Target& target);

}  // namespace hone::rewrite
