#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "common/target/target.h"
#include "common/workload/workload.h"

namespace hone::rewrite {

// Returns the two factors of a stage that is a sum of f32 products, and nothing for any other
// stage. A guard round the product moves into both factors.
std::vector<Expr> FactorsOf(const Stage& stage);

// Rounds the factors of the products that `stage` sums to bf16, so that an instruction can add two
// products at once. Each rounded operand is a new stage, which a schedule may store, pack or
// inline. The sum stays f32, and differs from the original by about 2^-7 of the sum of its terms'
// sizes at most. It takes no numbers.
absl::StatusOr<Workload> RoundFactors(const Workload& workload, TensorId stage,
                                      std::span<const int64_t> numbers);

// Offers the rewrite wherever it fits, if the target has the instruction.
std::vector<std::vector<int64_t>> OfferRoundFactors(const Workload& workload, TensorId stage,
                                                    const Target& target);

// Rounds the factors to tf32, for a GPU's tensor cores. That type is as large as f32, so the
// rounding adds no stage: it is a part of the product, and is done in registers. The sum differs
// from the original by about 2^-10 of the sum of its terms' sizes at most. It takes no numbers.
absl::StatusOr<Workload> RoundToTf32(const Workload& workload, TensorId stage,
                                     std::span<const int64_t> numbers);
std::vector<std::vector<int64_t>> OfferRoundToTf32(const Workload& workload, TensorId stage,
                                                   const Target& target);

}  // namespace hone::rewrite
