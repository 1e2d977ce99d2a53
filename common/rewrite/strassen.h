#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "common/target/target.h"
#include "common/workload/workload.h"

namespace hone::rewrite {

// Computes a matrix product by one level of Strassen's algorithm, as 7 products of half the size in
// place of 8. One factor must be constant, so that its sums are made only once. Neighbouring rows
// form a pair, and the columns and the depth are cut in halves. It takes no numbers.
absl::StatusOr<Workload> Strassen(const Workload& workload, TensorId stage,
                                  std::span<const int64_t> numbers);

// Offers the rewrite on a CPU, for products so large that the extra sums cost little.
std::vector<std::vector<int64_t>> OfferStrassen(const Workload& workload, TensorId stage,
                                                const Target& target);

}  // namespace hone::rewrite
