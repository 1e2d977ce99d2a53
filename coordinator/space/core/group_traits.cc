#include "coordinator/space/core/group_traits.h"

#include <algorithm>

#include "common/rewrite/reads.h"
#include "common/value/inliner.h"
#include "common/workload/dependence.h"
#include "common/workload/nodes.h"
#include "common/workload/sizes.h"
#include "common/workload/sparse.h"
#include "common/workload/to_index.h"
#include "coordinator/estimate/core/operation_cost.h"
#include "coordinator/space/core/transform.h"

namespace hone::space {
namespace {

using Kind = ValueNode::Kind;
using AtomKind = Index::Atom::Kind;

constexpr size_t kMaxOperands = 4;
// An axis that can be longer is never taken for a short one, which a sketch might unroll whole.
constexpr int64_t kShortestSized = 9;

// Returns the dense row-major offset of a read. Indices that depend on data count as 0.
Index OffsetOf(const ValueNode& read, const Workload& workload) {
  Index offset;
  for (size_t axis = 0; axis < read.operands.size(); ++axis) {
    offset = offset * workload.tensors[read.id].shape[axis] + read.operands[axis]->index;
  }
  return offset;
}

Operand Describe(ReadRef read, const Value& value, bool constant, const GroupTraits& traits) {
  const Tensor& tensor = traits.workload.tensors[read.tensor];
  Operand operand{read, tensor.type, VarsOf(value), constant, tensor.bytes()};
  Index offset;

  Visit({&value, 1}, [&](const ValueNode& node) {
    if (node.kind != Kind::kRead) return;

    const Index candidate = OffsetOf(node, traits.workload);
    if (candidate.Vars().size() >= offset.Vars().size()) offset = candidate;
  });
  for (int axis = 0; axis < traits.axis_count(); ++axis) {
    const bool by_data = operand.Varies(axis) && !offset.Uses(axis);
    operand.strides.push_back(by_data ? std::nullopt : offset.Stride(axis));
  }
  return operand;
}

// Returns the divisor of the first quotient or remainder of this kind whose dividend moves one for
// one with `axis`, or 1 if there is none.
int64_t DivisorOf(const Index& index, AtomKind kind, int axis) {
  for (const Index::Term& term : index.terms()) {
    if (term.atom.kind == kind && term.atom.left->Stride(axis) == 1) return term.atom.divisor;
  }
  return 1;
}

}  // namespace

bool Operand::Varies(int axis) const { return std::ranges::binary_search(axes, axis); }

GroupTraits GroupTraits::Of(const Workload& workload, const Group& group,
                            const std::vector<bool>& inlined, const std::vector<bool>& constant) {
  const Tensor& leader = workload.tensors[group.leader()];
  const Stage& stage = *leader.stage;
  GroupTraits traits{
      workload, group, leader, {}, {}, group.support, 1, 1, constant[group.leader()]};
  const SizePoint point = workload.sizes.empty() ? SizePoint() : MainPoint(workload);
  for (const Axis& axis : stage.axes) {
    traits.extents.push_back(
        std::max(ValueAt(axis.Length(), point), std::min(axis.extent, kShortestSized)));
  }
  if (stage.step) traits.extents[stage.step->axis] = 1;
  for (const auto& [axis, size] : group.chains) traits.extents[axis] = size;
  const Facts facts = AxisFacts(stage.axes);
  const std::vector<Value> axes = AxisValues(facts, traits.axis_count());
  Inliner inliner(workload, inlined, facts);
  for (const TensorId source : SourcesOf(stage)) {
    if (traits.operands.size() == kMaxOperands) break;
    const std::vector<std::vector<Expr>> reads = DistinctReads(stage, source);
    for (size_t i = 0; i < reads.size() && traits.operands.size() < kMaxOperands; ++i) {
      traits.operands.push_back(Describe({source, static_cast<int>(i)},
                                         inliner.Part(reads[i][0], axes), constant[source],
                                         traits));
    }
  }
  Visit(group.Values(), [&](const ValueNode& node) {
    if (node.kind == Kind::kRead) traits.offsets.push_back(OffsetOf(node, workload));
    if (node.kind == Kind::kOperation && !group.term)
      traits.work += OperationCost(node.op, node.type);
    if (node.type != Type::kI64)
      traits.element_bytes = std::max(traits.element_bytes, SizeOf(node.type));
    traits.guards.insert(traits.guards.end(), node.conditions.begin(), node.conditions.end());
  });
  for (const Member& member : group.members) {
    Index offset;
    for (size_t axis = 0; axis < member.position.size(); ++axis) {
      offset = offset * workload.tensors[member.tensor].shape[axis] + member.position[axis];
    }
    if (member.stored) traits.offsets.push_back(offset);
  }
  traits.guards.insert(traits.guards.end(), group.domain.begin(), group.domain.end());
  traits.element_bytes = group.term ? SizeOf(group.term->type)
                                    : std::max(traits.element_bytes, SizeOf(stage.body->type));
  for (const int64_t extent : traits.extents) traits.work *= static_cast<double>(extent);
  if (traits.IsIrregular()) {
    traits.work *= CountTerms(leader) / rewrite::PointsOf(stage.axes);
  }
  if (!stage.step) traits.case_axes = CaseAxes(workload, stage, inlined);
  for (const int axis : traits.case_axes) traits.work /= static_cast<double>(traits.Extent(axis));
  return traits;
}

bool OnlyLastStepIsRead(const Workload& workload, const Recurrence& recurrence) {
  bool only_last = true;
  for (TensorId id = recurrence.first; id < std::ssize(workload.tensors) && only_last; ++id) {
    if (recurrence.Contains(id)) {
      only_last = workload.tensors[id].role != Role::kOutput;
      continue;
    }
    ForEachRead(*workload.tensors[id].stage, [&](const Expr& read) {
      if (!recurrence.Contains(read->id)) return;
      const Tensor& member = workload.tensors[read->id];
      const int axis = member.stage->step->axis;
      only_last &= IndexOfSizes(read->operands[axis]) == member.Length(axis) - 1;
    });
  }
  return only_last;
}

bool ReadsLastStep(const Workload& workload, TensorId id) {
  const std::optional<Stage>& stage = workload.tensors[id].stage;
  return stage && !stage->step && std::ranges::any_of(SourcesOf(*stage), [&](TensorId source) {
           const std::optional<Recurrence> recurrence = RecurrenceOf(workload, source);
           return recurrence && OnlyLastStepIsRead(workload, *recurrence);
         });
}

bool GroupTraits::IsIrregular() const {
  if (!group.bounded) return leader.stage->sorts() || group.scatter;
  // Elements that each gather their own terms share no loads, so a dense tile would gain nothing.
  bool gathers = false;
  ForEachRead(*leader.stage, [&](const Expr& read) {
    gathers |= std::ranges::any_of(read->operands, [&](const Expr& index) {
      return SummaryOf(index).has_read && UsesAxis(*index, group.bounded->axis);
    });
  });
  return gathers || DataBoundsOf(leader)->SegmentStarts();
}

bool GroupTraits::ChoosesTermsAlong(int axis) const {
  return std::ranges::any_of(group.SparseValues(), [&](const Value& value) {
    return std::ranges::count(VarsOf(value), axis) > 0;
  });
}

bool GroupTraits::Contiguous(int outer, int inner) const {
  return !IsSized(inner) && std::ranges::all_of(offsets, [&](const Index& offset) {
    const std::optional<int64_t> step = offset.Stride(inner);
    return step && offset.Stride(outer) == *step * Extent(inner);
  });
}

bool GroupTraits::Guarded(int axis) const {
  return std::ranges::any_of(guards,
                             [&](const Condition& guard) { return guard.slack.Uses(axis); });
}

int64_t GroupTraits::RunLength(int axis) const {
  for (const Index& offset : offsets) {
    for (const Index::Term& term : offset.terms()) {
      if (term.atom.divisor > 0 && *term.atom.left == Index::Of(axis)) return term.atom.divisor;
    }
  }
  return Extent(axis);
}

int64_t GroupTraits::Period(int axis) const {
  int64_t period = 1;
  for (const Condition& guard : guards) {
    period = std::max(period, DivisorOf(guard.slack, AtomKind::kMod, axis));
  }
  return period < Extent(axis) ? period : 1;
}

}  // namespace hone::space
