#include "common/plan/core/group.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "common/base/status.h"
#include "common/plan/core/illegal.h"
#include "common/plan/core/inverse.h"
#include "common/value/inliner.h"
#include "common/value/support.h"

namespace hone {
namespace {

using Kind = ValueNode::Kind;

bool IsPlacement(const Step& step) { return step.verb <= Verb::kAt; }

std::vector<Index> SubstituteAll(std::vector<Index> indices, std::span<const Index> values,
                                 const Facts& facts) {
  for (Index& index : indices) {
    index = facts.Simplify(index.Substitute([&](Var var) { return std::optional(values[var]); }));
  }
  return indices;
}

// Implements FormGroups, by a depth-first walk from the outputs.
class GroupFormer {
 public:
  GroupFormer(const Workload& workload, const Schedule& schedule)
      : workload_(workload),
        schedule_(schedule),
        placements_(workload.tensors.size()),
        inlined_(workload.tensors.size()),
        leaders_(workload.tensors.size()),
        states_(workload.tensors.size(), State::kUnseen),
        stored_(workload.tensors.size()) {}

  absl::StatusOr<std::vector<Group>> Form() {
    for (TensorId id = 0; id < std::ssize(workload_.tensors); ++id) HONE_RETURN_IF_ERROR(Place(id));
    for (const TensorId output : workload_.WithRole(Role::kOutput)) {
      HONE_RETURN_IF_ERROR(Need(output));
    }
    for (const auto& [id, steps] : schedule_.stages) {
      const auto idle = std::ranges::find_if_not(steps, IsPlacement);
      if (idle == steps.end() || states_[leaders_[id]] != State::kUnseen) continue;
      return Illegal(*idle, "no output needs '%s'", Name(id));
    }
    for (Group& group : groups_) {
      for (Member& member : group.members) member.stored = stored_[member.tensor];
      HONE_RETURN_IF_ERROR(NarrowDomain(group));
    }
    return std::move(groups_);
  }

 private:
  enum class State : uint8_t { kUnseen, kOpen, kDone };

  const std::string& Name(TensorId id) const { return workload_.tensors[id].name; }

  std::span<const Step> StepsOf(TensorId id) const {
    const auto found = schedule_.stages.find(id);
    return found == schedule_.stages.end() ? std::span<const Step>() : found->second;
  }

  absl::Status Place(TensorId id) {
    leaders_[id] = id;
    const Step*& place = placements_[id];
    for (const Step& step : StepsOf(id)) {
      if (!IsPlacement(step)) continue;
      if (place) return Illegal(step, "'%s' was already placed on line %d", Name(id), place->line);
      place = &step;
    }
    if (!place || place->verb == Verb::kRoot) return absl::OkStatus();
    const Tensor& tensor = workload_.tensors[id];
    if (tensor.role == Role::kOutput && place->verb != Verb::kEpilogue) {
      return Illegal(*place, "'%s' is an output, so it must be at the root or an epilogue",
                     Name(id));
    }
    if (place->verb == Verb::kAt) return absl::OkStatus();
    if (tensor.stage->reduction) {
      return Illegal(*place, "'%s' is a reduction and needs loops of its own; try 'at'", Name(id));
    }
    for (const Step& step : StepsOf(id)) {
      if (&step == place) continue;
      return Illegal(step, "'%s' has no loops of its own, because of line %d", Name(id),
                     place->line);
    }
    inlined_[id] = place->verb == Verb::kInline;
    if (inlined_[id]) return absl::OkStatus();
    if (place->stage >= id || !workload_.tensors[place->stage].stage || inlined_[place->stage]) {
      return Illegal(*place, "'%s' can only be an epilogue of an earlier stage that is not inlined",
                     Name(id));
    }
    leaders_[id] = leaders_[place->stage];
    epilogues_[leaders_[id]].push_back(id);
    return absl::OkStatus();
  }

  // Restricts a group to the elements that its epilogues read. The loops then skip the others, so
  // every member that is stored must do without them.
  absl::Status NarrowDomain(Group& group) const {
    const Member& narrowest = *std::ranges::max_element(
        group.members, {}, [](const Member& m) { return m.stored ? m.domain.size() : 0; });
    for (const Member& member : group.members) {
      if (!member.stored || member.domain == narrowest.domain) continue;
      return Illegal(*placements_[narrowest.tensor],
                     "'%s' cannot be an epilogue: it skips elements of '%s' that '%s' needs",
                     Name(narrowest.tensor), Name(group.leader()), Name(member.tensor));
    }
    group.domain = narrowest.domain;
    return absl::OkStatus();
  }

