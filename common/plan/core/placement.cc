#include "common/plan/core/placement.h"

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "common/base/arithmetic.h"
#include "common/base/status.h"
#include "common/plan/core/carried.h"
#include "common/plan/core/illegal.h"
#include "common/plan/core/sparse_loops.h"
#include "common/value/inliner.h"

namespace hone {
namespace {

using Kind = ValueNode::Kind;

class Placer {
 public:
  Placer(const Workload& workload, std::span<const Group> groups, DeviceRules& rules, Plan& plan)
      : workload_(workload), rules_(rules), plan_(plan) {
    for (const Group& group : groups) {
      placements_.push_back({.group = &group});
      if (!group.recurrence) continue;
      const bool last =
          &group == &groups.back() || !group.recurrence->Contains((&group)[1].leader());
      if (last) placements_.emplace_back();
    }
  }

  absl::StatusOr<std::vector<Placement>> Place() {
    FindPrepared();
    // Readers are placed first, because a group's region follows from its readers' loops.
    const Placement* recurrence = nullptr;
    for (size_t i = placements_.size(); i-- > 0;) {
      Placement& placement = placements_[i];
      if (!placement.group) {
        const Group& last = *placements_[i - 1].group;
        if (last.host) HONE_RETURN_IF_ERROR(AttachRecurrence(placement));
        HONE_RETURN_IF_ERROR(AddStepLoops(last, placement));
        recurrence = &placement;
        continue;
      }
      if (placement.group->at) {
        HONE_RETURN_IF_ERROR(Attach(placement));
      } else if (placement.group->recurrence) {
        EnterSteps(*recurrence, placement);
      }
      HONE_RETURN_IF_ERROR(AddLoops(placement));
      HONE_RETURN_IF_ERROR(RecordUses(placement));
      placed_[placement.group->leader()] = &placement;
    }
    for (Placement& placement : placements_) {
      if (placement.step) ForgetOldSteps(placement);
      if (!placement.group && placement.parent) {
        CarryMembers(workload_, MembersOf(placement), placement, uses_, plan_);
      }
    }
    return std::move(placements_);
  }

 private:
  const Tensor& Leader(const Placement& placement) const {
    return workload_.tensors[placement.group->leader()];
  }

  // Returns whether a group writes no output, and depends on nothing but `constant` tensors.
  bool CanPrepare(const Group& group, const std::vector<bool>& constant) const {
    const auto sized = [](const Axis& axis) { return axis.length.has_value(); };
    bool prepared =
        workload_.sizes.empty() || (std::ranges::none_of(group.axes, sized) &&
                                    std::ranges::none_of(group.Values(), HasSizes) &&
                                    std::ranges::none_of(group.support, &Condition::HasSizes) &&
                                    std::ranges::none_of(group.domain, &Condition::HasSizes));
    Visit(group.Values(), [&](const ValueNode& node) {
      prepared &= node.kind != Kind::kRead || constant[node.id] ||
                  (group.recurrence && group.recurrence->Contains(node.id));
    });
    for (const Member& member : group.members) {
      const Tensor& tensor = workload_.tensors[member.tensor];
      prepared &= tensor.role != Role::kOutput && tensor.lengths.empty();
    }
    return prepared;
  }

  // Marks the groups that can run in `prepare`. Those of a recurrence can do so only together.
  void FindPrepared() {
    std::vector<bool> constant(workload_.tensors.size());
    for (const TensorId id : workload_.WithRole(Role::kConst)) constant[id] = true;
    for (auto first = placements_.begin(); first != placements_.end();) {
      auto last = first;
      while (last->group && last->group->recurrence) ++last;
      const std::span<Placement> together(first, last + 1);
      const bool prepared = std::ranges::all_of(together, [&](const Placement& placement) {
        return !placement.group || CanPrepare(*placement.group, constant);
      });
      for (Placement& placement : together) {
        placement.prepared = prepared;
        if (!placement.group) continue;
        for (const Member& member : placement.group->members) constant[member.tensor] = prepared;
      }
      first = last + 1;
    }
  }

  // Returns the placements of a recurrence's groups, which come just before its own.
  std::span<Placement> MembersOf(Placement& recurrence) {
    const Recurrence& members = *(&recurrence - 1)->group->recurrence;
    Placement* first = &recurrence;
    while (first != placements_.data() && first[-1].group &&
           members.Contains(first[-1].group->leader())) {
      --first;
    }
    return {first, &recurrence};
  }

