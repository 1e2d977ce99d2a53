#include "common/workload/to_index.h"

#include <cstdlib>
#include <utility>

#include "common/base/check.h"
#include "common/index/products.h"
#include "common/workload/nodes.h"

namespace hone {
namespace {

Expr IndexConstant(int64_t value) { return MakeConstant(Scalar{Type::kI64, value}); }

Expr Binary(Op op, const Expr& a, const Expr& b) { return MakeOperation(op, std::vector{a, b}); }

Expr AtomExpr(const Index::Atom& atom) {
  switch (atom.kind) {
    case Index::Atom::Kind::kVar:
      return MakeAxis(atom.var);
    case Index::Atom::Kind::kDiv:
      return Binary(Op::kFloorDiv, ToExpr(*atom.left), IndexConstant(atom.divisor));
    case Index::Atom::Kind::kMod:
      return Binary(Op::kFloorMod, ToExpr(*atom.left), IndexConstant(atom.divisor));
    case Index::Atom::Kind::kMin:
      return Binary(Op::kMin, ToExpr(*atom.left), ToExpr(*atom.right));
    case Index::Atom::Kind::kMax:
      return Binary(Op::kMax, ToExpr(*atom.left), ToExpr(*atom.right));
    case Index::Atom::Kind::kSize:
      return MakeSize(atom.var, atom.low, atom.high);
    case Index::Atom::Kind::kProduct:
      return Binary(Op::kMul, ToExpr(*atom.left), ToExpr(*atom.right));
    case Index::Atom::Kind::kQuotient:
      return Binary(Op::kFloorDiv, ToExpr(*atom.left), ToExpr(*atom.right));
    case Index::Atom::Kind::kRemainder:
      return Binary(Op::kFloorMod, ToExpr(*atom.left), ToExpr(*atom.right));
  }
  HONE_UNREACHABLE();
}

}  // namespace

std::optional<Index> ApplyToIndices(Op op, const Index& a, const Index& b, const Facts& facts) {
  if (op == Op::kAdd) return a + b;
  if (op == Op::kSub) return a - b;
  if (op == Op::kMin) return Min(a, b);
  if (op == Op::kMax) return Max(a, b);
  if (op == Op::kNegate) return a * -1;
  if (op == Op::kAbs) return Max(a, a * -1);
  if (op == Op::kMul && a.AsConstant()) return b * a.constant();
  if (!b.AsConstant()) {
    if (op == Op::kMul && (a.Vars().empty() || b.Vars().empty())) return Product(a, b);
    const bool divides = op == Op::kFloorDiv || op == Op::kFloorMod;
    if (!divides || !b.Vars().empty() || facts.RangeOf(b).low < 1) return std::nullopt;
    return op == Op::kFloorDiv ? Quotient(a, b) : Remainder(a, b);
  }
  const int64_t constant = b.constant();
  const bool shifts = constant >= 0 && constant < 58;
  if (op == Op::kMul) return a * constant;
  if (op == Op::kFloorDiv && constant != 0) return FloorDiv(a, constant);
  if (op == Op::kFloorMod && constant != 0) return FloorMod(a, constant);
  if (op == Op::kShiftLeft && shifts) return a * (int64_t{1} << constant);
  if (op == Op::kShiftRight && shifts) return FloorDiv(a, int64_t{1} << constant);
  const bool masks = constant > 0 && (constant & (constant + 1)) == 0;
  if (op == Op::kAnd && masks) return FloorMod(a, constant + 1);
  return std::nullopt;
}

std::optional<Index> IndexOfSizes(const Expr& expr) {
  constexpr int64_t kMostTerms = 64;
  if (expr->type != Type::kI64) return std::nullopt;
  if (IsConstant(*expr)) return expr->integer;
  if (expr->kind == ExprNode::Kind::kSize) {
    return Index::OfSize(expr->id, expr->integer, expr->greatest);
  }
  if (expr->kind != ExprNode::Kind::kOperation) return std::nullopt;
  const std::optional<Index> a = IndexOfSizes(expr->operands.front());
  const std::optional<Index> b = expr->operands.size() > 1 ? IndexOfSizes(expr->operands[1]) : a;
  if (!a || !b || !a->IsSmall() || !b->IsSmall()) return std::nullopt;
  const std::optional<Index> result = ApplyToIndices(expr->op, *a, *b, {});
  if (!result || result->Size() > kMostTerms) return std::nullopt;
  return Facts().Simplify(*result);
}

std::vector<Condition> CompareIndices(Op op, const Index& a, const Index& b) {
  if (op == Op::kLess) return {Condition::Below(a, b)};
  if (op == Op::kLessEqual) return {Condition::AtMost(a, b)};
  return {Condition::AtMost(a, b), Condition::AtMost(b, a)};
}

Expr ClampIndex(const Expr& index, const Index& length) {
  return Binary(Op::kMin, Binary(Op::kMax, index, IndexConstant(0)), ToExpr(length - 1));
}

Expr ToExpr(const Index& index) {
  Expr sum;
  int64_t constant = index.constant();
  for (const auto& [atom, coefficient] : index.terms()) {
    Expr term = AtomExpr(atom);
    if (std::abs(coefficient) != 1)
      term = Binary(Op::kMul, term, IndexConstant(std::abs(coefficient)));
    if (!sum && coefficient < 0) sum = IndexConstant(std::exchange(constant, 0));
    sum = sum ? Binary(coefficient < 0 ? Op::kSub : Op::kAdd, sum, term) : term;
  }
  if (!sum) return IndexConstant(constant);
  if (constant == 0) return sum;
  return Binary(constant < 0 ? Op::kSub : Op::kAdd, sum, IndexConstant(std::abs(constant)));
}

}  // namespace hone