  // Marks `id` as stored and forms its group, after forming the groups that it reads.
  absl::Status Need(TensorId id) {
    if (!workload_.tensors[id].stage) return absl::OkStatus();
    stored_[id] = true;
    const TensorId leader = leaders_[id];
    if (states_[leader] == State::kDone) return absl::OkStatus();
    if (states_[leader] == State::kOpen) return CycleError(id);
    states_[leader] = State::kOpen;
    open_.push_back(leader);
    HONE_ASSIGN_OR_RETURN(Group group, FormGroup(leader));
    std::vector<Value> values;
    if (group.term) values.push_back(group.term);
    for (const Member& member : group.members) values.push_back(member.value);
    std::vector<TensorId> sources;
    Visit(values, [&](const ValueNode& node) {
      if (node.kind == Kind::kRead) sources.push_back(node.id);
    });
    for (const TensorId source : sources) HONE_RETURN_IF_ERROR(Need(source));
    open_.pop_back();
    states_[leader] = State::kDone;
    groups_.push_back(std::move(group));
    return absl::OkStatus();
  }

  // Returns the error for groups that read each other in a cycle. Stages only read earlier stages,
  // so some group on the cycle has an epilogue, and the error blames that.
  absl::Status CycleError(TensorId id) {
    const auto culprit = std::find_if(std::ranges::find(open_, leaders_[id]), open_.end(),
                                      [&](TensorId open) { return epilogues_.contains(open); });
    const TensorId epilogue = epilogues_[*culprit].back();
    return Illegal(*placements_[epilogue],
                   "'%s' cannot be an epilogue: the loops of '%s' would need other elements of "
                   "'%s' than the one they are computing",
                   Name(epilogue), Name(*culprit), Name(id));
  }

  absl::StatusOr<Group> FormGroup(TensorId leader) {
    const Tensor& tensor = workload_.tensors[leader];
    const Stage& stage = *tensor.stage;
    Group group{.steps = StepsOf(leader)};
    const Step* place = placements_[leader];
    if (place && place->verb == Verb::kAt) group.at = place;

    group.axes = stage.axes;
    std::vector<Condition> has_terms;
    for (Axis& axis : std::span(group.axes).subspan(tensor.rank())) {
      if (Facts().RangeOf(axis.Length()).low > 0) continue;
      has_terms.push_back(Condition::Below(0, axis.Length()));
      axis.length = Max(axis.Length(), 1);
    }
    const Facts facts = AxisFacts(group.axes);
    const std::vector<Value> axes = AxisValues(facts, static_cast<int>(stage.axes.size()));
    Inliner inliner(workload_, inlined_, facts);
    HONE_ASSIGN_OR_RETURN(const auto marks, MarkReads(leader, group));
    Value value = inliner.Body(leader, axes, marks);
    if (stage.reduction) {
      group.term = value;
      group.support = SupportOf(workload_, group.term, *stage.reduction, facts);
      group.support.insert(group.support.begin(), has_terms.begin(), has_terms.end());
      value = MakeAccumulator(value->type);
    }
    std::vector<Index> identity;
    for (int axis = 0; axis < tensor.rank(); ++axis) identity.push_back(axes[axis]->index);
    group.members.push_back({leader, identity, identity, MakeCast(tensor.type, value)});

    if (const auto found = epilogues_.find(leader); found != epilogues_.end()) {
      for (const TensorId epilogue : found->second) {
        const Member& last = group.members.back();
        inliner.Provide(last.tensor, AsValues(last.position), last.value);
        HONE_ASSIGN_OR_RETURN(Member member, MapEpilogue(epilogue, group, facts));
        member.value = MakeCast(workload_.tensors[epilogue].type,
                                inliner.Body(epilogue, AsValues(member.position)));
        group.members.push_back(std::move(member));
      }
    }
    if (inliner.overflowed()) {
      const auto first =
          static_cast<TensorId>(std::ranges::find(inlined_, true) - inlined_.begin());
      const TensorId blamed = group.members.size() > 1 ? group.members.back().tensor : first;
      return Illegal(*placements_[blamed],
                     "too much is inlined into '%s'; compute some of it apart", tensor.name);
    }
    return group;
  }

  static std::vector<Value> AsValues(std::span<const Index> position) {
    std::vector<Value> values;
    for (const Index& index : position) values.push_back(MakeIndex(index));
    return values;
  }