  // Puts a placement inside the loop that an `at` step of `leader` names.
  absl::Status EnterLoop(const Step& step, const Tensor& leader, Placement& placement) {
    const auto parent = placed_.find(step.loops[0].stage);
    if (parent == placed_.end()) {
      return Illegal(step, "'%s' has no loops that need '%s'",
                     workload_.tensors[step.loops[0].stage].name, leader.name);
    }
    if (Leader(*parent->second).stage->sorts()) {
      return Illegal(step, "nothing can be placed in the loops of a sort");
    }
    placement.parent = parent->second;
    placement.prepared = placement.parent->prepared;
    HONE_ASSIGN_OR_RETURN(placement.depth, placement.parent->DepthOf(step, plan_));
    placement.loops.assign(placement.parent->loops.begin(),
                           placement.parent->loops.begin() + placement.depth);
    Inherit(*placement.parent, placement);
    return absl::OkStatus();
  }

  absl::Status CheckReadInside(const Step& step, const Use& use, const Placement& placement) const {
    if (use.depth >= placement.depth &&
        use.reader->loops[placement.depth - 1] == placement.loops.back()) {
      return absl::OkStatus();
    }
    return Illegal(step, "'%s' reads '%s' outside the loop '%s'", Leader(*use.reader).name,
                   workload_.tensors[use.read->id].name, plan_.loops[placement.loops.back()].name);
  }

  // Widens `needed` to cover what a use needs of `axis`, which has `extent` elements.
  static void Cover(const Index& axis, int64_t extent, const Use& use, const Placement& placement,
                    std::optional<Interval>& needed) {
    const Interval whole{0, extent};
    const Interval part = Needed(axis, use, placement.loops).value_or(whole);
    needed = needed ? Union(*needed, part).value_or(whole) : part;
    if (needed->extent >= extent) needed = whole;
  }

  // Places a whole recurrence at a loop. It takes through all the steps just those chains that an
  // iteration needs, so its region has an interval for each chain axis.
  absl::Status AttachRecurrence(Placement& placement) {
    const std::span<const Placement> members = MembersOf(placement);
    const Step& step = *members[0].group->host;
    const Recurrence& recurrence = *members[0].group->recurrence;
    HONE_RETURN_IF_ERROR(EnterLoop(step, Leader(members[0]), placement));
    chains_ = ChainAxesOf(workload_, recurrence);
    std::vector<std::optional<Interval>> needed(chains_.size());
    for (const Placement& each : members) {
      for (const Member& member : each.group->members) {
        const Tensor& tensor = workload_.tensors[member.tensor];
        if (tensor.role == Role::kOutput || !recurrence.Contains(member.tensor)) {
          return Illegal(step, "'%s' is %s, so its recurrence must be at the root", tensor.name,
                         tensor.role == Role::kOutput ? "an output" : "an epilogue of a member");
        }
        for (const Use& use : uses_[member.tensor]) {
          HONE_RETURN_IF_ERROR(CheckReadInside(step, use, placement));
          for (size_t chain = 0; chain < chains_.size(); ++chain) {
            const int axis = chains_[chain][member.tensor - recurrence.first];
            Cover(Index::Of(axis), tensor.shape[axis], use, placement, needed[chain]);
          }
        }
      }
    }
    for (size_t chain = 0; chain < chains_.size(); ++chain) {
      const int64_t extent = workload_.tensors[recurrence.first].shape[chains_[chain][0]];
      placement.region.push_back(needed[chain].value_or(Interval{0, extent}));
    }
    return absl::OkStatus();
  }

  // Places a group at the loop that its `at` step names, and gives it the smallest region that it
  // can prove to cover all its readers.
  absl::Status Attach(Placement& placement) {
    const Step& step = *placement.group->at;
    const Tensor& leader = Leader(placement);
    HONE_RETURN_IF_ERROR(EnterLoop(step, leader, placement));
    std::vector<std::optional<Interval>> needed(leader.rank());
    for (const Member& member : placement.group->members) {
      const Tensor& tensor = workload_.tensors[member.tensor];
      attached_[member.tensor] = &step;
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
        HONE_RETURN_IF_ERROR(CheckReadInside(step, use, placement));
        for (int axis = 0; axis < leader.rank(); ++axis) {
          Cover(member.axes[axis], leader.shape[axis], use, placement, needed[axis]);
        }
      }
    }
    for (int axis = 0; axis < leader.rank(); ++axis) {
      placement.region.push_back(needed[axis].value_or(Interval{0, leader.shape[axis]}));
    }
    return absl::OkStatus();
  }

