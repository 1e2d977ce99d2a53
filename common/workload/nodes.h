#pragma once

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/workload/expr.h"
#include "common/workload/scalar.h"

namespace hone {

// These make expressions, and fold constants as they do. Their operands must have been made by them
// too.
Expr MakeConstant(const Scalar& value);
Expr MakeAxis(int axis);
Expr MakeSize(int size, int64_t low, int64_t high);
Expr MakeRead(int tensor, Type type, std::vector<Expr> indices);
Expr MakeCast(const Expr& value, Type type);
Expr MakeOperation(Op op, std::vector<Expr> operands);

// Returns the same read or operation with other operands.
Expr WithOperands(const Expr& expr, std::vector<Expr> operands);

// Rebuilds an expression from its leaves up, so that shared nodes stay shared. `replace` gets each
// node with its operands already rebuilt.
Expr Rebuild(const Expr& expr, absl::FunctionRef<Expr(const Expr&)> replace);

// Returns the expression with each read turned to the tensor that `new_id` gives for its own.
Expr RenumberReads(const Expr& expr, absl::FunctionRef<int(int)> new_id);

// Makes the kAnd or kOr of two conditions. Where `first` may guard a read in `second`, the result
// is a kSelect.
Expr MakeShortCircuit(Op op, const Expr& first, const Expr& second);

bool IsConstant(const ExprNode& node);
Scalar ValueOf(const ExprNode& constant);

// Says what an expression holds, anywhere in it.
struct Summary {
  int depth = 1;
  int64_t nodes = 1;  // A shared node counts each time that it is met.
  bool has_read = false;
  bool has_size = false;  // A size with a single value does not count.
  bool has_float = false;
  bool has_guard = false;  // A guard is a comparison that reads no tensor.
};

// This limits Summary::nodes for one expression, and for all of a workload's together.
inline constexpr int64_t kMaxExprNodes = int64_t{1} << 22;

// The expression must have been made by the functions above.
const Summary& SummaryOf(const Expr& expr);

}  // namespace hone
