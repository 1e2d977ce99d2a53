#include "coordinator/space/generate.h"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <set>

#include "common/plan/make_plan.h"
#include "common/workload/dependence.h"
#include "coordinator/estimate/across_range.h"
#include "coordinator/space/cpu/sketches.h"
#include "coordinator/space/gpu/sketches.h"
#include "coordinator/space/inlining.h"

namespace hone {
namespace space {
namespace {

// Longer templates are dropped, because a record must stay within the limit on a schedule's text
// even in the user's longer names.
constexpr size_t kMaxTextBytes = 700 << 10;
constexpr size_t kTemplatesOfVariant = 3;
constexpr size_t kTemplatesOfVariants = 8;

const DeviceSpace& SpaceOf(const Target& target) {
  return target.device == Device::kCpu ? kCpuSpace : kGpuSpace;
}

// Returns the schedule with each choice of `chains` steps. In choice k, every recurrence that the
// user's template leaves alone takes its alternative number k, or its last.
std::vector<Schedule> ChainChoices(const Workload& workload, const Schedule& given,
                                   const Schedule& inlining, const Target& target) {
  const std::vector<Recurrence> recurrences = RecurrencesOf(workload);
  if (recurrences.empty()) return {inlining};
  const absl::StatusOr<std::vector<Group>> groups = FormGroups(workload, inlining);
  if (!groups.ok()) return {};
  const std::vector<bool> inlined = InlinedStages(workload, inlining);
  const std::vector<bool> constant = ConstantTensors(workload);
  std::vector<Schedule> choices = {inlining};
  for (const Recurrence& recurrence : recurrences) {
    const auto first = std::ranges::find_if(
        *groups, [&](const Group& group) { return recurrence.Contains(group.leader()); });
    const auto mentioned = given.stages.lower_bound(recurrence.first);
    if (first == groups->end() ||
        (mentioned != given.stages.end() && recurrence.Contains(mentioned->first))) {
      continue;
    }
    const std::vector<std::vector<Step>> own =
        SpaceOf(target).chains(GroupTraits::Of(workload, *first, inlined, constant), target);
    while (choices.size() < own.size()) choices.push_back(choices.back());
    for (size_t k = 0; k < choices.size(); ++k) {
      for (const Step& step : own[std::min(k, own.size() - 1)]) {
        choices[k].stages[first->leader()].push_back(step);
      }
    }
  }
  return choices;
}

// Builds the templates for one choice of inlined stages, epilogues and chains.
class Generator {
 public:
  Generator(const Workload& workload, const Target& target, const Schedule& given,
            const Schedule& inlining, std::span<const Group> groups)
      : target_(target),
        device_(SpaceOf(target)),
        given_(given),
        inlining_(inlining),
        ranks_(groups.size()) {
    const std::vector<bool> inlined = InlinedStages(workload, inlining);
    const std::vector<bool> constant = ConstantTensors(workload);
    for (const Group& group : groups) {
      groups_.push_back(GroupTraits::Of(workload, group, inlined, constant));
      free_.push_back(!given.stages.contains(group.leader()));
    }
    std::vector<int> order(groups.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](int id) {
      return free_[id] && !groups_[id].constant ? groups_[id].work : 0;
    });
    for (int rank = 0; rank < std::ssize(order); ++rank) ranks_[order[rank]] = rank;
  }

  void AddTemplates(std::vector<Template>& templates) const {
    for (const std::vector<TileFusion>& fusions : device_.tile_fusions(groups_, free_, target_)) {
      for (size_t rule = 0, count = 1; rule < count; ++rule) {
        templates.push_back(Build(fusions, rule, count));
      }
    }
    if (size_t count = 0; device_.needs_fallback) templates.push_back(Build({}, kLast, count));
  }

 private:
  static constexpr size_t kLast = -1;

  // Returns the template in which the group with the most work follows its rule number `rule`, and
  // sets `count` to how many rules that group has. The other groups follow their first rules. With
  // kLast, every group follows its last.
  Template Build(std::span<const TileFusion> fusions, size_t rule, size_t& count) const {
    TemplateBuilder builder(given_.rewrites);
    for (const auto& [id, steps] : inlining_.stages) {
      if (given_.stages.contains(id)) continue;
      for (Step step : steps) {
        const std::vector<int64_t> numbers = std::exchange(step.numbers, {});
        builder.AddStep(id, std::move(step), {numbers.begin(), numbers.end()});
      }
    }
    std::vector<FusionRole> roles(groups_.size());
    for (const TileFusion& fusion : fusions) {
      int rank = ranks_[fusion.consumer];
      for (const int producer : fusion.producers) rank = std::min(rank, ranks_[producer]);
      device_.arrange(fusion, groups_, target_, {builder, rank}, roles);
    }
    for (int id = 0; id < std::ssize(groups_); ++id) {
      if (!free_[id]) continue;
      Sketch sketch(groups_[id], roles[id], target_, {builder, ranks_[id]});
      const std::vector<SketchRule> rules = device_.rules(sketch, target_);
      if (ranks_[id] == 0) count = rules.size();
      rules[rule == kLast ? rules.size() - 1 : ranks_[id] == 0 ? rule : 0](sketch);
    }
    return std::move(builder).Build();
  }

