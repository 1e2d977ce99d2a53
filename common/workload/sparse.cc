#include "common/workload/sparse.h"

#include <algorithm>
#include <utility>

#include "common/index/facts.h"
#include "common/workload/nodes.h"

namespace hone {
namespace {

// A body of the form `chosen if a and b and ... else otherwise`.
struct Selection {
  std::vector<Expr> conditions;
  Expr chosen;
  Scalar otherwise;

  // Returns the body with the conditions that are left.
  Expr Body() const {
    Expr all = MakeConstant({Type::kBool, 1});
    for (const Expr& condition : conditions) all = MakeShortCircuit(Op::kAnd, all, condition);
    return MakeOperation(Op::kSelect, {all, chosen, MakeConstant(otherwise)});
  }
};

// A condition that guards a read is a kSelect, and so stays whole.
void AddConjuncts(const Expr& condition, std::vector<Expr>& conjuncts) {
  if (!condition->Is(Op::kAnd)) return conjuncts.push_back(condition);
  for (const Expr& operand : condition->operands) AddConjuncts(operand, conjuncts);
}

std::optional<Selection> SelectionOf(const Tensor& tensor) {
  if (!tensor.stage || !tensor.stage->reduction || tensor.stage->sorts()) return std::nullopt;
  const ExprNode& body = *tensor.stage->body;
  Selection selection;
  if (body.Is(Op::kSelect) && IsConstant(*body.operands[2])) {
    selection = {.chosen = body.operands[1], .otherwise = ValueOf(*body.operands[2])};
  } else if (body.Is(Op::kCast) && body.operands[0]->type == Type::kBool) {
    selection = {.chosen = MakeConstant(FromInteger(1, body.type)),
                 .otherwise = FromInteger(0, body.type)};
  } else {
    return std::nullopt;
  }
  AddConjuncts(body.operands[0], selection.conditions);
  return selection;
}

// Returns the axis whose value this is, in an integer type that holds all of them.
std::optional<int> PlainAxis(const ExprNode& node, const Stage& stage) {
  const ExprNode& axis = node.Is(Op::kCast) ? *node.operands[0] : node;
  if (axis.kind != ExprNode::Kind::kAxis || !IsInteger(node.type) ||
      stage.axes[axis.id].extent - 1 > HighestInteger(node.type)) {
    return std::nullopt;
  }
  return axis.id;
}

bool IsIdentity(const Scalar& value, Op reduction) {
  const Scalar identity = IdentityOf(reduction, value.type);
  return value.integer == identity.integer && value.real == identity.real;
}

// Returns whether the terms that are not chosen can change no result that has a chosen one. Besides
// the identity, a constant below or above an axis does that for the positions along the axis.
bool YieldsToChosen(const Selection& selection, const Stage& stage) {
  if (IsIdentity(selection.otherwise, *stage.reduction)) return true;
  const std::optional<int> axis = PlainAxis(*selection.chosen, stage);
  const int64_t otherwise = selection.otherwise.integer;
  return axis && ((stage.reduction == Op::kMax && otherwise <= 0) ||
                  (stage.reduction == Op::kMin && otherwise >= stage.axes[*axis].extent - 1));
}

const ExprNode* BareRead(const ExprNode& node) {
  if (node.Is(Op::kCast)) return BareRead(*node.operands[0]);
  return node.kind == ExprNode::Kind::kRead ? &node : nullptr;
}

}  // namespace

std::optional<TensorId> DataBounds::SegmentStarts() const {
  if (!lower || !upper) return std::nullopt;
  const ExprNode* from = BareRead(*lower->value);
  const ExprNode* to = BareRead(*upper->value);
  return from && to && from->id == to->id ? std::optional(from->id) : std::nullopt;
}

std::optional<DataBounds> DataBoundsOf(const Tensor& tensor) {
  std::optional<Selection> selection = SelectionOf(tensor);
  if (!selection || !IsIdentity(selection->otherwise, *tensor.stage->reduction)) return {};
  const Stage& stage = *tensor.stage;
  const auto is_bound = [&](const Expr& value) {
    for (int axis = tensor.rank(); axis < std::ssize(stage.axes); ++axis) {
      if (UsesAxis(*value, axis)) return false;
    }
    return SummaryOf(value).has_read;
  };
  std::optional<DataBounds> bounds;
  std::erase_if(selection->conditions, [&](const Expr& condition) {
    if (!condition->Is(Op::kLess) && !condition->Is(Op::kLessEqual)) return false;
    for (const int side : {0, 1}) {
      const std::optional<int> axis = PlainAxis(*condition->operands[side], stage);
      const Expr& value = condition->operands[1 - side];
      if (!axis || *axis < tensor.rank() || !is_bound(value)) continue;
      if (!bounds) bounds = {.axis = *axis};
      std::optional<DataBounds::Bound>& bound = side == 0 ? bounds->upper : bounds->lower;
      if (bounds->axis != *axis || bound) continue;
      bound = {value, condition->Is(Op::kLess)};
      return true;
    }
    return false;
  });
  if (bounds) bounds->term = selection->Body();
  return bounds;
}

bool Scatter::IsTarget(int axis) const {
  return std::ranges::count(targets, axis, &Target::axis) > 0;
}

std::optional<Scatter> ScatterOf(const Tensor& tensor) {
  std::optional<Selection> selection = SelectionOf(tensor);
  if (!selection || !YieldsToChosen(*selection, *tensor.stage)) return std::nullopt;
  const Stage& stage = *tensor.stage;
  // Where there are no terms at all, the result is the identity.
  const auto may_be_empty = [](const Axis& axis) { return Facts().RangeOf(axis.Length()).low < 1; };
  if (!IsIdentity(selection->otherwise, *stage.reduction) &&
      std::ranges::any_of(std::span(stage.axes).subspan(tensor.rank()), may_be_empty)) {
    return std::nullopt;
  }
  Scatter scatter{.start = selection->otherwise};
  std::erase_if(selection->conditions, [&](const Expr& condition) {
    if (!condition->Is(Op::kEqual)) return false;
    for (const int side : {0, 1}) {
      const std::optional<int> axis = PlainAxis(*condition->operands[side], stage);
      const Expr& value = condition->operands[1 - side];
      if (!axis || *axis >= tensor.rank() || !SummaryOf(value).has_read) continue;
      const auto clashes = [&](const Scatter::Target& other) {
        return other.axis == *axis || UsesAxis(*value, other.axis) || UsesAxis(*other.value, *axis);
      };
      if (UsesAxis(*value, *axis) || std::ranges::any_of(scatter.targets, clashes)) continue;
      scatter.targets.push_back({*axis, value});
      return true;
    }
    return false;
  });
  if (scatter.targets.empty()) return std::nullopt;
  scatter.term = selection->Body();
  return scatter;
}

double CountTerms(const Tensor& tensor) {
  const Stage& stage = *tensor.stage;
  const std::optional<Scatter> scatter = ScatterOf(tensor);
  const std::optional<DataBounds> bounds = scatter ? std::nullopt : DataBoundsOf(tensor);
  const ExprNode* start =
      bounds && bounds->SegmentStarts() ? BareRead(*bounds->lower->value) : nullptr;
  double terms = 1;
  for (int axis = 0; axis < std::ssize(stage.axes); ++axis) {
    const bool shares_terms =
        (scatter && scatter->IsTarget(axis)) ||
        (start && !start->operands.empty() && UsesAxis(*start->operands.back(), axis)) ||
        (stage.sorts() && axis == tensor.rank() - 1);
    if (!shares_terms) terms *= static_cast<double>(stage.axes[axis].extent);
  }
  return terms == 0 ? 0 : std::max(terms, static_cast<double>(tensor.elements()));
}

}  // namespace hone
