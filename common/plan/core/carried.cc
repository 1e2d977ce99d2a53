#include "common/plan/core/carried.h"

#include <algorithm>
#include <optional>

namespace hone {
namespace {

using Kind = ValueNode::Kind;

bool Contains(const Value& value, const ValueNode* wanted) {
  bool found = false;
  Visit({&value, 1}, [&](const ValueNode& node) { found |= &node == wanted; });
  return found;
}

// A member whose value is `next if live else previous`, where `live` tests only indices, and
// `previous` is its own element of the step before, or `start` in the first step.
struct GuardedUpdate {
  std::vector<Condition> live;
  Value start;
};

class Carrier {
 public:
  Carrier(const Workload& workload, Var step, const std::map<TensorId, std::vector<Use>>& uses,
          const Plan& plan)
      : workload_(workload), step_(step), uses_(uses), plan_(plan) {}

  // Returns whether nothing needs a member's old element once the new one is stored. That is so if
  // the old one is read only by earlier groups, and by stores of its own group at that very place.
  bool UpdatesInPlace(const Member& member, const Placement& placement) const {
    const auto kept = placement.kept_steps.find(member.tensor);
    if (kept == placement.kept_steps.end() || kept->second != 2) return false;
    const Group& group = *placement.group;
    return std::ranges::all_of(UsesOf(member), [&](const Use& use) {
      const std::optional<int64_t> age = AgeOf(use, workload_, step_).AsConstant();
      if (age == 0) return true;
      if (age != 1 || use.reader->step != step_) return false;
      if (use.reader != &placement) return use.reader < &placement;
      const auto has_read = [&](const Value& value) { return value && Contains(value, use.read); };
      const auto may_be_stored_later = [&](const Member& other) {
        return &other != &member && IsFedBack(other) && has_read(other.value);
      };
      return IsOwnPrevious(*use.read, member) && !has_read(group.term) && !group.bounded &&
             std::ranges::none_of(group.members, may_be_stored_later);
    });
  }

  // Returns whether a member is read anywhere but in the step that computes it.
  bool OutlivesItsStep(const Member& member) const {
    return IsFedBack(member) || std::ranges::any_of(UsesOf(member), [&](const Use& use) {
             return std::ranges::count(use.reader->loops, step_) == 0;
           });
  }

  bool IsFedBack(const Member& member) const {
    return std::ranges::any_of(UsesOf(member),
                               [&](const Use& use) { return AgeOf(use, workload_, step_) != 0; });
  }

  std::optional<GuardedUpdate> AsGuardedUpdate(const Member& member) const {
    const ValueNode& value = *member.value;
    if (!value.Is(Op::kSelect) || !value.operands[2]->Is(Op::kSelect)) return std::nullopt;
    const std::vector<Value>& previous = value.operands[2]->operands;
    const Index& step = member.position[workload_.tensors[member.tensor].stage->step->axis];
    if (value.operands[0]->kind != Kind::kTest || previous[0]->kind != Kind::kTest ||
        previous[0]->conditions != std::vector{Condition::Below(0, step)} ||
        !IsOwnPrevious(*previous[1], member) || previous[2]->kind != Kind::kConstant) {
      return std::nullopt;
    }
    return GuardedUpdate{value.operands[0]->conditions, previous[2]};
  }

  // Returns what the loops around a group must meet for some element of its region to meet each
  // of the conditions, which are on the leader's axes.
  std::vector<Condition> SomewhereInRegion(std::span<const Condition> conditions,
                                           const Placement& placement) const {
    Facts facts = plan_.FactsOf(std::span(placement.loops).first(placement.depth));
    std::vector<Var> offsets;
    for (const Interval& interval : placement.region) {
      offsets.push_back(static_cast<Var>(plan_.loops.size() + offsets.size()));
      facts.SetRange(offsets.back(), {0, interval.extent - 1});
    }
    std::vector<Condition> result;
    for (const Condition& condition : conditions) {
      const Index slack = condition.slack.Substitute(
          [&](Var axis) { return placement.region[axis].origin + Index::Of(offsets[axis]); });
      const std::optional<Condition> relaxed = facts.Relaxed({facts.Simplify(slack)}, offsets);
      if (relaxed && facts.Decide(*relaxed) != true) result.push_back(*relaxed);
    }
    return result;
  }

 private:
  std::span<const Use> UsesOf(const Member& member) const {
    const auto found = uses_.find(member.tensor);
    return found == uses_.end() ? std::span<const Use>() : found->second;
  }

  bool IsOwnPrevious(const ValueNode& read, const Member& member) const {
    if (read.kind != Kind::kRead || read.id != member.tensor) return false;
    std::vector<Index> position = member.position;
    Index& step = position[workload_.tensors[member.tensor].stage->step->axis];
    step = step - 1;
    return std::ranges::equal(read.operands, position, [](const Value& index, const Index& own) {
      return index->kind == Kind::kIndex && index->index == own;
    });
  }

  const Workload& workload_;
  Var step_;
  const std::map<TensorId, std::vector<Use>>& uses_;
  const Plan& plan_;
};

// Returns how many steps an iteration of the loops around takes on average, from a sample of them.
double UsualSteps(const Placement& recurrence, std::span<const Condition> live, const Plan& plan) {
  constexpr int kSamples = 16;
  constexpr int64_t kMostProbes = 64;
  const Var step = recurrence.loops.back();
  const int64_t steps = plan.loops[step].extent;
  const int64_t probes = std::min(steps, kMostProbes);
  double taken = 0;
  for (int sample = 0; sample < kSamples; ++sample) {
    for (int64_t probe = 0; probe < probes; ++probe) {
      const auto value = [&](Var var) {
        return var == step ? (2 * probe + 1) * steps / (2 * probes)
                           : (2 * sample + 1) * plan.loops[var].extent / (int64_t{2} * kSamples);
      };
      taken += std::ranges::all_of(
          live, [&](const Condition& condition) { return condition.slack.Evaluate(value) >= 0; });
    }
  }
  return std::max(1.0, taken * static_cast<double>(steps) / static_cast<double>(kSamples * probes));
}

}  // namespace

void CarryMembers(const Workload& workload, std::span<Placement> members, Placement& recurrence,
                  const std::map<TensorId, std::vector<Use>>& uses, Plan& plan) {
  const Var step = recurrence.loops.back();
  const Carrier carrier(workload, step, uses, plan);
  // A step can be skipped if it leaves as they are all the members that outlive it.
  std::optional<std::vector<Condition>> live;
  bool all_carried = true;
  for (Placement& placement : members) {
    for (const Member& member : placement.group->members) {
      if (!placement.step || !carrier.OutlivesItsStep(member)) continue;
      std::vector<Condition> own;
      if (carrier.UpdatesInPlace(member, placement)) {
        const std::optional<GuardedUpdate> update = carrier.AsGuardedUpdate(member);
        placement.carried[member.tensor] =
            update ? update->start : MakeConstant(member.value->type, 0);
        placement.kept_steps[member.tensor] = 1;
        if (update) own = carrier.SomewhereInRegion(update->live, placement);
      } else {
        all_carried &= !carrier.IsFedBack(member);
      }
      if (!live) live = own;
      std::erase_if(*live, [&](const Condition& c) { return std::ranges::count(own, c) == 0; });
    }
  }
  // A carried member has its start in its buffer, so the first step is then like any other.
  if (all_carried) plan.loops[step].peeled = false;
  if (!live || live->empty()) return;
  recurrence.domain.insert(recurrence.domain.end(), live->begin(), live->end());
  plan.loops[step].usual_trips = UsualSteps(recurrence, *live, plan);
}

}  // namespace hone