  // Gives a placed group the conditions that hold in its parent. It runs before the parent's inner
  // loops, so those loops are first eliminated from each condition.
  void Inherit(const Placement& parent, Placement& placement) const {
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
      if (placement.depth == 0) placement.region.push_back({0, leader.shape[axis]});
      const int64_t extent = placement.region[axis].extent;
      if (extent < leader.shape[axis]) space.axes[axis] = {space.axes[axis].name, extent};
    }
    HONE_RETURN_IF_ERROR(DropSolvedAxes(leader, *placement.group, space));
    HONE_ASSIGN_OR_RETURN(placement.nest,
                          rules_.MakeLoops(std::move(space), placement.group->steps));
    if (placement.depth > 0) HONE_RETURN_IF_ERROR(CheckNesting(placement));
    for (const Var var : placement.nest.loops) {
      placement.loops.push_back(var);
      placement.facts.SetRange(var, {0, plan_.loops[var].extent - 1});
    }
    placement.domain = placement.nest.tails;
    for (const Condition& tail : placement.domain) placement.facts.Assume(tail);
    placement.axes = placement.nest.axes;
    for (int axis = 0; axis < leader.rank() && placement.depth > 0; ++axis) {
      Index& position = placement.axes[axis];
      position = placement.facts.Simplify(position + placement.region[axis].origin);
      for (const Condition& inside :
           {Condition::AtMost(0, position), Condition::Below(position, leader.Length(axis))}) {
        if (placement.facts.Decide(inside) == true) continue;
        placement.domain.push_back(inside);
        placement.facts.Assume(inside);
      }
    }
    if (placement.group->scatter) return BindTargets(leader, placement, plan_);
    for (const Condition& condition : placement.group->domain) {
      placement.domain.push_back({placement.InLoops(condition.slack)});
      placement.facts.Assume(placement.domain.back());
    }
    if (placement.group->bounded) BindBounds(leader, placement, plan_);
    return absl::OkStatus();
  }

  absl::Status CheckNesting(const Placement& placement) const {
    const auto concurrent = [&](Var var) { return plan_.loops[var].IsConcurrent(); };
    const Group& group = *placement.group;
    const Step step =
        group.at ? *group.at : FirstStep(group.steps, {Verb::kParallel, Verb::kBlocks});
    if (!placement.nest.shares.empty()) {
      return Illegal(step, "'%s' splits its reduction over threads, so it must be %s",
                     Leader(placement).name, group.at ? "at the root" : "outside any recurrence");
    }
    if (std::ranges::any_of(placement.nest.loops,
                            [&](Var var) { return plan_.loops[var].kind == LoopKind::kBlock; })) {
      return Illegal(step, "'%s' runs within each block of %s, so it cannot have 'blocks'",
                     Leader(placement).name,
                     group.at ? "the stage that it is at" : "its recurrence");
    }
    if (std::ranges::any_of(placement.nest.loops, concurrent) &&
        std::ranges::any_of(placement.loops, concurrent)) {
      return Illegal(step, "'%s' has parallel loops, and is itself inside one",
                     Leader(placement).name);
    }
    return absl::OkStatus();
  }

  absl::Status RecordUses(const Placement& placement) {
    const Group& group = *placement.group;
    std::vector<std::pair<Value, int>> readers;
    if (group.term) readers.emplace_back(group.term, placement.loops.size());
    // Stores follow the accumulating loops, or the whole nest if threads share the reduction.
    const int accumulation =
        placement.depth + plan_.AccumulationDepth({.loops = placement.nest.loops});
    const int stores = placement.nest.shares.empty() && !group.scatter ? accumulation : 0;
    for (const DataVar& binding : placement.bindings) {
      readers.emplace_back(binding.value, accumulation);
    }
    for (const Member& member : group.members) {
      if (member.stored) readers.emplace_back(member.value, stores);
    }
    absl::Status status;
    for (const auto& reader : readers) {
      Visit({&reader.first, 1}, [&](const ValueNode& node) {
        if (node.kind != Kind::kRead) return;
        uses_[node.id].push_back({&node, &placement, reader.second});
        if (!attached_.contains(node.id)) return;
        status = Illegal(*attached_[node.id], "'%s' is read by later steps of its recurrence",
                         workload_.tensors[node.id].name);
      });
    }
    return status;
  }

