#include "common/value/inliner.h"

#include <algorithm>
#include <cmath>

#include "absl/container/flat_hash_map.h"
#include "absl/hash/hash.h"
#include "common/value/power.h"
#include "common/workload/dependence.h"
#include "common/workload/nodes.h"
#include "common/workload/to_index.h"

namespace hone {
namespace {

using Kind = ValueNode::Kind;

constexpr int kMaxInlineDepth = 32;
constexpr int kMaxExpansions = 512;
// This limit exceeds the depth of any one stage, yet lets every pass recurse through a value.
constexpr int kMaxValueDepth = 2500;

// An Index stays below this magnitude, so that splitting and flattening it cannot overflow. Larger
// arithmetic becomes ordinary i64 operations, which wrap.
constexpr double kMaxIndex = 0x1p48;

bool SameExpr(const ExprNode& a, const ExprNode& b) {
  return &a == &b || (a.kind == b.kind && a.type == b.type && a.op == b.op && a.id == b.id &&
                      a.integer == b.integer && a.real == b.real &&
                      std::ranges::equal(a.operands, b.operands, [](const Expr& x, const Expr& y) {
                        return SameExpr(*x, *y);
                      }));
}

size_t HashOf(const ExprNode& node) {
  size_t hash = absl::HashOf(node.kind, node.op, node.id, node.integer);
  for (const Expr& operand : node.operands) hash = absl::HashOf(hash, HashOf(*operand));
  return hash;
}

}  // namespace

std::vector<Value> AxisValues(const Facts& facts, int count) {
  std::vector<Value> axes;
  axes.reserve(count);
  for (Var axis = 0; axis < count; ++axis) {
    axes.push_back(MakeIndex(facts.Simplify(Index::Of(axis))));
  }
  return axes;
}

Facts AxisFacts(std::span<const Axis> axes) {
  Facts facts;
  for (Var axis = 0; axis < std::ssize(axes); ++axis) {
    facts.SetRange(axis, {0, axes[axis].extent - 1});
    if (axes[axis].length) facts.Assume(Condition::Below(Index::Of(axis), *axes[axis].length));
  }
  return facts;
}

std::vector<std::vector<Expr>> DistinctReads(const Stage& stage, TensorId tensor) {
  std::vector<std::vector<Expr>> reads;
  absl::flat_hash_map<size_t, std::vector<size_t>> by_hash;
  ForEachRead(stage, [&](const Expr& read) {
    if (read->id != tensor) return;
    std::vector<size_t>& alike = by_hash[HashOf(*read)];
    for (const size_t known : alike) {
      if (SameExpr(*reads[known][0], *read)) return reads[known].push_back(read);
    }
    alike.push_back(reads.size());
    reads.push_back({read});
  });
  return reads;
}

struct Inliner::Frame {
  std::span<const Value> axes;
  const std::map<const ExprNode*, Marking>& marks;
  absl::flat_hash_map<const ExprNode*, Value> lowered;
  absl::flat_hash_map<int, Value> marked;
};

Value Inliner::Body(TensorId stage, std::span<const Value> axes,
                    const std::map<const ExprNode*, Marking>& marks) {
  return Part(workload_.tensors[stage].stage->body, axes, marks);
}

Value Inliner::Part(const Expr& part, std::span<const Value> axes,
                    const std::map<const ExprNode*, Marking>& marks) {
  Frame frame{axes, marks};
  return Lower(part, frame);
}

Inliner::Place Inliner::PlaceOf(TensorId tensor, std::span<const Value> position) {
  Place place{tensor, {}};
  for (const Value& index : position) {
    place.second.emplace_back(index->index, index->kind == Kind::kIndex ? nullptr : index);
  }
  return place;
}

void Inliner::Provide(TensorId tensor, std::span<const Value> position, Value value) {
  elements_[PlaceOf(tensor, position)] = std::move(value);
}

Value Inliner::Lower(const Expr& expr, Frame& frame) {
  if (expr->kind == ExprNode::Kind::kAxis) return frame.axes[expr->id];
  if (expr->kind == ExprNode::Kind::kSize) return MakeIndex(*IndexOfSizes(expr));
  if (expr->kind == ExprNode::Kind::kConstant) {
    if (expr->type == Type::kI64 && std::abs(static_cast<double>(expr->integer)) < kMaxIndex) {
      return MakeIndex(expr->integer);
    }
    return ConstantValue(ValueOf(*expr));
  }
  if (const auto found = frame.lowered.find(expr.get()); found != frame.lowered.end()) {
    return found->second;
  }
  Value result;
  if (expr->kind == ExprNode::Kind::kRead) {
    result = MakeCast(expr->type, LowerRead(expr, frame));
  } else if (expr->op == Op::kCast) {
    // A read that is packed in a wider type is cast from that type, without narrowing it first.
    const Expr& operand = expr->operands[0];
    const bool reads = operand->kind == ExprNode::Kind::kRead;
    result = MakeCast(expr->type, reads ? LowerRead(operand, frame) : Lower(operand, frame));
  } else {
    std::vector<Value> operands;
    operands.reserve(expr->operands.size());
    for (const Expr& operand : expr->operands) operands.push_back(Lower(operand, frame));
    if (std::ranges::all_of(operands, [](const Value& v) { return v->kind == Kind::kIndex; })) {
      result = OnIndices(expr->op, operands.front()->index, operands.back()->index);
    }
    if (expr->op == Op::kPow && expr->operands[1]->kind == ExprNode::Kind::kConstant) {
      result = SpellOutPower(operands[0], expr->operands[1]->real);
    }
    if (!result && (expr->op == Op::kMin || expr->op == Op::kMax)) {
      result = Extreme(expr->op, operands[0], operands[1]);
    }
    if (!result) result = MakeOperation(expr->op, std::move(operands));
  }
  if (result->depth > kMaxValueDepth) {
    overflowed_ = true;
    result = MakeConstant(result->type, 0);
  }
  frame.lowered.emplace(expr.get(), result);
  return result;
}

Value Inliner::LowerRead(const Expr& read, Frame& frame) {
  std::vector<Value> position;
  position.reserve(read->operands.size());
  for (const Expr& index : read->operands) position.push_back(Lower(index, frame));
  Value element = Element(read->id, position, frame.marks);
  const auto mark = frame.marks.find(read.get());
  if (mark == frame.marks.end()) return element;
  const auto [id, type] = mark->second;
  Value& marked = frame.marked[id];
  if (!marked) {
    marked = MakeValue(
        {.kind = Kind::kMarked, .type = type, .id = id, .operands = {MakeCast(type, element)}});
  }
  return marked;
}

Value Inliner::Element(TensorId tensor, const std::vector<Value>& position,
                       const std::map<const ExprNode*, Marking>& marks) {
  Place place = PlaceOf(tensor, position);
  if (const auto known = elements_.find(place); known != elements_.end()) return known->second;
  const Type type = workload_.tensors[tensor].type;
  Value value;
  if (!inlined_[tensor]) {
    value = GuardedRead(tensor, position);
  } else if (depth_ == kMaxInlineDepth || ++expansions_ > kMaxExpansions) {
    overflowed_ = true;
    return MakeConstant(type, 0);
  } else {
    ++depth_;
    value = MakeCast(type, Body(tensor, position, marks));
    --depth_;
  }
  return elements_[std::move(place)] = value;
}

// Returns a read that is safe to evaluate anywhere. The language guarantees that a read is in range
// wherever its value is used, so it is enough to guard or clamp the indices themselves, whatever
// conditions surround the read.
Value Inliner::GuardedRead(TensorId tensor, std::vector<Value> position) const {
  const Tensor& source = workload_.tensors[tensor];
  ValueNode read{.kind = Kind::kRead, .type = source.type, .id = tensor};
  for (int axis = 0; axis < source.rank(); ++axis) {
    Value& index = position[axis];
    const Index last = source.Length(axis) - 1;
    if (index->kind == Kind::kIndex) {
      read.conditions.push_back(Condition::AtMost(0, index->index));
      read.conditions.push_back(Condition::AtMost(index->index, last));
    } else {
      read.conditions.push_back(Condition::AtMost(0, last));
      index = Extreme(Op::kMin, Extreme(Op::kMax, index, MakeIndex(0)), MakeIndex(last));
    }
  }
  read.operands = std::move(position);
  return Simplified(std::move(read), facts_);
}

// Returns the minimum or the maximum. An i32 index is clamped before it is widened, since a vector
// holds twice as many of those.
Value Inliner::Extreme(Op op, const Value& a, const Value& b) const {
  if (a->Is(Op::kCast) && a->operands[0]->type == Type::kI32 && b->kind == Kind::kIndex) {
    const Range range = facts_.RangeOf(b->index);
    if (range.low >= LowestInteger(Type::kI32) && range.high <= HighestInteger(Type::kI32)) {
      return MakeCast(Type::kI64, MakeOperation(op, {a->operands[0], MakeCast(Type::kI32, b)}));
    }
  }
  return MakeOperation(op, {a, b});
}

// Returns `op` applied in the index algebra, or null if the algebra has no such operation or the
// result is too large. A unary operation is given its operand twice.
Value Inliner::OnIndices(Op op, const Index& a, const Index& b) const {
  const auto magnitude = [&](const Index& index) {
    const Range range = facts_.RangeOf(index);
    return static_cast<double>(std::max(-range.low, range.high));
  };
  if (op == Op::kNotEqual) return MakeOperation(Op::kNot, {OnIndices(Op::kEqual, a, b)});
  if (IsComparison(op)) {
    return Simplified(
        {.kind = Kind::kTest, .type = Type::kBool, .conditions = CompareIndices(op, a, b)}, facts_);
  }
  // A product is checked beforehand, since its coefficients could overflow while it is computed.
  if (op == Op::kMul && magnitude(a) * magnitude(b) >= kMaxIndex) return nullptr;
  if (op == Op::kShiftLeft && magnitude(a) * std::exp2(magnitude(b)) >= kMaxIndex) return nullptr;
  const std::optional<Index> result = ApplyToIndices(op, a, b, facts_);
  if (!result || magnitude(*result) >= kMaxIndex) return nullptr;
  Index simple = facts_.Simplify(*result);
  return simple.Size() <= kMaxIndexSize ? MakeIndex(std::move(simple)) : nullptr;
}

}  // namespace hone