  const Target& target_;
  const DeviceSpace& device_;
  const Schedule& given_;
  const Schedule& inlining_;
  std::vector<GroupTraits> groups_;
  std::vector<bool> free_;  // A group is free unless the user's template schedules it.
  std::vector<int> ranks_;  // Each group's place by amount of work, from 0 for the most.
};

// Returns the user's stages as they are at the template's initial values.
Schedule GivenStages(const Workload& workload, const Template* given) {
  if (!given) return {};
  Schedule schedule = given->Instantiate(given->InitialValues()).value_or(Schedule());
  for (TensorId id = 0; id < std::ssize(workload.tensors); ++id) {
    if (given->Mentions(id)) schedule.stages.try_emplace(id);
  }
  return schedule;
}

// Returns the templates of one variant, the plain one last. A `given` template has these rewrites.
std::vector<Template> TemplatesOf(const Workload& original, const Rewrites& rewrites,
                                  const Target& target, const Template* given) {
  const absl::StatusOr<Workload> variant = ApplyRewrites(original, rewrites);
  if (!variant.ok()) return {};
  const Workload& workload = *variant;
  Schedule fixed = GivenStages(workload, given);
  fixed.rewrites = rewrites;
  std::vector<Template> generated;
  for (const Schedule& inlining : InliningChoices(workload, fixed, target.device)) {
    for (const Schedule& chained : ChainChoices(workload, fixed, inlining, target)) {
      const absl::StatusOr<std::vector<Group>> groups = FormGroups(workload, chained);
      if (!groups.ok()) continue;
      Generator(workload, target, fixed, chained, *groups).AddTemplates(generated);
    }
  }
  generated.push_back(TemplateBuilder(rewrites).Build());

  TemplateBuilder roots(rewrites);
  for (TensorId id = 0; id < std::ssize(workload.tensors); ++id) {
    if (workload.tensors[id].stage) roots.AddStep(id, {.verb = Verb::kRoot});
  }
  const Template plain = std::move(roots).Build();
  const Workload canonical = WithCanonicalNames(original);
  std::vector<Template> templates;
  std::set<std::string> seen;
  for (const Template& own : generated) {
    std::string text = own.Text(canonical);
    if (text.size() > kMaxTextBytes || !seen.insert(std::move(text)).second) continue;
    templates.push_back((given ? given->CompletedBy(own) : own).CompletedBy(plain));
  }
  return templates;
}

// Returns the templates of the workload's variants that have the best estimates at their initial
// values. The rest would only thin out the search.
std::vector<Template> BestOfVariants(const Workload& workload, const Target& target) {
  using Ranked = std::pair<double, Template>;
  const auto keep_best = [](std::vector<Ranked>& ranked, size_t count) {
    std::ranges::stable_sort(ranked, {}, &Ranked::first);
    while (ranked.size() > count) ranked.pop_back();
  };
  std::vector<Ranked> all;
  for (const Rewrites& rewrites : Variants(workload, target)) {
    std::vector<Ranked> own;
    std::vector<Template> families = TemplatesOf(workload, rewrites, target, nullptr);
    if (!families.empty()) families.pop_back();
    if (families.empty()) continue;
    const RangeEstimator variant(*ApplyRewrites(workload, rewrites));
    for (Template& family : families) {
      absl::StatusOr<Schedule> schedule = family.Instantiate(family.InitialValues());
      if (!schedule.ok()) continue;
      schedule->rewrites.clear();
      const absl::StatusOr<Plan> plan = MakePlan(variant.workload(), *schedule, target);
      const std::optional<Estimate> estimate =
          plan.ok() ? variant.Of(*schedule, *plan, target) : std::nullopt;
      if (estimate) own.emplace_back(estimate->seconds, std::move(family));
    }
    keep_best(own, kTemplatesOfVariant);
    all.insert(all.end(), own.begin(), own.end());
  }
  keep_best(all, kTemplatesOfVariants);
  std::vector<Template> best;
  best.reserve(all.size());
  for (Ranked& ranked : all) best.push_back(std::move(ranked.second));
  return best;
}

}  // namespace
}  // namespace space

std::vector<Template> GenerateSpace(const Workload& workload, const Target& target,
                                    const Template* given) {
  if (given)
    return space::TemplatesOf(AboveBuckets(workload, given->Cuts()), given->rewrites(), target,
                              given);
  std::vector<Template> templates = space::BestOfVariants(workload, target);
  std::ranges::move(space::TemplatesOf(workload, {}, target, nullptr),
                    std::back_inserter(templates));
  return templates;
}

}  // namespace hone
