#pragma once

#include <cstdint>
#include <vector>

#include "common/workload/expr.h"
#include "common/workload/scalar.h"

namespace hone {

// The checker's factories for expressions. They fold constants, and take operands that they made.
Expr MakeConstant(const Scalar& value);
Expr MakeAxis(int axis);
Expr MakeRead(int tensor, Type type, std::vector<Expr> indices);
Expr MakeCast(const Expr& value, Type type);
Expr MakeOperation(Op op, std::vector<Expr> operands);

// kAnd or kOr of conditions. Where `first` may guard a read in `second`, this is a kSelect.
Expr MakeShortCircuit(Op op, const Expr& first, const Expr& second);

bool IsConstant(const ExprNode& node);
Scalar ValueOf(const ExprNode& constant);

// What an expression holds, anywhere in it.
struct Summary {
  int depth = 1;
  int64_t nodes = 1;  // Counting a shared one each time it is met.
  bool has_read = false;
  bool has_float = false;
  bool has_guard = false;  // A comparison that reads no tensor.
};

// The most Summary::nodes of one expression, and of all of a workload's together.
inline constexpr int64_t kMaxExprNodes = int64_t{1} << 22;

// Only for an expression made by the factories above.
const Summary& SummaryOf(const Expr& expr);

}  // namespace hone
