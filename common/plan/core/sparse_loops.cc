#include "common/plan/core/sparse_loops.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "common/plan/core/illegal.h"
#include "common/workload/sparse.h"
#include "common/workload/to_index.h"

namespace hone {
namespace {

Index Bind(std::string name, Value value, Range range, Placement& placement, Plan& plan) {
  const auto var = static_cast<Var>(plan.loops.size());
  plan.loops.push_back({.name = std::move(name), .extent = range.high + 1});
  placement.bindings.push_back({var, std::move(value), range});
  placement.facts.SetRange(var, range);
  return Index::Of(var);
}

void Require(const Condition& condition, Placement& placement) {
  placement.bound_domain.push_back(condition);
  placement.facts.Assume(condition);
}

// Returns whether a loop is one of the group's own from the start of accumulation on.
bool Accumulates(Var var, const Placement& placement, const Plan& plan) {
  const std::vector<Var>& loops = placement.nest.loops;
  return std::find(loops.begin() + plan.AccumulationDepth({.loops = loops}), loops.end(), var) !=
         loops.end();
}

// Returns such a loop on which one of the values that choose the group's terms depends.
std::optional<Var> VaryingLoop(const Placement& placement, const Plan& plan) {
  for (const Value& value : placement.group->SparseValues()) {
    for (const Var axis : VarsOf(value)) {
      for (const Var var : placement.axes[axis].Vars()) {
        if (Accumulates(var, placement, plan)) return var;
      }
    }
  }
  return std::nullopt;
}

bool UsesResult(const Value& value) {
  bool uses = false;
  Visit({&value, 1},
        [&](const ValueNode& node) { uses |= node.kind == ValueNode::Kind::kAccumulator; });
  return uses;
}

// Returns whether each term is the position on the one reduced axis, and those come in rising
// order.
bool TermsRise(const Tensor& leader, const Placement& placement) {
  const Value& term = placement.group->term;
  const ValueNode& position = term->Is(Op::kCast) ? *term->operands[0] : *term;
  const Axis& axis = leader.stage->axes.back();
  if (std::ssize(leader.stage->axes) != leader.rank() + 1 || !IsInteger(term->type) ||
      position.kind != ValueNode::Kind::kIndex || position.index != Index::Of(leader.rank()) ||
      axis.extent - 1 > HighestInteger(term->type)) {
    return false;
  }
  int64_t outer = std::numeric_limits<int64_t>::max();
  for (const Var var : placement.nest.loops) {
    const std::optional<int64_t> stride = placement.axes.back().Stride(var);
    if (stride == 0) continue;
    if (!stride || *stride < 0 || *stride >= std::exchange(outer, *stride)) return false;
  }
  return true;
}

// Returns whether a value is the result of a reduction by `op`, or may be taken as its start.
bool ExtendsReduction(const Value& value, Op op) {
  const auto is_result = [](const Value& part) {
    return part->kind == ValueNode::Kind::kAccumulator;
  };
  if (!value->Is(op)) return is_result(value);
  const int side = is_result(value->operands[0]) ? 0 : 1;
  const Value& other = value->operands[1 - side];
  const bool rounds = IsFloat(value->type) && (op == Op::kAdd || op == Op::kMul);
  return is_result(value->operands[side]) && !UsesResult(other) &&
         (!rounds || SameConstant(other, Identity(op, value->type)));
}

// Returns an integer as an index, if it is one or is a conversion of one that loses nothing.
std::optional<Index> IndexWithin(const Value& value, const Facts& facts) {
  if (!IsInteger(value->type)) return std::nullopt;
  std::optional<Index> index;
  if (value->kind == ValueNode::Kind::kIndex) index = value->index;
  if (value->kind == ValueNode::Kind::kConstant) index = value->integer;
  if (value->Is(Op::kCast)) index = IndexWithin(value->operands[0], facts);
  if (!index || !index->IsSmall()) return std::nullopt;
  const Range range = facts.RangeOf(*index);
  const bool fits =
      range.low >= LowestInteger(value->type) && range.high <= HighestInteger(value->type);
  return fits ? index : std::nullopt;
}

Value FoldedOnIndices(ValueNode node, const Facts& facts) {
  const bool extreme = node.Is(Op::kMin) || node.Is(Op::kMax);
  if (extreme || node.Is(Op::kLess) || node.Is(Op::kLessEqual)) {
    const std::optional<Index> a = IndexWithin(node.operands[0], facts);
    const std::optional<Index> b = IndexWithin(node.operands[1], facts);
    if (a && b && extreme) {
      return MakeCast(node.type,
                      MakeIndex(facts.Simplify(*ApplyToIndices(node.op, *a, *b, facts))));
    }
    if (a && b) return Simplified(*MakeTest(CompareIndices(node.op, *a, *b)), facts);
  }
  if (node.Is(Op::kCast) && node.type == Type::kI64) {
    if (const std::optional<Index> index = IndexWithin(node.operands[0], facts))
      return MakeIndex(*index);
  }
  return Simplified(std::move(node), facts);
}

}  // namespace

absl::Status DropSolvedAxes(const Tensor& leader, const Group& group, IterationSpace& space) {
  const auto drop = [&](int axis) { space.axes[axis] = {space.axes[axis].name, 1}; };
  if (group.scatter) {
    for (const auto& [axis, position] : group.scatter->positions) drop(axis);
  }
  if (!leader.stage->sorts()) return absl::OkStatus();
  drop(space.rank - 1);
  for (const Step& step : group.steps) {
    constexpr Verb kAllowed[] = {Verb::kRoot,     Verb::kFuse,   Verb::kSplit,
                                 Verb::kParallel, Verb::kBlocks, Verb::kThreads};
    const auto is_row = [&](const LoopRef& loop) { return loop.axis < space.rank - 1; };
    if (std::ranges::count(kAllowed, step.verb) > 0 && std::ranges::all_of(step.loops, is_row))
      continue;
    return Illegal(step, "a sort can only fuse, split and share out the axes of its rows");
  }
  return absl::OkStatus();
}

absl::Status BindTargets(const Tensor& leader, Placement& placement, Plan& plan) {
  const Step step = FirstStep(placement.group->steps, {Verb::kScatter});
  for (const Var var : placement.nest.loops) {
    Loop& loop = plan.loops[var];
    if (!std::exchange(loop.reduces, false) || !loop.InTile()) continue;
    return Illegal(step, "two terms may go to one element, so '%s' cannot be in a tile", loop.name);
  }
  if (const std::optional<Var> var = VaryingLoop(placement, plan)) {
    return Illegal(step, "the target changes along '%s', so that cannot be in a tile",
                   plan.loops[*var].name);
  }
  for (const auto& [axis, position] : placement.group->scatter->positions) {
    placement.axes[axis] =
        Bind(leader.stage->axes[axis].name, position, {-1, leader.shape[axis]}, placement, plan);
    Require(Condition::AtMost(0, placement.axes[axis]), placement);
    Require(Condition::Below(placement.axes[axis], leader.Length(axis)), placement);
  }
  // These say that there are any terms.
  for (const Condition& condition : placement.group->support) placement.domain.push_back(condition);
  return absl::OkStatus();
}

ScatterWay WayOfScatter(const Workload& workload, const Placement& placement, Type type) {
  const Group& group = *placement.group;
  const Tensor& leader = workload.tensors[group.leader()];
  const Op op = *leader.stage->reduction;
  if (!placement.nest.shares.empty() || !group.domain.empty()) return ScatterWay::kPartialResults;
  if (op == Op::kMax && TermsRise(leader, placement)) return ScatterWay::kOverwrites;
  const auto stored = std::ranges::find(group.members, true, &Member::stored);
  const bool accumulates = std::ranges::count(group.members, true, &Member::stored) == 1 &&
                           workload.tensors[stored->tensor].type == type &&
                           group.term->type == type && ExtendsReduction(stored->value, op);
  return accumulates ? ScatterWay::kAccumulates : ScatterWay::kPartialResults;
}

std::vector<Assignment> WithKnownResult(std::vector<Assignment> stores, const Value& result,
                                        const Facts& facts) {
  stores = WithResult(std::move(stores), result);
  for (Assignment& store : stores) {
    store.value = Rewrite({&store.value, 1}, [&](ValueNode node) {
      return FoldedOnIndices(std::move(node), facts);
    })[0];
  }
  return stores;
}

void BindBounds(const Tensor& leader, Placement& placement, Plan& plan) {
  const BoundedAxis& bounded = *placement.group->bounded;
  const Axis& axis = placement.group->axes[bounded.axis];
  const Index taken = placement.axes[bounded.axis];
  const auto accumulates = [&](Var var) { return Accumulates(var, placement, plan); };
  if (VaryingLoop(placement, plan) || !std::ranges::all_of(taken.Vars(), accumulates) ||
      std::ranges::count(placement.group->steps, Verb::kInstruction, &Step::verb) > 0) {
    return;
  }
  Value count = bounded.end;
  if (bounded.begin) {
    placement.axes[bounded.axis] =
        taken + Bind(axis.name + ".first", bounded.begin, {0, axis.extent}, placement, plan);
    count = MakeOperation(Op::kMax,
                          {MakeOperation(Op::kSub, {bounded.end, bounded.begin}), MakeIndex(0)});
  }
  Require(
      Condition::Below(taken, Bind(axis.name + ".count", count, {0, axis.extent}, placement, plan)),
      placement);
  std::erase(placement.domain, Condition::Below(taken, axis.Length()));

  double share = CountTerms(leader);
  for (const Axis& each : leader.stage->axes) share /= static_cast<double>(each.extent);
  const double usual = share * static_cast<double>(axis.extent);
  for (const Index::Term& term : taken.terms()) {
    if (term.atom.kind != Index::Atom::Kind::kVar || plan.loops[term.atom.var].InTile()) continue;
    Loop& loop = plan.loops[term.atom.var];
    loop.usual_trips = std::clamp(usual / static_cast<double>(term.coefficient), 1.0, loop.Trips());
  }
}

}  // namespace hone
