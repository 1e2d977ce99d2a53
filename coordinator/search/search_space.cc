#include "coordinator/search/search_space.h"

#include <algorithm>
#include <functional>
#include <set>
#include <utility>

#include "common/base/check.h"
#include "common/base/interruption.h"
#include "common/base/status.h"
#include "common/plan/make_plan.h"
#include "coordinator/space/space.h"

namespace hone {
namespace {

constexpr size_t kMaxRecent = 20000;
constexpr int kStagesAtFullBudget = 8;
// Knobs that constrain each other are declared near each other, and a move is mended nearby.
constexpr int kMendingKnobs = 6;
constexpr int kMendingSteps = 12;

int NearestChoice(const Knob& knob, int64_t value) {
  const auto distance = [value](int64_t other) {
    return std::abs(static_cast<double>(other) - static_cast<double>(value));
  };
  const auto exact = std::ranges::lower_bound(knob.values, value);
  const bool found = exact != knob.values.end() && *exact == value;
  return static_cast<int>((found ? exact : std::ranges::min_element(knob.values, {}, distance)) -
                          knob.values.begin());
}

}  // namespace

const Point& PointOf(const PlannedCandidate& candidate) {
  HONE_CHECK(candidate.point.has_value());
  return *candidate.point;
}

absl::StatusOr<SearchSpace> SearchSpace::Create(const Workload& workload, const Target& target,
                                                const std::optional<std::string>& user_template) {
  std::optional<Template> given;
  if (user_template) {
    HONE_ASSIGN_OR_RETURN(given, Template::Parse(*user_template, workload, target));
  }
  std::vector<Template> families = GenerateSpace(workload, target, given ? &*given : nullptr);
  std::set<std::string> texts;
  std::erase_if(families, [&](const Template& family) {
    return !texts.insert(family.Text(workload)).second;
  });
  return SearchSpace(workload, target, std::move(families));
}

SearchSpace::SearchSpace(const Workload& workload, Target target, std::vector<Template> families)
    : workload_(workload),
      canonical_(WithCanonicalNames(workload)),
      target_(std::move(target)),
      families_(std::move(families)) {}

int SearchSpace::Budget(int plans) const {
  const auto stages = static_cast<int>(std::ranges::count_if(
      workload_.tensors, [](const Tensor& tensor) { return tensor.stage.has_value(); }));
  return std::max(1, plans * kStagesAtFullBudget / std::max(stages, kStagesAtFullBudget));
}

Point SearchSpace::InitialPoint(int family) const {
  Point point{family};
  for (const Knob& knob : families_[family].knobs()) {
    point.choices.push_back(NearestChoice(knob, knob.initial));
  }
  return point;
}

Point SearchSpace::RandomPoint(int family, Random& random) const {
  Point point{family};
  for (const Knob& knob : families_[family].knobs()) {
    point.choices.push_back(static_cast<int>(random() % knob.values.size()));
  }
  return point;
}

std::optional<Point> SearchSpace::Move(Point point, int knob, int choice) const {
  if (!CheckInterruption().ok()) return std::nullopt;
  point.choices[knob] = choice;
  if (ScheduleAt(point).ok()) return point;
  const std::span<const Knob> knobs = families_[point.family].knobs();
  const int end = std::min(static_cast<int>(knobs.size()), knob + kMendingKnobs + 1);
  for (int steps = 1; steps <= kMendingSteps; ++steps) {
    for (int other = std::max(0, knob - kMendingKnobs); other < end; ++other) {
      if (other == knob) continue;
      const int old = point.choices[other];
      for (const int moved : {old - steps, old + steps}) {
        if (moved < 0 || moved >= std::ssize(knobs[other].values)) continue;
        point.choices[other] = moved;
        if (ScheduleAt(point).ok()) return point;
      }
      point.choices[other] = old;
    }
  }
  return std::nullopt;
}

std::vector<int64_t> SearchSpace::ValuesAt(const Point& point) const {
  const std::span<const Knob> knobs = families_[point.family].knobs();
  std::vector<int64_t> values(knobs.size());
  for (size_t i = 0; i < knobs.size(); ++i) values[i] = knobs[i].values[point.choices[i]];
  return values;
}

absl::StatusOr<Schedule> SearchSpace::ScheduleAt(const Point& point) const {
  return families_[point.family].Instantiate(ValuesAt(point));
}

uint64_t SearchSpace::KeyOf(const Schedule& schedule) const {
  return std::hash<std::string>()(ScheduleText(schedule, canonical_));
}

uint64_t SearchSpace::KeyWithoutSplitSizes(Schedule schedule) const {
  for (auto& [stage, steps] : schedule.stages) {
    for (Step& step : steps) {
      if (step.verb == Verb::kSplit) std::ranges::fill(step.numbers, 1);
    }
  }
  return KeyOf(schedule);
}

CandidatePtr SearchSpace::MakeCandidate(const Schedule& schedule, std::optional<Point> point) {
  ++plans_made_;
  const absl::StatusOr<Plan> plan = MakePlan(workload_, schedule, target_);
  if (!plan.ok()) return nullptr;
  constexpr uint64_t kMixer = 0x9e3779b97f4a7c15;
  uint64_t likeness = KeyWithoutSplitSizes(schedule);
  for (const Loop& loop : plan->loops) likeness = (likeness + loop.extent) * kMixer;
  return std::make_shared<const PlannedCandidate>(
      PlannedCandidate{KeyOf(schedule), likeness, std::move(point), EstimatePlan(*plan, target_)});
}

CandidatePtr SearchSpace::Evaluate(const Point& point) {
  if (!CheckInterruption().ok()) return nullptr;
  const absl::StatusOr<Schedule> schedule = ScheduleAt(point);
  if (!schedule.ok()) return nullptr;
  if (recent_.size() >= kMaxRecent) recent_.clear();
  const auto [entry, added] = recent_.try_emplace(KeyOf(*schedule));
  if (added) entry->second = MakeCandidate(*schedule, point);
  return entry->second;
}

absl::Status SearchSpace::WhyIllegal(const Point& point) const {
  HONE_ASSIGN_OR_RETURN(const Schedule schedule, ScheduleAt(point));
  return MakePlan(workload_, schedule, target_).status();
}

std::string SearchSpace::Text(const PlannedCandidate& candidate) const {
  const Point& point = PointOf(candidate);
  return families_[point.family].Fixed(ValuesAt(point)).Text(canonical_);
}

std::pair<Point, double> SearchSpace::Snap(const Template& fixed, int family) const {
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

CandidatePtr SearchSpace::Recognise(const std::string& text) {
  const absl::StatusOr<Template> fixed = Template::Parse(text, canonical_, target_);
  if (!fixed.ok()) return nullptr;
  const absl::StatusOr<Schedule> schedule = fixed->Instantiate(fixed->InitialValues());
  if (!schedule.ok()) return nullptr;
  const uint64_t key = KeyOf(*schedule);
  for (int family = 0; family < std::ssize(families_); ++family) {
    const Point point = Snap(*fixed, family).first;
    if (const auto own = ScheduleAt(point); own.ok() && KeyOf(*own) == key) return Evaluate(point);
  }
  return MakeCandidate(*schedule, std::nullopt);
}

CandidatePtr SearchSpace::Nearest(const std::string& text) {
  const absl::StatusOr<Template> fixed = Template::Parse(text, canonical_, target_);
  if (!fixed.ok()) return nullptr;
  const absl::StatusOr<Schedule> schedule = fixed->Instantiate(fixed->InitialValues());
  if (!schedule.ok()) return nullptr;
  const uint64_t structure = KeyWithoutSplitSizes(*schedule);
  CandidatePtr nearest;
  double best_fit = 0.5;
  for (int family = 0; family < std::ssize(families_); ++family) {
    auto [point, fit] = Snap(*fixed, family);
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

Grid::Grid(const SearchSpace& space) : space_(space) {
  for (int family = 0; family < std::ssize(space.families()); ++family) {
    cursors_.push_back({family, std::vector<int>(space.families()[family].knobs().size())});
  }
}

std::optional<Point> Grid::Next() {
  if (cursors_.empty()) return std::nullopt;
  turn_ %= cursors_.size();
  Point& cursor = cursors_[turn_];
  Point point = cursor;
  const std::span<const Knob> knobs = space_.families()[cursor.family].knobs();
  for (size_t knob = knobs.size(); knob-- > 0;) {
    if (++cursor.choices[knob] < std::ssize(knobs[knob].values)) {
      ++turn_;
      return point;
    }
    cursor.choices[knob] = 0;
  }
  cursors_.erase(cursors_.begin() + static_cast<ptrdiff_t>(turn_));
  return point;
}

}  // namespace hone
