#include "common/plan/core/repeated_sums.h"

#include <algorithm>
#include <tuple>
#include <vector>

#include "common/plan/core/illegal.h"

namespace hone {
namespace {

bool AreOneSum(const Stage& a, const Stage& b) {
  return a.step->recurrence != b.step->recurrence && a.step->axis == b.step->axis &&
         std::ranges::equal(a.axes, b.axes, {}, &Axis::Length, &Axis::Length) &&
         StructureOf(*a.body) == StructureOf(*b.body);
}

// Returns the steps that shape a group's own loops, in the order of their verbs.
std::vector<Step> LoopSteps(const Group& group) {
  std::vector<Step> steps;
  for (const Step& step : group.steps) {
    if (step.verb <= Verb::kAt || step.verb == Verb::kPack || step.verb == Verb::kPrefetch ||
        step.verb == Verb::kChains) {
      continue;
    }
    for (LoopRef& loop : steps.emplace_back(step).loops) loop.stage = 0;
  }
  std::ranges::stable_sort(steps, {}, &Step::verb);
  return steps;
}

}  // namespace

absl::Status CheckRepeatedSums(const Workload& workload, std::span<const Group> groups) {
  const auto content = [](const Step& step) {
    return std::tie(step.verb, step.loops, step.numbers, step.name);
  };
  std::vector<const Group*> sums;
  for (const Group& group : groups) {
    const Tensor& tensor = workload.tensors[group.leader()];
    if (!group.recurrence || tensor.stage->reduction != Op::kAdd || !IsFloat(tensor.type)) continue;
    const auto first = std::ranges::find_if(sums, [&](const Group* earlier) {
      return AreOneSum(*workload.tensors[earlier->leader()].stage, *tensor.stage);
    });
    if (first == sums.end()) {
      sums.push_back(&group);
      continue;
    }
    const std::vector<Step> ours = LoopSteps(group);
    const std::vector<Step> theirs = LoopSteps(**first);
    const auto [own, other] = std::ranges::mismatch(ours, theirs, {}, content, content);
    if (own == ours.end() && other == theirs.end()) continue;
    return Illegal(
        own != ours.end() ? *own : *other,
        "'%s' repeats the sum '%s' and must give the same values, so give both the same loops",
        tensor.name, workload.tensors[(*first)->leader()].name);
  }
  return absl::OkStatus();
}

}  // namespace hone