  // Makes the loops of the recurrence that `group` is in.
  absl::Status AddStepLoops(const Group& group, Placement& placement) {
    IterationSpace space{.name = "steps", .stage = group.leader()};
    Step concurrent{.verb = rules_.OutermostVerb()};
    for (const auto& [axis, size] : group.chains) {
      concurrent.loops.push_back({space.stage, space.rank++});
      const Axis& whole = group.axes[axis];
      space.axes.push_back(
          Axis::Of(whole.name + ".chains", FloorDiv(whole.Length() + size - 1, size)));
    }
    space.axes.push_back(group.axes[workload_.tensors[group.leader()].stage->step->axis]);
    ++space.rank;
    HONE_ASSIGN_OR_RETURN(placement.nest, rules_.MakeLoops(std::move(space), {&concurrent, 1}));
    placement.loops.insert(placement.loops.end(), placement.nest.loops.begin(),
                           placement.nest.loops.end());
    placement.axes = placement.nest.axes;
    placement.domain = placement.nest.tails;
    // The first step usually reads a starting state, and the others then need no test for that.
    plan_.loops[placement.loops.back()].peeled = true;
    return absl::OkStatus();
  }

  // Places a group in the loops of its recurrence, where it computes one step of some chains.
  void EnterSteps(const Placement& recurrence, Placement& placement) const {
    const Tensor& leader = Leader(placement);
    placement.loops = recurrence.loops;
    placement.depth = static_cast<int>(placement.loops.size());
    placement.step = placement.loops.back();
    placement.parent = recurrence.parent;
    placement.prepared = recurrence.prepared;
    Inherit(recurrence, placement);
    for (const int64_t extent : leader.shape) placement.region.push_back({0, extent});
    placement.region[leader.stage->step->axis] = {recurrence.axes.back(), 1};
    for (size_t i = 0; const auto& [axis, size] : placement.group->chains) {
      placement.region[axis] = {recurrence.axes[i++] * size, size};
    }
    const int number = placement.group->leader() - placement.group->recurrence->first;
    for (size_t chain = 0; chain < recurrence.region.size(); ++chain) {
      placement.region[chains_[chain][number]] = recurrence.region[chain];
    }
  }

  // Finds the members of which only the latest steps are ever read, and how many of those.
  void ForgetOldSteps(Placement& placement) {
    // Steps that are kept in turns need a remainder in each address, which small tensors can spare.
    constexpr int64_t kSmallBytes = 16 << 10;
    for (const Member& member : placement.group->members) {
      const Tensor& tensor = workload_.tensors[member.tensor];
      if (tensor.role == Role::kOutput || !tensor.stage->step) continue;
      const int axis = tensor.stage->step->axis;
      int64_t oldest = 0;
      for (const Use& use : uses_[member.tensor]) {
        const int64_t age = use.reader->facts.RangeOf(AgeOf(use, workload_, *placement.step)).high;
        oldest = std::clamp(age, oldest, tensor.shape[axis]);
      }
      const auto kept = static_cast<int64_t>(std::bit_ceil<uint64_t>(oldest + 1));
      if (placement.parent
              ? kept <= tensor.shape[axis]
              : kept < tensor.shape[axis] && (kept == 1 || tensor.bytes() > kSmallBytes)) {
        placement.kept_steps[member.tensor] = kept;
      }
    }
  }

  const Workload& workload_;
  DeviceRules& rules_;
  Plan& plan_;
  std::vector<Placement> placements_;
  std::map<TensorId, const Placement*> placed_;  // The key is the group's leader.
  std::map<TensorId, std::vector<Use>> uses_;
  std::map<TensorId, const Step*> attached_;  // This has the `at` step of each stage with a region.
  std::vector<ChainAxis> chains_;  // These are of the recurrence that was last placed at a loop.
};

}  // namespace

Index AgeOf(const Use& use, const Workload& workload, Var step) {
  const Tensor& tensor = workload.tensors[use.read->id];
  const int axis = tensor.stage->step->axis;
  const Value& index = use.read->operands[axis];
  if (index->kind != Kind::kIndex) return tensor.shape[axis];
  const bool within = std::ranges::count(use.reader->loops, step) > 0;
  const Index now = within ? Index::Of(step) : tensor.Length(axis) - 1;
  return use.reader->facts.Simplify(now - use.reader->InLoops(index->index));
}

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
  HONE_ASSIGN_OR_RETURN(Var var, owner->nest.Find(step, step.loops[0]));
  // A member's own step axis has one iteration, so a copy there can run ahead only in the loop of
  // steps itself.
  if (step.verb != Verb::kAt && owner->step && owner->parent &&
      std::ssize(owner->region) > step.loops[0].axis &&
      owner->region[step.loops[0].axis].origin == Index::Of(*owner->step)) {
    var = *owner->step;
  }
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