  absl::StatusOr<Member> MapEpilogue(TensorId id, const Group& group, const Facts& group_facts) {
    const Step& step = *placements_[id];
    const Tensor& tensor = workload_.tensors[id];
    const Member& source = *std::ranges::find(group.members, step.stage, &Member::tensor);
    const Facts facts = AxisFacts(tensor.stage->axes);
    const Value body =
        Inliner(workload_, inlined_, facts).Body(id, AxisValues(facts, tensor.rank()));
    const ValueNode* read = nullptr;
    Visit({&body, 1}, [&](const ValueNode& node) {
      if (node.kind == Kind::kRead && node.id == step.stage) read = &node;
    });
    const std::optional<Inverse> inverse =
        read ? Invert(*read, workload_.tensors[step.stage], tensor) : std::nullopt;
    if (!inverse) {
      return Illegal(step, "'%s' must read each element of '%s' exactly once to be its epilogue",
                     tensor.name, Name(step.stage));
    }
    std::vector<Index> forward;
    for (const Value& index : read->operands) forward.push_back(index->index);
    Member member{.tensor = id,
                  .position = SubstituteAll(inverse->position, source.position, group_facts),
                  .axes = SubstituteAll(source.axes, forward, facts),
                  .domain = source.domain};
    for (const Condition& condition : inverse->domain) {
      member.domain.push_back({SubstituteAll({condition.slack}, source.position, group_facts)[0]});
    }
    return member;
  }

  absl::StatusOr<std::map<const ExprNode*, Inliner::Marking>> MarkReads(TensorId leader,
                                                                        Group& group) const {
    std::map<const ExprNode*, Inliner::Marking> markings;
    for (const Step& step : group.steps) {
      if (step.verb != Verb::kPack && step.verb != Verb::kPrefetch) continue;
      const Tensor& source = workload_.tensors[step.read.tensor];
      const auto reads = DistinctReads(*workload_.tensors[leader].stage, step.read.tensor);
      if (step.read.occurrence >= std::ssize(reads)) {
        return Illegal(step, "'%s' has %d distinct reads of '%s'", Name(leader), reads.size(),
                       source.name);
      }
      const std::vector<Expr>& same = reads[step.read.occurrence];
      const auto [entry, added] = markings.try_emplace(
          same[0].get(), Inliner::Marking{static_cast<int>(group.marks.size()), source.type});
      if (added) group.marks.emplace_back();
      Mark& mark = group.marks[entry->second.id];
      const auto alike = [&](const Step* pack) {
        return pack->loops.empty() == step.loops.empty() || pack->type != step.type;
      };
      if (step.verb == Verb::kPrefetch) {
        mark.prefetches.push_back(&step);
      } else if (const auto earlier = std::ranges::find_if(mark.packs, alike);
                 earlier != mark.packs.end()) {
        return Illegal(step, "this read was already packed on line %d", (*earlier)->line);
      } else if (step.type && !Holds(*step.type, source.type)) {
        return Illegal(step, "%s cannot hold every value of '%s', which is %s",
                       std::string(TypeName(*step.type)), source.name,
                       std::string(TypeName(source.type)));
      } else {
        mark.packs.insert(step.loops.empty() ? mark.packs.begin() : mark.packs.end(), &step);
        entry->second.type = step.type.value_or(source.type);
      }
      for (const Expr& read : same) markings[read.get()] = entry->second;
    }
    return markings;
  }

  const Workload& workload_;
  const Schedule& schedule_;
  // This vector and the next four are indexed by TensorId.
  std::vector<const Step*> placements_;
  std::vector<bool> inlined_;
  std::vector<TensorId> leaders_;
  std::vector<State> states_;
  std::vector<bool> stored_;
  std::map<TensorId, std::vector<TensorId>> epilogues_;  // The key is the group's leader.
  std::vector<TensorId> open_;
  std::vector<Group> groups_;
};

}  // namespace

bool Member::MergesAxes() const {
  return std::ranges::any_of(axes, [](const Index& axis) {
    return std::ranges::any_of(axis.Vars(), [&](Var var) { return !axis.Stride(var); });
  });
}

std::vector<Value> Group::Values() const {
  std::vector<Value> values;
  if (term) values.push_back(term);
  for (const Member& member : members) {
    if (member.stored) values.push_back(member.value);
  }
  return values;
}

absl::StatusOr<std::vector<Group>> FormGroups(const Workload& workload, const Schedule& schedule) {
  return GroupFormer(workload, schedule).Form();
}

}  // namespace hone
