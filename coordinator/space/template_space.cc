#include "coordinator/space/template_space.h"

#include <algorithm>
#include <functional>
#include <set>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "common/base/interruption.h"
#include "common/base/status.h"
#include "common/plan/make_plan.h"
#include "coordinator/estimate/across_range.h"
#include "coordinator/space/generate.h"
#include "coordinator/space/knob_space.h"

namespace hone {
namespace {

constexpr size_t kMaxRecent = 20000;
constexpr int kStagesAtFullBudget = 8;
// A variant has more and larger stages, so its plan counts as this many.
constexpr int kCostOfRewrittenPlan = 2;
// A workload with sizes is also planned at a few points.
constexpr int kCostOfSizes = 2;

class TemplateSpace final : public Space {
 public:
  TemplateSpace(const Workload& workload, Target target, std::vector<Template> families)
      : workload_(workload),
        canonical_(WithCanonicalNames(workload)),
        rest_(AboveBuckets(canonical_, families[0].Cuts())),
        target_(std::move(target)),
        families_(std::move(families)) {}

  int family_count() const override { return static_cast<int>(families_.size()); }
  std::span<const Knob> knobs(int family) const override { return families_[family].knobs(); }
  bool MeetsConstraints(const Point& point) const override { return ScheduleAt(point).ok(); }
  int64_t evaluations() const override { return plans_made_; }

  int Budget(int plans) const override {
    const auto stages = static_cast<int>(std::ranges::count_if(
        workload_.tensors, [](const Tensor& tensor) { return tensor.stage.has_value(); }));
    return std::max(1, plans * kStagesAtFullBudget / std::max(stages, kStagesAtFullBudget));
  }

  CandidatePtr Evaluate(const Point& point) override {
    if (!CheckInterruption().ok()) return nullptr;
    const absl::StatusOr<Schedule> schedule = ScheduleAt(point);
    if (!schedule.ok()) return nullptr;
    if (recent_.size() >= kMaxRecent) recent_.clear();
    const auto [entry, added] = recent_.try_emplace(KeyOf(*schedule));
    if (added) entry->second = MakeCandidate(*schedule, point);
    return entry->second;
  }

  absl::Status WhyIllegal(const Point& point) const override {
    HONE_ASSIGN_OR_RETURN(const Schedule schedule, ScheduleAt(point));
    return MakePlan(workload_, schedule, target_).status();
  }

  std::string Text(const PlannedCandidate& candidate) const override {
    const Point& point = PointOf(candidate);
    return families_[point.family].Fixed(ValuesAt(point)).Text(canonical_);
  }

  CandidatePtr Recognise(const std::string& text) override {
    const absl::StatusOr<Template> fixed = Template::Parse(text, canonical_, target_);
    if (!fixed.ok()) return nullptr;
    const absl::StatusOr<Schedule> schedule = fixed->Instantiate(fixed->InitialValues());
    if (!schedule.ok()) return nullptr;
    const uint64_t key = KeyOf(*schedule);
    for (int family = 0; family < std::ssize(families_); ++family) {
      if (families_[family].rewrites() != fixed->rewrites()) continue;
      const Point point = NearestPoint(*fixed, family).first;
      if (const auto own = ScheduleAt(point); own.ok() && KeyOf(*own) == key)
        return Evaluate(point);
    }
    return MakeCandidate(*schedule, std::nullopt);
  }

  CandidatePtr Nearest(const std::string& text) override {
    // Another workload's buckets may not fit this one's range, and they have no knobs to learn
    // from.
    const std::string main = text.substr(0, text.find("\nbucket "));
    const absl::StatusOr<Template> fixed = Template::Parse(main, canonical_, target_);
    if (!fixed.ok()) return nullptr;
    const absl::StatusOr<Schedule> schedule = fixed->Instantiate(fixed->InitialValues());
    if (!schedule.ok()) return nullptr;
    const uint64_t structure = KeyWithoutSplitSizes(*schedule);
    CandidatePtr nearest;
    double best_fit = 0.5;
    for (int family = 0; family < std::ssize(families_); ++family) {
      if (families_[family].rewrites() != fixed->rewrites()) continue;
      auto [point, fit] = NearestPoint(*fixed, family);
      const absl::StatusOr<Schedule> own = ScheduleAt(point);
      if (own.ok() && KeyWithoutSplitSizes(*own) == structure) fit += 1;
      if (fit <= best_fit) continue;
      if (CandidatePtr candidate = Evaluate(point)) {
        nearest = std::move(candidate);
        best_fit = fit;
      }
    }
    return nearest;
  }

 private:
  absl::StatusOr<Schedule> ScheduleAt(const Point& point) const {
    return families_[point.family].Instantiate(ValuesAt(point));
  }

  // A variant of the workload, in canonical names. It is kept because rewriting is slow.
  struct Variant {
    Rewrites rewrites;
    RangeEstimator estimator;

    const Workload& workload() const { return estimator.workload(); }
  };

