#pragma once

#include <optional>
#include <vector>

#include "common/rewrite/graph.h"
#include "common/workload/workload.h"

namespace hone::rewrite {

// Returns, by TensorId, whether each tensor is computed from no float argument. Such a tensor is
// exact at every level of arithmetic.
std::vector<bool> FromIntegersAlone(const Graph& graph);

// Returns the two factors of a stage that is a sum of f32 products and uses its operands several
// times, and nothing for any other stage. A guard round the product moves into both factors.
std::vector<Expr> FactorsOf(const Graph& graph, TensorId id);

// Rounds the factors of the products that `stage` sums to bf16, so that an instruction can add two
// products at once. Each rounded operand is a new stage, which a schedule may store, pack or
// inline. The sum stays f32, and differs from the original by at most 2^-7 of the sum of its terms'
// sizes.
//
// Returns nothing if the stage is no such sum, if its factors are bf16 already, if it is computed
// from integers or constants alone, or if it uses each element of an f32 input only once.
std::optional<Workload> RoundFactors(const Workload& workload, TensorId stage);

}  // namespace hone::rewrite
