#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/index/index.h"
#include "common/workload/scalar.h"
#include "common/workload/workload.h"

// A model computes its shapes with ordinary operators on tiny tensors. With sizes these cannot be
// folded to numbers, so they are folded to formulas.

namespace hone::importer {

// A formula is an expression of sizes over a positive number. Only a float has a divisor other
// than 1, as a height that is scaled by 0.5 does.
struct SizeFormula {
  Index dividend;
  int64_t divisor = 1;
};

std::optional<SizeFormula> FormulaOf(const Scalar& number);

// Returns the formula of each element of the workload's last tensor, or nothing if one has none.
// `source` gives that of an element of another tensor.
std::optional<std::vector<SizeFormula>> FoldToFormulas(
    const Workload& workload,
    absl::FunctionRef<std::optional<SizeFormula>(TensorId, int64_t)> source);

}  // namespace hone::importer
