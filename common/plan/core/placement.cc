#include "common/plan/core/placement.h"

#include <algorithm>
#include <map>
#include <utility>

#include "common/base/status.h"
#include "common/plan/core/illegal.h"
#include "common/value/inliner.h"

namespace hone {
namespace {

using Kind = ValueNode::Kind;

// One read of a stage.
struct Use {
  const ValueNode* read;
  const Placement* reader;
  int depth;  // This many of the reader's loops enclose the read.
};

class Placer {
 public:
  Placer(const Workload& workload, std::span<const Group> groups, DeviceRules& rules, Plan& plan)
      : workload_(workload), rules_(rules), plan_(plan), placements_(groups.size()) {
    for (size_t i = 0; i < groups.size(); ++i) placements_[i].group = &groups[i];
  }

  absl::StatusOr<std::vector<Placement>> Place() {
    FindPrepared();
    // Readers are placed first, because a group's region follows from its readers' loops.
    for (size_t i = placements_.size(); i-- > 0;) {
      Placement& placement = placements_[i];
      if (placement.group->at) HONE_RETURN_IF_ERROR(Attach(placement));
      HONE_RETURN_IF_ERROR(AddLoops(placement));
      RecordUses(placement);
      placed_[placement.group->leader()] = &placement;
    }
    return std::move(placements_);
  }

 private:
  const Tensor& Leader(const Placement& placement) const {
    return workload_.tensors[placement.group->leader()];
  }

  // Marks the groups that can run in `prepare`: those that depend only on const tensors and write
  // no output.
  void FindPrepared() {
    std::vector<bool> constant(workload_.tensors.size());
    for (const TensorId id : workload_.WithRole(Role::kConst)) constant[id] = true;
    for (Placement& placement : placements_) {
      const auto sized = [](const Axis& axis) { return axis.length.has_value(); };
      bool prepared = workload_.sizes.empty() ||
                      (std::ranges::none_of(placement.group->axes, sized) &&
                       std::ranges::none_of(placement.group->Values(), HasSizes) &&
                       std::ranges::none_of(placement.group->support, &Condition::HasSizes) &&
                       std::ranges::none_of(placement.group->domain, &Condition::HasSizes));
      Visit(placement.group->Values(), [&](const ValueNode& node) {
        prepared &= node.kind != Kind::kRead || constant[node.id];
      });
      for (const Member& member : placement.group->members) {
        const Tensor& tensor = workload_.tensors[member.tensor];
        prepared &= tensor.role != Role::kOutput && tensor.lengths.empty();
      }
      for (const Member& member : placement.group->members) constant[member.tensor] = prepared;
      placement.prepared = prepared;
    }
  }

  // Places a group at the loop that its `at` step names, and gives it the smallest region that it
  // can prove to cover all its readers.
  absl::Status Attach(Placement& placement) {
    const Step& step = *placement.group->at;
    const Tensor& leader = Leader(placement);
    const auto parent = placed_.find(step.loops[0].stage);
    if (parent == placed_.end()) {
      return Illegal(step, "'%s' has no loops that need '%s'",
                     workload_.tensors[step.loops[0].stage].name, leader.name);
    }
    placement.parent = parent->second;
    placement.prepared = placement.parent->prepared;
    HONE_ASSIGN_OR_RETURN(placement.depth, placement.parent->DepthOf(step, plan_));
    placement.loops.assign(placement.parent->loops.begin(),
                           placement.parent->loops.begin() + placement.depth);
    Inherit(placement);

    std::vector<std::optional<Interval>> needed(leader.rank());
    for (const Member& member : placement.group->members) {
      const Tensor& tensor = workload_.tensors[member.tensor];
      if (tensor.role == Role::kOutput) {
        return Illegal(step,
                       "the output '%s' is an epilogue of '%s', which must then be at the "
                       "root",
                       tensor.name, leader.name);
      }
      if (member.MergesAxes()) {
        return Illegal(step,
                       "the epilogue '%s' merges axes of '%s', which must then be at the root",
                       tensor.name, leader.name);
      }
      for (const Use& use : uses_[member.tensor]) {
        if (use.depth < placement.depth ||
            use.reader->loops[placement.depth - 1] != placement.loops.back()) {
          return Illegal(step, "'%s' reads '%s' outside the loop '%s'", Leader(*use.reader).name,
                         tensor.name, plan_.loops[placement.loops.back()].name);
        }
        for (int axis = 0; axis < leader.rank(); ++axis) {
          const Interval whole{0, leader.shape[axis]};
          const Interval part = Needed(member.axes[axis], use, placement.loops).value_or(whole);
          needed[axis] = needed[axis] ? Union(*needed[axis], part).value_or(whole) : part;
        }
      }
    }
    for (int axis = 0; axis < leader.rank(); ++axis) {
      const bool part = needed[axis] && needed[axis]->extent < leader.shape[axis];
      placement.region.push_back(part ? *needed[axis] : Interval{0, leader.shape[axis]});
    }
    return absl::OkStatus();
  }

