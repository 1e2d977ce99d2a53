#include "common/rewrite/reads.h"

#include <algorithm>

#include "common/value/inliner.h"
#include "common/workload/nodes.h"
#include "common/workload/to_index.h"

namespace hone::rewrite {
namespace {

bool IsOfAxesAlone(const Expr& expr) {
  return !SummaryOf(expr).has_read && !SummaryOf(expr).has_float;
}

// Evaluates expressions of axes alone into indices and conditions.
class AxisAlgebra {
 public:
  AxisAlgebra(const Facts& facts, std::vector<Value> axes)
      : axes_(std::move(axes)), inliner_(no_tensors_, none_inlined_, facts) {}

  std::optional<Index> IndexOf(const Expr& expr) {
    if (expr->type != Type::kI64 || !IsOfAxesAlone(expr)) return std::nullopt;
    const Value value = inliner_.Part(expr, axes_);
    return value->kind == ValueNode::Kind::kIndex ? std::optional(value->index) : std::nullopt;
  }

  // Adds what follows from `condition` having this value, as far as that is a conjunction.
  void Assume(const Expr& condition, bool holds, Facts& facts) {
    if (condition->Is(Op::kNot)) return Assume(condition->operands[0], !holds, facts);
    if (condition->Is(holds ? Op::kAnd : Op::kOr)) {
      for (const Expr& part : condition->operands) Assume(part, holds, facts);
      return;
    }
    if (!IsComparison(condition->op) || !IsOfAxesAlone(condition)) return;
    const Value test = inliner_.Part(condition, axes_);
    if (test->kind != ValueNode::Kind::kTest || (!holds && test->conditions.size() != 1)) return;
    for (const Condition& part : test->conditions) {
      const Condition assumed = holds ? part : part.Negated();
      if (facts.Decide(assumed) != false) facts.Assume(assumed);
    }
  }

 private:
  const Workload no_tensors_;
  const std::vector<bool> none_inlined_;
  const std::vector<Value> axes_;
  Inliner inliner_;
};

}  // namespace

bool Read::Uses(Var axis) const { return UsesAxis(*expr, axis); }

std::optional<std::vector<Index>> Read::Position() const {
  std::vector<Index> position;
  for (const std::optional<Index>& index : indices) {
    if (!index) return std::nullopt;
    position.push_back(*index);
  }
  return position;
}

std::optional<Index> Read::At(const Index& index) const {
  if (std::ranges::any_of(index.Vars(), [&](Var var) { return !indices[var]; })) return {};
  return facts.Simplify(index.Substitute([&](Var var) { return indices[var]; }));
}

std::optional<Index> Read::Offset(std::span<const int64_t> shape) const {
  Index offset;
  for (Var axis = 0; axis < std::ssize(shape); ++axis) {
    offset = offset * shape[axis] + Index::Of(axis);
  }
  return At(offset);
}

bool Read::Proves(const Index& index, const Index& extent) const {
  return facts.RangeOf(index).low >= 0 && facts.RangeOf(index - extent).high < 0;
}

std::vector<Read> ReadsOf(const Stage& stage) {
  std::vector<Read> reads;
  RewriteReads(stage, [&](const Read& read) { return reads.emplace_back(read).expr; });
  return reads;
}

Expr RewriteReads(const Stage& stage, absl::FunctionRef<Expr(const Read&)> rewrite) {
  const Facts ranges = AxisFacts(stage.axes);
  AxisAlgebra algebra(ranges, AxisValues(ranges, static_cast<int>(stage.axes.size())));
  const auto walk = [&](auto& self, const Expr& expr, const Facts& facts, bool guarded) -> Expr {
    if (!SummaryOf(expr).has_read) return expr;
    std::vector<Expr> operands;
    for (const Expr& operand : expr->operands) {
      if (expr->Is(Op::kSelect) && !operands.empty() && SummaryOf(expr->operands[0]).has_guard) {
        Facts within = facts;
        algebra.Assume(expr->operands[0], operands.size() == 1, within);
        operands.push_back(self(self, operand, within, true));
      } else {
        operands.push_back(self(self, operand, facts, guarded));
      }
    }
    Expr rebuilt = WithOperands(expr, std::move(operands));
    if (expr->kind != ExprNode::Kind::kRead) return rebuilt;
    Read read{.expr = std::move(rebuilt), .facts = facts, .guarded = guarded};
    for (const Expr& index : read.expr->operands) read.indices.push_back(algebra.IndexOf(index));
    return rewrite(read);
  };
  return walk(walk, stage.body, ranges, false);
}

Expr SubstituteAxes(const Expr& expr, std::span<const Index> values, std::span<const Axis> axes) {
  const Facts facts = AxisFacts(axes);
  std::vector<Value> simplified;
  for (const Index& value : values) simplified.push_back(MakeIndex(facts.Simplify(value)));
  AxisAlgebra algebra(facts, std::move(simplified));
  const auto walk = [&](auto& self, const Expr& part) -> Expr {
    if (const std::optional<Index> index = algebra.IndexOf(part)) return ToExpr(*index);
    std::vector<Expr> operands;
    for (const Expr& operand : part->operands) operands.push_back(self(self, operand));
    // The language refuses a constant divisor of zero, where a computed one gives 0.
    if ((part->Is(Op::kFloorDiv) || part->Is(Op::kFloorMod)) && IsConstant(*operands[1]) &&
        operands[1]->integer == 0) {
      return operands[1];
    }
    return WithOperands(part, std::move(operands));
  };
  return walk(walk, expr);
}

double PointsOf(std::span<const Axis> axes) {
  double points = 1;
  for (const Axis& axis : axes) points *= static_cast<double>(axis.extent);
  return points;
}

std::vector<Index> AxisIndices(int count) {
  std::vector<Index> indices;
  for (Var axis = 0; axis < count; ++axis) indices.push_back(Index::Of(axis));
  return indices;
}

int CountDivisions(const Index& index) {
  int count = 0;
  for (const auto& [atom, coefficient] : index.terms()) {
    if (Index::Of({atom, 1}).Vars().empty()) continue;
    if (atom.divisor > 0 || atom.kind >= Index::Atom::Kind::kQuotient) ++count;
    if (atom.left) count += CountDivisions(*atom.left);
    if (atom.right) count += CountDivisions(*atom.right);
  }
  return count;
}

std::optional<AxisSplit> FindSplit(const Index& index, std::span<const Axis> axes, Var first) {
  for (const auto& [atom, coefficient] : index.terms()) {
    if (atom.divisor == 0) continue;
    if (const std::optional<AxisSplit> inside = FindSplit(*atom.left, axes, first)) return inside;
    for (const Var axis : atom.left->Vars()) {
      const int64_t extent = axes[axis].extent;
      if (axis >= first && !axes[axis].length && *atom.left == Index::Of(axis) &&
          extent > atom.divisor && extent % atom.divisor == 0) {
        return AxisSplit{axis, atom.divisor};
      }
    }
  }
  return std::nullopt;
}

}  // namespace hone::rewrite
