#include "common/workload/nodes.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace hone {
namespace {

struct SummarizedNode : ExprNode {
  Summary summary;
};

Expr Summarize(ExprNode node) {
  Summary summary = {.has_read = node.kind == ExprNode::Kind::kRead,
                     .has_size = node.kind == ExprNode::Kind::kSize && node.integer < node.greatest,
                     .has_float = IsFloat(node.type)};
  for (const Expr& operand : node.operands) {
    const Summary& part = SummaryOf(operand);
    summary.depth = std::max(summary.depth, part.depth + 1);
    summary.nodes += part.nodes;
    summary.has_read |= part.has_read;
    summary.has_size |= part.has_size;
    summary.has_float |= part.has_float;
    summary.has_guard |= part.has_guard;
  }
  summary.has_guard |= IsComparison(node.op) && !summary.has_read;
  return std::make_shared<const SummarizedNode>(SummarizedNode{std::move(node), summary});
}

}  // namespace

Expr MakeConstant(const Scalar& value) {
  return Summarize({.kind = ExprNode::Kind::kConstant,
                    .type = value.type,
                    .integer = value.integer,
                    .real = value.real});
}

Expr MakeAxis(int axis) {
  return Summarize({.kind = ExprNode::Kind::kAxis, .type = Type::kI64, .id = axis});
}

Expr MakeSize(int size, int64_t low, int64_t high) {
  return Summarize({.kind = ExprNode::Kind::kSize,
                    .type = Type::kI64,
                    .id = size,
                    .integer = low,
                    .greatest = high});
}

Expr MakeRead(int tensor, Type type, std::vector<Expr> indices) {
  return Summarize(
      {.kind = ExprNode::Kind::kRead, .type = type, .id = tensor, .operands = std::move(indices)});
}

Expr MakeCast(const Expr& value, Type type) {
  if (value->type == type) return value;
  if (IsConstant(*value)) return MakeConstant(CastScalar(ValueOf(*value), type));
  if (value->Is(Op::kCast) && value->operands[0]->type == type && Holds(value->type, type)) {
    return value->operands[0];
  }
  return Summarize(
      {.kind = ExprNode::Kind::kOperation, .type = type, .op = Op::kCast, .operands = {value}});
}

Expr MakeOperation(Op op, std::vector<Expr> operands) {
  const ExprNode& first = *operands.front();
  const ExprNode& last = *operands.back();
  if (op == Op::kSelect) {
    if (IsConstant(first)) return operands[first.integer != 0 ? 1 : 2];
  } else if (IsConstant(first) && IsConstant(last)) {
    return MakeConstant(ApplyToScalars(op, ValueOf(first), ValueOf(last)));
  }
  const Type type = IsComparison(op) ? Type::kBool : last.type;
  return Summarize({.kind = ExprNode::Kind::kOperation,
                    .type = type,
                    .op = op,
                    .operands = std::move(operands)});
}

Expr WithOperands(const Expr& expr, std::vector<Expr> operands) {
  if (operands == expr->operands) return expr;
  if (expr->kind == ExprNode::Kind::kRead)
    return MakeRead(expr->id, expr->type, std::move(operands));
  if (expr->op == Op::kCast) return MakeCast(operands[0], expr->type);
  return MakeOperation(expr->op, std::move(operands));
}

Expr Rebuild(const Expr& expr, absl::FunctionRef<Expr(const Expr&)> replace) {
  absl::flat_hash_map<const ExprNode*, Expr> done;
  const auto walk = [&](const auto& self, const Expr& part) -> Expr {
    if (const auto found = done.find(part.get()); found != done.end()) return found->second;
    std::vector<Expr> operands;
    for (const Expr& operand : part->operands) operands.push_back(self(self, operand));
    Expr rebuilt = replace(WithOperands(part, std::move(operands)));
    return done[part.get()] = std::move(rebuilt);
  };
  return walk(walk, expr);
}

Expr RenumberReads(const Expr& expr, absl::FunctionRef<int(int)> new_id) {
  return Rebuild(expr, [&](const Expr& part) {
    if (part->kind != ExprNode::Kind::kRead) return part;
    return MakeRead(new_id(part->id), part->type, part->operands);
  });
}

Expr MakeShortCircuit(Op op, const Expr& first, const Expr& second) {
  const int64_t decisive = op == Op::kAnd ? 0 : 1;
  if (IsConstant(*first)) return first->integer == decisive ? first : second;
  if (IsConstant(*second)) return second->integer == decisive ? second : first;
  if (!SummaryOf(first).has_guard || !SummaryOf(second).has_read) {
    return MakeOperation(op, {first, second});
  }
  const Expr decided = MakeConstant({Type::kBool, decisive});
  return op == Op::kAnd ? MakeOperation(Op::kSelect, {first, second, decided})
                        : MakeOperation(Op::kSelect, {first, decided, second});
}

bool IsConstant(const ExprNode& node) { return node.kind == ExprNode::Kind::kConstant; }

Scalar ValueOf(const ExprNode& constant) {
  return {constant.type, constant.integer, constant.real};
}

const Summary& SummaryOf(const Expr& expr) {
  return static_cast<const SummarizedNode&>(*expr).summary;
}

}  // namespace hone