  // Gives a placed group the conditions that hold in its parent. It runs before the parent's inner
  // loops, so those loops are first eliminated from each condition.
  void Inherit(Placement& placement) const {
    const Placement& parent = *placement.parent;
    const Facts ranges = plan_.FactsOf(parent.loops);
    const std::span<const Var> inner = std::span(parent.loops).subspan(placement.depth);
    placement.facts = plan_.FactsOf(placement.loops);
    for (const std::vector<Condition>* conditions : {&parent.around, &parent.domain}) {
      for (const Condition& condition : *conditions) {
        const std::optional<Condition> relaxed = ranges.Relaxed(condition, inner);
        if (!relaxed || placement.facts.Decide(*relaxed) == true) continue;
        placement.around.push_back(*relaxed);
        placement.facts.Assume(*relaxed);
      }
    }
  }

  // Returns the interval that `axis`, an index over the read's operands, covers in one iteration of
  // the `fixed` loops. Returns nullopt if the read depends on data or its index is too large.
  static std::optional<Interval> Needed(const Index& axis, const Use& use,
                                        std::span<const Var> fixed) {
    for (const Var operand : axis.Vars()) {
      if (use.read->operands[operand]->kind != Kind::kIndex) return std::nullopt;
    }
    const Index index = use.reader->InLoops(
        axis.Substitute([&](Var operand) { return use.read->operands[operand]->index; }));
    if (index.Size() > kMaxIndexSize) return std::nullopt;
    return IntervalOf(index, fixed, use.reader->facts);
  }

  absl::Status AddLoops(Placement& placement) {
    const Tensor& leader = Leader(placement);
    IterationSpace space{leader.name, placement.group->leader(), placement.group->axes,
                         leader.rank()};
    for (int axis = 0; axis < leader.rank(); ++axis) {
      if (!placement.parent) placement.region.push_back({0, leader.shape[axis]});
      const int64_t extent = placement.region[axis].extent;
      if (extent < leader.shape[axis]) space.axes[axis] = {space.axes[axis].name, extent};
    }
    HONE_ASSIGN_OR_RETURN(placement.nest,
                          rules_.MakeLoops(std::move(space), placement.group->steps));
    if (placement.parent) HONE_RETURN_IF_ERROR(CheckNesting(placement));
    for (const Var var : placement.nest.loops) {
      placement.loops.push_back(var);
      placement.facts.SetRange(var, {0, plan_.loops[var].extent - 1});
    }
    placement.domain = placement.nest.tails;
    for (const Condition& tail : placement.domain) placement.facts.Assume(tail);
    placement.axes = placement.nest.axes;
    for (int axis = 0; axis < leader.rank() && placement.parent; ++axis) {
      Index& position = placement.axes[axis];
      position = placement.facts.Simplify(position + placement.region[axis].origin);
      for (const Condition& inside :
           {Condition::AtMost(0, position), Condition::Below(position, leader.Length(axis))}) {
        if (placement.facts.Decide(inside) == true) continue;
        placement.domain.push_back(inside);
        placement.facts.Assume(inside);
      }
    }
    for (const Condition& condition : placement.group->domain) {
      placement.domain.push_back({placement.InLoops(condition.slack)});
      placement.facts.Assume(placement.domain.back());
    }
    return absl::OkStatus();
  }

