#include "coordinator/space/anatomy.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/plan/core/inliner.h"
#include "common/workload/dependence.h"

namespace hone::space {
namespace {

using Kind = ValueNode::Kind;
using AtomKind = Index::Atom::Kind;

constexpr size_t kMaxOperands = 4;

// Indices that depend on data count as 0.
Index OffsetOf(const ValueNode& read, const Workload& workload) {
  Index offset;
  for (size_t axis = 0; axis < read.operands.size(); ++axis) {
    offset = offset * workload.tensors[read.id].shape[axis] + read.operands[axis]->index;
  }
  return offset;
}

Operand Describe(std::string name, const Expr& read, const Value& value, bool constant,
                 const Anatomy& anatomy) {
  const Tensor& tensor = anatomy.workload.tensors[read->id];
  Operand operand{std::move(name), tensor.type, VarsOf(value), constant, tensor.bytes()};
  Index offset;

  Visit({&value, 1}, [&](const ValueNode& node) {
    if (node.kind != Kind::kRead) return;

    const Index candidate = OffsetOf(node, anatomy.workload);
    if (candidate.Vars().size() >= offset.Vars().size()) offset = candidate;
  });
  for (int axis = 0; axis < anatomy.axis_count(); ++axis) {
    const bool by_data = operand.Varies(axis) && !offset.Uses(axis);
    operand.strides.push_back(by_data ? std::nullopt : offset.Stride(axis));
  }
  return operand;
}

// The least divisor of an atom of this kind that `axis` is in, or 1.
int64_t DivisorOf(const Index& index, AtomKind kind, int axis) {
  for (const Index::Term& term : index.terms()) {
    if (term.atom.kind == kind && term.atom.left->Stride(axis) == 1) return term.atom.divisor;
  }
  return 1;
}

}  // namespace

bool Operand::Varies(int axis) const { return std::ranges::binary_search(axes, axis); }

Anatomy Anatomy::Of(const Workload& workload, const Group& group, const std::vector<bool>& inlined,
                    const std::vector<bool>& constant) {
  const Tensor& leader = workload.tensors[group.leader()];
  const Stage& stage = *leader.stage;
  Anatomy anatomy{workload, group, leader, {}, {}, group.support, 1, 1, constant[group.leader()]};
  const Facts facts = AxisFacts(stage.axes);
  const std::vector<Value> axes = AxisValues(facts, anatomy.axis_count());
  Inliner inliner(workload, inlined, facts);
  for (const TensorId source : SourcesOf(stage)) {
    if (anatomy.operands.size() == kMaxOperands) break;
    const std::vector<std::vector<Expr>> reads = DistinctReads(stage, source);
    for (size_t i = 0; i < reads.size() && anatomy.operands.size() < kMaxOperands; ++i) {
      const std::string& name = workload.tensors[source].name;
      anatomy.operands.push_back(Describe(i == 0 ? name : absl::StrCat(name, "@", i + 1),
                                          reads[i][0], inliner.Part(reads[i][0], axes),
                                          constant[source], anatomy));
    }
  }
  Visit(group.Values(), [&](const ValueNode& node) {
    if (node.kind == Kind::kRead) anatomy.offsets.push_back(OffsetOf(node, workload));
    if (node.kind == Kind::kOperation && !group.term) anatomy.work += Weight(node.op, node.type);
    if (node.type != Type::kI64)
      anatomy.element_bytes = std::max(anatomy.element_bytes, SizeOf(node.type));
    anatomy.guards.insert(anatomy.guards.end(), node.conditions.begin(), node.conditions.end());
  });
  for (const Member& member : group.members) {
    Index offset;
    for (size_t axis = 0; axis < member.position.size(); ++axis) {
      offset = offset * workload.tensors[member.tensor].shape[axis] + member.position[axis];
    }
    if (member.stored) anatomy.offsets.push_back(offset);
  }
  anatomy.element_bytes = group.term ? SizeOf(group.term->type)
                                     : std::max(anatomy.element_bytes, SizeOf(stage.body->type));
  for (const Axis& axis : stage.axes) anatomy.work *= static_cast<double>(axis.extent);
  return anatomy;
}

bool Anatomy::Contiguous(int outer, int inner) const {
  return std::ranges::all_of(offsets, [&](const Index& offset) {
    const std::optional<int64_t> step = offset.Stride(inner);
    return step && offset.Stride(outer) == *step * Extent(inner);
  });
}

bool Anatomy::Guarded(int axis) const {
  return std::ranges::any_of(guards,
                             [&](const Condition& guard) { return guard.slack.Uses(axis); });
}

int64_t Anatomy::RunLength(int axis) const {
  for (const Index& offset : offsets) {
    for (const Index::Term& term : offset.terms()) {
      if (term.atom.divisor > 0 && *term.atom.left == Index::Of(axis)) return term.atom.divisor;
    }
  }
  return Extent(axis);
}

int64_t Anatomy::Period(int axis) const {
  int64_t period = 1;
  for (const Condition& guard : guards) {
    period = std::max(period, DivisorOf(guard.slack, AtomKind::kMod, axis));
  }
  return period < Extent(axis) ? period : 1;
}

double Weight(Op op, Type type) {
  // These call the C library for each lane.
  constexpr double kCall = 200;
  const bool inline_code = type == Type::kF32;
  switch (op) {
    case Op::kExp:
      return inline_code ? 14 : kCall;
    case Op::kExpm1:
    case Op::kLog:
    case Op::kLog1p:
    case Op::kTanh:
    case Op::kErf:
    case Op::kErfc:
      return inline_code ? 24 : kCall;
    case Op::kSin:
    case Op::kCos:
    case Op::kPow:
    case Op::kFmod:
      return kCall;
    case Op::kDiv:
    case Op::kSqrt:
      return 10;
    case Op::kFloorDiv:
    case Op::kFloorMod:
      return 20;
    case Op::kMin:
    case Op::kMax:
      return IsFloat(type) ? 2 : 1;
    default:
      return 1;
  }
}

}  // namespace hone::space
