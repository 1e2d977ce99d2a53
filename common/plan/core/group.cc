#include "common/plan/core/group.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "common/base/status.h"
#include "common/plan/core/chains.h"
#include "common/plan/core/illegal.h"
#include "common/plan/core/inverse.h"
#include "common/plan/core/sparse_group.h"
#include "common/value/inliner.h"
#include "common/value/support.h"
#include "common/workload/dependence.h"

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
        stored_(workload.tensors.size()),
        needed_(NeededTensors(workload)),
        fed_back_(FedBackTensors(workload)) {}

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
      // A recurrence computes even a member whose reads have all been folded away.
      group.members[0].stored |= std::ranges::none_of(group.members, &Member::stored);
      HONE_RETURN_IF_ERROR(NarrowDomain(group));
      SkipUnusedResults(group);
    }
    HONE_RETURN_IF_ERROR(CutChains(workload_, groups_));
    HONE_RETURN_IF_ERROR(ShareHosts(groups_));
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
    if (tensor.stage->sorts()) {
      return Illegal(*place, "'%s' is a sort, so it must be at the root", Name(id));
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
    if (inlined_[id] && fed_back_[id]) {
      return Illegal(*place, "'%s' is read by later steps of its recurrence, so it must be stored",
                     Name(id));
    }
    if (inlined_[id]) return absl::OkStatus();
    if (place->stage >= id || !workload_.tensors[place->stage].stage || inlined_[place->stage]) {
      return Illegal(*place, "'%s' can only be an epilogue of an earlier stage that is not inlined",
                     Name(id));
    }
    leaders_[id] = leaders_[place->stage];
    if (workload_.tensors[leaders_[id]].stage->sorts()) {
      return Illegal(*place, "'%s' is a sort, which takes no epilogue", Name(place->stage));
    }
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

  static void SkipUnusedResults(Group& group) {
    if (!group.term || group.scatter) return;
    std::vector<Value> stored;
    for (const Member& member : group.members) {
      if (member.stored) stored.push_back(member.value);
    }
    std::ranges::move(WhereAccumulatorIsUsed(stored), std::back_inserter(group.support));
  }

  // Marks `id` as stored and forms its group, after forming the groups that it reads. If that is
  // in a recurrence, it forms all the recurrence's groups.
  absl::Status Need(TensorId id) {
    if (!workload_.tensors[id].stage) return absl::OkStatus();
    stored_[id] = true;
    const std::optional<Recurrence> recurrence = RecurrenceOf(workload_, leaders_[id]);
    if (!recurrence) return AddGroup(id, groups_);
    State& state = recurrences_[recurrence->first];
    if (state != State::kUnseen) return state == State::kOpen ? CycleError(id) : absl::OkStatus();
    state = State::kOpen;
    std::vector<Group> in_step;
    for (TensorId member = recurrence->first; member < recurrence->end; ++member) {
      if (needed_[member] && !inlined_[member]) HONE_RETURN_IF_ERROR(AddGroup(member, in_step));
    }
    state = State::kDone;
    std::ranges::move(in_step, std::back_inserter(groups_));
    return absl::OkStatus();
  }

  absl::Status AddGroup(TensorId id, std::vector<Group>& groups) {
    const TensorId leader = leaders_[id];
    if (states_[leader] == State::kDone) return absl::OkStatus();
    if (states_[leader] == State::kOpen) return CycleError(id);
    states_[leader] = State::kOpen;
    open_.push_back(leader);
    HONE_ASSIGN_OR_RETURN(Group group, FormGroup(leader));
    // Each read is paired with the first stage of the group that makes it.
    std::vector<std::pair<const ValueNode*, TensorId>> reads;
    absl::flat_hash_set<const ValueNode*> seen;
    for (const Member& member : group.members) {
      std::vector<Value> values = {member.value};
      if (member.tensor == leader && group.term) {
        values = group.SparseValues();
        values.insert(values.begin(), group.term);
        if (group.bounded) values.push_back(group.bounded->term);
      }
      Visit(values, [&](const ValueNode& node) {
        if (node.kind != Kind::kRead || !seen.insert(&node).second) return;
        reads.emplace_back(&node, member.tensor);
      });
    }
    for (const auto& [read, reader] : reads) {
      if (!group.recurrence || !group.recurrence->Contains(leaders_[read->id])) {
        HONE_RETURN_IF_ERROR(Need(read->id));
        continue;
      }
      stored_[read->id] = true;
      if (!IsOfEarlierStep(*read, reader, group)) HONE_RETURN_IF_ERROR(AddGroup(read->id, groups));
    }
    open_.pop_back();
    states_[leader] = State::kDone;
    groups.push_back(std::move(group));
    return absl::OkStatus();
  }

  bool IsOfEarlierStep(const ValueNode& read, TensorId reader, const Group& group) const {
    if (!group.recurrence->Contains(read.id)) return false;
    const Value& step = read.operands[workload_.tensors[read.id].stage->step->axis];
    const Index own = Index::Of(workload_.tensors[group.leader()].stage->step->axis);
    return read.id >= reader ||
           (step->kind == Kind::kIndex && (own - step->index).AsConstant().value_or(0) > 0);
  }

  // Returns the error for groups that read each other in a cycle. Within a step, stages only read
  // earlier stages, so some group on the cycle has an epilogue, and the error blames that.
  absl::Status CycleError(TensorId id) {
    const auto start = std::ranges::find(open_, leaders_[id]);
    const auto culprit = std::find_if(start == open_.end() ? open_.begin() : start, open_.end(),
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
    group.axes = stage.axes;
    group.recurrence = RecurrenceOf(workload_, leader);
    if (place && place->verb == Verb::kAt) {
      const bool outside = group.recurrence && !group.recurrence->Contains(place->loops[0].stage);
      (outside ? group.host : group.at) = place;
    }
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
      group.support = has_terms;
      value = MakeAccumulator(ComputeType(tensor.type));
    }
    HONE_RETURN_IF_ERROR(AddSparseForms(
        workload_, leader, [&](const Expr& part) { return inliner.Part(part, axes); },
        [&](const Expr& term) { return inliner.Part(term, axes, marks); }, group));
    const auto add_support = [&](const Value& term, std::vector<Condition>& support) {
      std::ranges::move(SupportOf(workload_, term, *stage.reduction, facts),
                        std::back_inserter(support));
    };
    if (group.term && !group.scatter && !stage.sorts()) add_support(group.term, group.support);
    if (group.bounded) add_support(group.bounded->term, group.bounded->support);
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
    if (!KeepsToSteps(member, body, *read, group, group_facts)) {
      return Illegal(step, "'%s' cannot be computed in the same steps of a recurrence as '%s'",
                     tensor.name, Name(step.stage));
    }
    return member;
  }

  // A member of a recurrence must be computed in its own step. Any other epilogue of a member may
  // use nothing of the recurrence but the one element that it is applied to.
  bool KeepsToSteps(const Member& epilogue, const Value& body, const ValueNode& applied_to,
                    const Group& group, const Facts& facts) const {
    if (const std::optional<StepAxis>& own = workload_.tensors[epilogue.tensor].stage->step) {
      if (!group.recurrence || !group.recurrence->Contains(epilogue.tensor)) return false;
      const int axis = workload_.tensors[group.leader()].stage->step->axis;
      return epilogue.position[own->axis] == facts.Simplify(Index::Of(axis));
    }
    bool apart = true;
    Visit({&body, 1}, [&](const ValueNode& node) {
      apart &= !group.recurrence || node.kind != Kind::kRead || &node == &applied_to ||
               !group.recurrence->Contains(leaders_[node.id]);
    });
    return apart;
  }

  // Returns the stage whose reads of `tensor` a step of `leader` means. If the leader has none,
  // that may be an inlined constant that only the leader's term reads, as decoded weights are.
  const Stage& ReaderOf(TensorId tensor, TensorId leader) const {
    const Stage& own = *workload_.tensors[leader].stage;
    const std::vector<TensorId> sources = SourcesOf(own);
    if (std::ranges::count(sources, tensor) > 0) return own;
    for (const TensorId source : sources) {
      const auto reads_it = [&](const Tensor& other) {
        return other.stage && std::ranges::count(SourcesOf(*other.stage), source) > 0;
      };
      if (inlined_[source] && ConstantTensors(workload_)[source] &&
          std::ranges::count(SourcesOf(*workload_.tensors[source].stage), tensor) > 0 &&
          std::ranges::count_if(workload_.tensors, reads_it) == 1) {
        return *workload_.tensors[source].stage;
      }
    }
    return own;
  }

  absl::StatusOr<std::map<const ExprNode*, Inliner::Marking>> MarkReads(TensorId leader,
                                                                        Group& group) const {
    std::map<const ExprNode*, Inliner::Marking> markings;
    for (const Step& step : group.steps) {
      if (step.verb != Verb::kPack && step.verb != Verb::kPrefetch) continue;
      const Tensor& source = workload_.tensors[step.read.tensor];
      const auto reads = DistinctReads(ReaderOf(step.read.tensor, leader), step.read.tensor);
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
  // This vector and the next six are indexed by TensorId.
  std::vector<const Step*> placements_;
  std::vector<bool> inlined_;
  std::vector<TensorId> leaders_;
  std::vector<State> states_;
  std::vector<bool> stored_;
  const std::vector<bool> needed_;
  const std::vector<bool> fed_back_;
  std::map<TensorId, State> recurrences_;                // The key is the first member.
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
  std::ranges::move(SparseValues(), std::back_inserter(values));
  return values;
}

std::vector<Value> Group::SparseValues() const {
  std::vector<Value> values;
  if (bounded) values = {bounded->begin, bounded->end};
  std::erase(values, nullptr);
  if (!scatter) return values;
  for (const auto& [axis, position] : scatter->positions) values.push_back(position);
  return values;
}

absl::StatusOr<std::vector<Group>> FormGroups(const Workload& workload, const Schedule& schedule) {
  return GroupFormer(workload, schedule).Form();
}

}  // namespace hone