  absl::Status CheckNesting(const Placement& placement) const {
    const auto concurrent = [&](Var var) { return plan_.loops[var].IsConcurrent(); };
    const Step& step = *placement.group->at;
    if (!placement.nest.shares.empty()) {
      return Illegal(step, "'%s' splits its reduction over threads, so it must be at the root",
                     Leader(placement).name);
    }
    if (std::ranges::any_of(placement.nest.loops,
                            [&](Var var) { return plan_.loops[var].kind == LoopKind::kBlock; })) {
      return Illegal(
          step,
          "'%s' runs within each block of the stage that it is at, so it cannot have 'blocks'",
          Leader(placement).name);
    }
    if (std::ranges::any_of(placement.nest.loops, concurrent) &&
        std::ranges::any_of(placement.loops, concurrent)) {
      return Illegal(step, "'%s' has parallel loops, and is itself inside one",
                     Leader(placement).name);
    }
    return absl::OkStatus();
  }

  void RecordUses(const Placement& placement) {
    const Group& group = *placement.group;
    std::vector<std::pair<Value, int>> readers;
    if (group.term) readers.emplace_back(group.term, placement.loops.size());
    // Stores follow the accumulating loops, or the whole nest if threads share the reduction.
    const int stores =
        placement.nest.shares.empty()
            ? placement.depth + plan_.AccumulationDepth({.loops = placement.nest.loops})
            : 0;
    for (const Member& member : group.members) {
      if (member.stored) readers.emplace_back(member.value, stores);
    }
    for (const auto& reader : readers) {
      Visit({&reader.first, 1}, [&](const ValueNode& node) {
        if (node.kind == Kind::kRead) uses_[node.id].push_back({&node, &placement, reader.second});
      });
    }
  }

  const Workload& workload_;
  DeviceRules& rules_;
  Plan& plan_;
  std::vector<Placement> placements_;
  std::map<TensorId, const Placement*> placed_;  // The key is the group's leader.
  std::map<TensorId, std::vector<Use>> uses_;
};

}  // namespace

Index Placement::InLoops(const Index& index) const {
  return facts.Simplify(index.Substitute([&](Var axis) { return axes[axis]; }));
}

Copy Placement::CopyAt(size_t count, std::string name, const Value& value) const {
  std::vector<Condition> conditions = domain;
  conditions.insert(conditions.end(), around.begin(), around.end());
  return CopyFor(std::move(name), value, std::span(loops).subspan(count), conditions);
}

absl::StatusOr<int> Placement::DepthOf(const Step& step, const Plan& plan) const {
  if (step.loops.empty()) return 0;
  const Placement* owner = this;
  while (owner && owner->group->leader() != step.loops[0].stage) owner = owner->parent;
  if (!owner) return Illegal(step, "'%s' does not run inside that stage's loops", nest.space.name);
  HONE_ASSIGN_OR_RETURN(const Var var, owner->nest.Find(step, step.loops[0]));
  const auto found = std::ranges::find(loops, var);
  if (found == loops.end()) {
    return Illegal(step, "'%s' does not run inside '%s'", nest.space.name, plan.loops[var].name);
  }
  if (plan.loops[var].InTile()) {
    return Illegal(step, "nothing can be placed at '%s', which is in a register tile",
                   plan.loops[var].name);
  }
  return static_cast<int>(found - loops.begin()) + 1;
}

absl::StatusOr<std::vector<Placement>> PlaceGroups(const Workload& workload,
                                                   std::span<const Group> groups,
                                                   DeviceRules& rules, Plan& plan) {
  return Placer(workload, groups, rules, plan).Place();
}

}  // namespace hone
