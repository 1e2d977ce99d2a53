#pragma once

#include <span>

#include "common/index/index.h"
#include "common/rewrite/toom_cook.h"
#include "common/workload/expr.h"

namespace hone::rewrite {

// Returns the expression that is row `axis` of the product of `matrix` and `inputs`. Each row is a
// case of its own, without its zeros, and rows share the sums that they have in common. A register
// tile that covers the axis therefore tests nothing and repeats nothing.
Expr ApplyMatrix(const Matrix& matrix, Var axis, std::span<const Expr> inputs);

// Returns the expression that is `cases[axis]`.
Expr Cases(Var axis, std::span<const Expr> cases);

}  // namespace hone::rewrite
