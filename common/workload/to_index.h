#pragma once

#include <optional>
#include <vector>

#include "common/index/facts.h"
#include "common/workload/expr.h"

// These functions convert between the language's integer expressions and the index algebra.

namespace hone {

// Returns the result of an i64 operation, or nothing if the algebra cannot express it, as with a
// product of two variables, or a division by sizes that `facts` allow to be 0. An operation with
// one operand ignores `b`. The caller makes sure that the result's coefficients fit in 64 bits.
std::optional<Index> ApplyToIndices(Op op, const Index& a, const Index& b, const Facts& facts);

// Returns an expression of sizes and numbers alone as an index, if the algebra can express it.
std::optional<Index> IndexOfSizes(const Expr& expr);

// Returns the conditions that all hold exactly when the comparison does. `op` is kLess, kLessEqual
// or kEqual.
std::vector<Condition> CompareIndices(Op op, const Index& a, const Index& b);

// Returns `index` as an i64 expression, in which each variable is the axis with the same number.
Expr ToExpr(const Index& index);

// Returns an i64 expression held within an axis of this length, as an index from data is.
Expr ClampIndex(const Expr& index, const Index& length);

}  // namespace hone