  // Takes the rewrites off a schedule, and returns the variant to which the rest of it applies.
  size_t TakeVariant(Schedule& schedule) {
    Rewrites rewrites = std::exchange(schedule.rewrites, {});
    const size_t id =
        std::ranges::find(variants_, rewrites, &Variant::rewrites) - variants_.begin();
    if (id < variants_.size()) return id;
    Workload variant = *ApplyRewrites(rest_, rewrites);
    variants_.push_back({std::move(rewrites), RangeEstimator(std::move(variant))});
    return id;
  }

  uint64_t KeyOf(Schedule schedule) {
    const size_t variant = TakeVariant(schedule);
    return std::hash<std::string>()(ScheduleText(schedule, variants_[variant].workload())) +
           variant;
  }

  uint64_t KeyWithoutSplitSizes(Schedule schedule) {
    schedule.buckets.clear();
    for (auto& [stage, steps] : schedule.stages) {
      for (Step& step : steps) {
        if (step.verb == Verb::kSplit) std::ranges::fill(step.numbers, 1);
      }
    }
    return KeyOf(std::move(schedule));
  }

  // Most candidates have the same buckets, so the answer is kept.
  bool AreLegal(std::vector<Bucket> buckets) {
    if (buckets.empty()) return true;
    const Schedule alone{.buckets = std::move(buckets)};
    const auto [entry, added] = legal_buckets_.try_emplace(KeyOf(alone));
    if (added) entry->second = MakePlan(canonical_, alone, target_).ok();
    return entry->second;
  }

  CandidatePtr MakeCandidate(const Schedule& schedule, std::optional<Point> point) {
    plans_made_ += (schedule.rewrites.empty() ? 1 : kCostOfRewrittenPlan) *
                   (workload_.sizes.empty() ? 1 : kCostOfSizes);
    Schedule steps = schedule;
    const size_t variant = TakeVariant(steps);
    if (!AreLegal(std::exchange(steps.buckets, {}))) return nullptr;
    const absl::StatusOr<Plan> plan = MakePlan(variants_[variant].workload(), steps, target_);
    if (!plan.ok()) return nullptr;
    std::optional<Estimate> estimate = variants_[variant].estimator.Of(steps, *plan, target_);
    if (!estimate) return nullptr;
    constexpr uint64_t kMixer = 0x9e3779b97f4a7c15;
    uint64_t likeness = KeyWithoutSplitSizes(schedule);
    for (const Loop& loop : plan->loops) likeness = (likeness + loop.extent) * kMixer;
    return std::make_shared<const PlannedCandidate>(
        PlannedCandidate{KeyOf(schedule), likeness, std::move(point), *std::move(estimate)});
  }

  // Returns the point of `family` whose knobs are nearest to those of `fixed`, and the share of
  // knobs that the two have in common.
  std::pair<Point, double> NearestPoint(const Template& fixed, int family) const {
    const std::span<const Knob> own = families_[family].knobs();
    const std::span<const Knob> theirs = fixed.knobs();
    absl::flat_hash_map<std::string, int64_t> values;
    for (const Knob& knob : theirs) values[knob.name] = knob.initial;
    Point point = InitialPoint(family);
    int shared = 0;
    for (size_t i = 0; i < own.size(); ++i) {
      if (const auto found = values.find(own[i].name); found != values.end()) {
        point.choices[i] = NearestChoice(own[i], found->second);
        ++shared;
      } else if (own.size() == theirs.size()) {
        // Knobs may be named after stages, which a workload with the same key may name otherwise.
        point.choices[i] = NearestChoice(own[i], theirs[i].initial);
      }
    }
    return {std::move(point),
            shared / std::max(1.0, static_cast<double>(std::max(own.size(), theirs.size())))};
  }

  Workload workload_;
  Workload canonical_;
  Workload rest_;  // Candidates are estimated over this, the part of the range above any buckets.
  Target target_;
  std::vector<Template> families_;
  std::vector<Variant> variants_;
  // This caches Evaluate's answers by the schedule's key, with null for an illegal one.
  absl::flat_hash_map<uint64_t, CandidatePtr> recent_;
  absl::flat_hash_map<uint64_t, bool> legal_buckets_;

  int64_t plans_made_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Space>> MakeTemplateSpace(
    const Workload& workload, const Target& target,
    const std::optional<std::string>& user_template) {
  std::optional<Template> given;
  if (user_template || workload.user_kernel) {
    HONE_ASSIGN_OR_RETURN(given, Template::Parse(user_template.value_or(""), workload, target));
  }
  if (given && workload.user_kernel) {
    return MakeKnobSpace({given->knobs().begin(), given->knobs().end()},
                         [own = *given](auto values) { return own.Instantiate(values).status(); });
  }
  std::vector<Template> families = GenerateSpace(workload, target, given ? &*given : nullptr);
  std::set<std::string> texts;
  std::erase_if(families, [&](const Template& family) {
    return !texts.insert(family.Text(workload)).second;
  });
  return std::make_unique<TemplateSpace>(workload, target, std::move(families));
}

}  // namespace hone
