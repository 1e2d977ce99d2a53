#include "common/value/value.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "common/workload/scalar.h"

namespace hone {
namespace {

using Kind = ValueNode::Kind;

Value MakeBool(bool truth) { return MakeConstant(Type::kBool, truth ? 1 : 0); }

bool IsZero(const Value& value) {
  return value->kind == Kind::kConstant && value->integer == 0 && value->real == 0 &&
         !std::signbit(value->real);
}

Value Unfolded(Op op, Type type, std::vector<Value> operands) {
  return MakeValue(
      {.kind = Kind::kOperation, .type = type, .op = op, .operands = std::move(operands)});
}

Value FoldNot(const Value& value) {
  if (value->kind == Kind::kConstant) return MakeBool(value->integer == 0);
  if (value->Is(Op::kNot)) return value->operands[0];
  if (value->kind == Kind::kTest && value->conditions.size() == 1) {
    return MakeTest({value->conditions[0].Negated()});
  }
  return Unfolded(Op::kNot, Type::kBool, {value});
}

Value FoldAnd(const Value& a, const Value& b) {
  if (a->kind == Kind::kConstant) return a->integer != 0 ? b : a;
  if (b->kind == Kind::kConstant) return b->integer != 0 ? a : b;
  if (a->kind != Kind::kTest || b->kind != Kind::kTest) {
    return Unfolded(Op::kAnd, Type::kBool, {a, b});
  }
  std::vector<Condition> both = a->conditions;
  both.insert(both.end(), b->conditions.begin(), b->conditions.end());
  return MakeTest(std::move(both));
}

Value FoldSelect(const Value& test, const Value& yes, const Value& no) {
  if (test->kind == Kind::kConstant) return test->integer != 0 ? yes : no;
  if (test->Is(Op::kNot)) return FoldSelect(test->operands[0], no, yes);
  if (yes->type == Type::kBool) {
    if (IsZero(no)) return FoldAnd(test, yes);
    if (yes->kind == Kind::kConstant && !IsZero(yes)) return MakeOperation(Op::kOr, {test, no});
  }
  if (test->kind == Kind::kTest && yes->kind == Kind::kLoad && IsZero(no)) {
    ValueNode guarded = *yes;
    for (const Condition& condition : test->conditions) {
      if (std::ranges::count(guarded.conditions, condition) == 0) {
        guarded.conditions.push_back(condition);
      }
    }
    return MakeValue(std::move(guarded));
  }
  return Unfolded(Op::kSelect, yes->type, {test, yes, no});
}

// Rewrites a bound on a quotient as a bound on its dividend, so that borders along a fused loop
// become linear: `x // 8 >= 2` becomes `x >= 16`.
Condition WithoutDivision(const Condition& condition) {
  if (condition.slack.terms().empty()) return condition;
  const Index::Term& last = condition.slack.terms().back();
  const Index rest = condition.slack - Index::Of(last);
  if (last.atom.kind != Index::Atom::Kind::kDiv || std::abs(last.coefficient) != 1 ||
      std::abs(rest.constant()) > (1 << 30) || last.atom.divisor > (1 << 16)) {
    return condition;
  }
  const Index scaled = rest * last.atom.divisor;
  return {last.coefficient > 0 ? scaled + *last.atom.left
                               : scaled + (last.atom.divisor - 1) - *last.atom.left};
}

}  // namespace

Value MakeValue(ValueNode node) {
  node.depth = 0;
  for (const Value& operand : node.operands) node.depth = std::max(node.depth, operand->depth + 1);
  return std::make_shared<const ValueNode>(std::move(node));
}

Value MakeConstant(Type type, double number) {
  if (IsFloat(type)) return MakeValue({.kind = Kind::kConstant, .type = type, .real = number});
  return MakeValue(
      {.kind = Kind::kConstant, .type = type, .integer = static_cast<int64_t>(number)});
}

Value MakeIndex(Index index) {
  return MakeValue({.kind = Kind::kIndex, .type = Type::kI64, .index = std::move(index)});
}

Value MakeTest(std::vector<Condition> conditions) {
  if (conditions.empty()) return MakeBool(true);
  return MakeValue({.kind = Kind::kTest, .type = Type::kBool, .conditions = std::move(conditions)});
}

Value MakeAccumulator(Type type) { return MakeValue({.kind = Kind::kAccumulator, .type = type}); }

Value MakeLoad(Type type, BufferId buffer, Index offset) {
  return MakeValue({.kind = Kind::kLoad, .type = type, .id = buffer, .index = std::move(offset)});
}

Value MakeCast(Type type, const Value& value) {
  if (value->type == type) return value;
  if (value->Is(Op::kCast) && Holds(value->type, value->operands[0]->type)) {
    return MakeCast(type, value->operands[0]);
  }
  if (IsZero(value)) return MakeConstant(type, 0);
  // Narrowing a zero-padded, widened value is the same as padding the original narrow value.
  if (value->Is(Op::kSelect) && IsZero(value->operands[2]) && value->operands[1]->Is(Op::kCast) &&
      value->operands[1]->operands[0]->type == type) {
    return FoldSelect(value->operands[0], MakeCast(type, value->operands[1]),
                      MakeConstant(type, 0));
  }
  return Unfolded(Op::kCast, type, {value});
}

Value MakeOperation(Op op, std::vector<Value> operands) {
  if (op == Op::kSelect) return FoldSelect(operands[0], operands[1], operands[2]);
  const Type type = operands[0]->type;
  if (type == Type::kBool) {
    if (op == Op::kNot) return FoldNot(operands[0]);
    if (op == Op::kAnd) return FoldAnd(operands[0], operands[1]);
    // De Morgan's law turns `or` into `and`, so that padding written either way becomes one test.
    if (op == Op::kOr) return FoldNot(FoldAnd(FoldNot(operands[0]), FoldNot(operands[1])));
  }
  return Unfolded(op, IsComparison(op) ? Type::kBool : type, std::move(operands));
}

Value Identity(Op op, Type type) { return ConstantValue(IdentityOf(op, type)); }

Value ConstantValue(const Scalar& number) {
  return MakeValue({.kind = Kind::kConstant,
                    .type = number.type,
                    .integer = number.integer,
                    .real = number.real});
}

bool SameConstant(const Value& a, const Value& b) {
  return a->kind == Kind::kConstant && b->kind == Kind::kConstant && a->integer == b->integer &&
         a->real == b->real;
}

void Visit(std::span<const Value> values, absl::FunctionRef<void(const ValueNode&)> visit) {
  absl::flat_hash_set<const ValueNode*> seen;
  const auto walk = [&](const auto& self, const Value& value) -> void {
    if (!seen.insert(value.get()).second) return;
    for (const Value& operand : value->operands) self(self, operand);
    visit(*value);
  };
  for (const Value& value : values) walk(walk, value);
}

std::vector<Value> Rewrite(std::span<const Value> values,
                           absl::FunctionRef<Value(ValueNode)> rewrite) {
  absl::flat_hash_map<const ValueNode*, Value> done;
  const auto walk = [&](const auto& self, const Value& value) -> Value {
    if (value->kind == Kind::kConstant) return value;
    if (const auto found = done.find(value.get()); found != done.end()) return found->second;
    ValueNode node = *value;
    for (Value& operand : node.operands) operand = self(self, operand);
    return done.emplace(value.get(), rewrite(std::move(node))).first->second;
  };
  std::vector<Value> results;
  results.reserve(values.size());
  for (const Value& value : values) results.push_back(walk(walk, value));
  return results;
}

Value Simplified(ValueNode node, const Facts& facts) {
  if (node.Is(Op::kCast)) return MakeCast(node.type, node.operands[0]);
  if (node.kind == Kind::kOperation) return MakeOperation(node.op, std::move(node.operands));
  std::vector<Condition> open;
  for (const Condition& condition : node.conditions) {
    const Condition simple = WithoutDivision({facts.Simplify(condition.slack)});
    const std::optional<bool> holds = facts.Decide(simple);
    if (holds == false) return MakeConstant(node.type, 0);
    if (!holds) open.push_back(simple);
  }
  if (node.kind == Kind::kTest) return MakeTest(std::move(open));
  node.conditions = std::move(open);
  node.index = facts.Simplify(node.index);
  return MakeValue(std::move(node));
}

std::vector<Value> Simplify(std::span<const Value> values, const Facts& facts) {
  return Rewrite(values, [&](ValueNode node) { return Simplified(std::move(node), facts); });
}

void Substitute(ValueNode& node, absl::FunctionRef<std::optional<Index>(Var)> replacement) {
  node.index = node.index.Substitute(replacement);
  for (Condition& condition : node.conditions) {
    condition.slack = condition.slack.Substitute(replacement);
  }
}

bool HasSizes(const Value& value) {
  bool found = false;
  Visit({&value, 1}, [&](const ValueNode& node) {
    found = found || node.index.HasSizes() ||
            std::ranges::any_of(node.conditions, &Condition::HasSizes);
  });
  return found;
}

std::vector<Var> VarsOf(const Value& value) {
  std::vector<Var> vars;
  const auto add = [&](const Index& index) {
    for (const Var var : index.Vars()) vars.push_back(var);
  };
  Visit({&value, 1}, [&](const ValueNode& node) {
    add(node.index);
    for (const Condition& condition : node.conditions) add(condition.slack);
  });
  std::ranges::sort(vars);
  vars.erase(std::unique(vars.begin(), vars.end()), vars.end());
  return vars;
}

}  // namespace hone
