#include "coordinator/search/descent.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace hone {
namespace {

constexpr int kFinalists = 3;
constexpr size_t kAlwaysDescend = 8;
constexpr double kFarBehind = 1.25;
constexpr int kLongestJump = 12;
// A move must bring the estimate below this fraction of what it was. A template's initial values
// are its author's judgement, which is worth more than a smaller predicted gain.
constexpr double kLeastGain = 0.995;
constexpr int kPlansToFindOne = 5000;
constexpr int kPointsToFindOne = 200000;

// The current position of one descent.
struct Walker {
  Point point;
  CandidatePtr candidate;  // This is null until a legal point is found.

  bool MoveTo(Point next, Space& space) {
    CandidatePtr found = space.Evaluate(next);
    if (!found) return false;
    if (candidate && found->estimate.seconds >= candidate->estimate.seconds * kLeastGain)
      return false;
    point = std::move(next);
    candidate = std::move(found);
    return true;
  }
};

// Tries each knob in both directions, giving up on a direction after `reach` values that do not
// help. Returns whether the walker moved, or false if the plans ran out.
bool Sweep(Walker& walker, int reach, int64_t plan_limit, Space& space) {
  const std::span<const Knob> knobs = space.knobs(walker.point.family);
  bool moved = false;
  for (int knob = 0; knob < std::ssize(knobs); ++knob) {
    const Point start = walker.point;
    for (const int direction : {1, -1}) {
      int misses = 0;
      for (int choice = start.choices[knob] + direction;
           misses < reach && choice >= 0 && choice < std::ssize(knobs[knob].values);
           choice += direction) {
        if (space.evaluations() >= plan_limit) return false;
        std::optional<Point> next = space.Move(start, knob, choice);
        if (next && walker.MoveTo(*std::move(next), space)) {
          moved = true;
        } else {
          ++misses;
        }
      }
    }
  }
  return moved;
}

void Descend(Walker& walker, int64_t plans, Space& space) {
  const int64_t limit = space.evaluations() + plans;
  while (Sweep(walker, 1, limit, space) || Sweep(walker, kLongestJump, limit, space)) {
  }
}

// Looks for any legal point, taking points from the grid and at random in turn. This is needed for
// a user's template that is illegal all around its initial values.
absl::StatusOr<Walker> FindAnyLegal(Space& space) {
  const int families = space.family_count();
  const int64_t limit = space.evaluations() + space.Budget(kPlansToFindOne);
  Grid grid(space);
  Random random;  // NOLINT(cert-msc32-c,cert-msc51-cpp): the default schedule is deterministic.
  Walker walker;
  for (int tries = space.Budget(kPointsToFindOne); tries > 0 && space.evaluations() < limit;
       tries -= 2) {
    std::optional<Point> next = grid.Next();
    if (!next) break;
    if (walker.MoveTo(*std::move(next), space) ||
        walker.MoveTo(space.RandomPoint(static_cast<int>(random() % families), random), space)) {
      return walker;
    }
  }
  // The error comes from the last template, because that adds the least to what the user wrote.
  absl::Status why = space.WhyIllegal(space.InitialPoint(families - 1));
  const auto is_fixed = [](const Knob& knob) { return knob.values.size() == 1; };
  if (std::ranges::all_of(space.knobs(families - 1), is_fixed)) return why;
  return absl::InvalidArgumentError(absl::StrCat(
      "found no legal schedule in the template; at its initial values, ", why.message()));
}

}  // namespace

absl::StatusOr<std::vector<CandidatePtr>> AnalyticOptima(Space& space, int most_plans) {
  const int families = space.family_count();
  const int plans = space.Budget(most_plans);
  const int64_t limit = space.evaluations() + plans;
  std::vector<Walker> walkers;
  std::vector<double> starts;
  for (int family = 0; family < families; ++family) {
    Walker& walker = walkers.emplace_back(Walker{space.InitialPoint(family)});
    walker.candidate = space.Evaluate(walker.point);
    if (walker.candidate) starts.push_back(walker.candidate->estimate.seconds);
  }
  // With many families, those that start far behind leave their plans to the others.
  std::ranges::sort(starts);
  const auto descends = [&](const Walker& walker) {
    return !walker.candidate || starts.size() <= kAlwaysDescend ||
           walker.candidate->estimate.seconds <=
               std::max(starts[kAlwaysDescend - 1], kFarBehind * starts[0]);
  };
  const int64_t descents = std::ranges::count_if(walkers, descends);
  for (Walker& walker : walkers) {
    if (descends(walker)) Descend(walker, plans / 2 / descents, space);
  }
  std::erase_if(walkers, [](const Walker& walker) { return !walker.candidate; });
  if (walkers.empty()) {
    absl::StatusOr<Walker> walker = FindAnyLegal(space);
    if (!walker.ok()) return walker.status();
    walkers.push_back(*std::move(walker));
  }

  const auto seconds = [](const Walker& walker) { return walker.candidate->estimate.seconds; };
  std::ranges::stable_sort(walkers, {}, seconds);
  const int finalists = std::min(kFinalists, static_cast<int>(walkers.size()));
  for (int i = 0; i < finalists; ++i) {
    Descend(walkers[i], (limit - space.evaluations()) / (finalists - i), space);
  }
  std::ranges::stable_sort(walkers, {}, seconds);
  std::vector<CandidatePtr> optima(walkers.size());
  std::ranges::transform(walkers, optima.begin(), &Walker::candidate);
  return optima;
}

}  // namespace hone
