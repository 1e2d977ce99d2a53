#include "coordinator/search/variation.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>

namespace hone {
namespace {

constexpr int kScatterTries = 16;
constexpr size_t kLongestWalk = 12;
constexpr int kFewValues = 16;

const Point& AnyOf(std::span<const CandidatePtr> candidates, Random& random) {
  return PointOf(*candidates[Below(candidates.size(), random)]);
}

// Collects up to `count` points from `make`, which may give none.
template <typename Make>
std::vector<Point> Collect(const Space& space, size_t count, const Make& make) {
  const int64_t limit = space.evaluations() + static_cast<int64_t>(count);
  std::vector<Point> points;
  for (size_t i = 0; i < count && space.evaluations() < limit; ++i) {
    if (std::optional<Point> point = make()) points.push_back(*std::move(point));
  }
  return points;
}

// Returns 1 or -1. Among very many values, it may instead return a longer step of any magnitude.
int RandomStep(int values, Random& random) {
  const int lengths = std::max(1, static_cast<int>(std::bit_width<unsigned>(values / kFewValues)));
  const int length = 1 << Below(lengths, random);
  return Below(2, random) == 0 ? length : -length;
}

// Returns the point with knob values from `donor`: a random half of them if both are of one family,
// and otherwise all those whose name and value the point's family has too.
Point Cross(const Space& space, Point point, const Point& donor, Random& random) {
  const std::span<const Knob> own = space.knobs(point.family);
  const std::span<const Knob> theirs = space.knobs(donor.family);
  const bool takes_all = point.family != donor.family;
  for (size_t knob = 0; knob < own.size(); ++knob) {
    const size_t match =
        takes_all ? std::ranges::find(theirs, own[knob].name, &Knob::name) - theirs.begin() : knob;
    if (match == theirs.size() || (!takes_all && Below(2, random) == 0)) continue;
    const auto found =
        std::ranges::find(own[knob].values, theirs[match].values[donor.choices[match]]);
    if (found == own[knob].values.end()) continue;
    point.choices[knob] = static_cast<int>(found - own[knob].values.begin());
  }
  return point;
}

}  // namespace

Point Mutate(const Space& space, Point point, size_t knobs, Random& random) {
  const std::span<const Knob> all = space.knobs(point.family);
  const std::vector<int> free = space.FreeKnobs(point.family);
  for (size_t tries = 4 * knobs; knobs > 0 && tries > 0 && !free.empty(); --tries) {
    const int knob = free[Below(free.size(), random)];
    const int count = static_cast<int>(all[knob].values.size());
    const int step = RandomStep(count, random);
    const int choice =
        Below(3, random) == 0 ? static_cast<int>(Below(count, random)) : point.choices[knob] + step;
    if (choice < 0 || choice >= count || choice == point.choices[knob]) continue;
    if (std::optional<Point> moved = space.Move(point, knob, choice)) {
      point = *std::move(moved);
      --knobs;
    }
  }
  return point;
}

std::vector<Point> Breed(const Space& space, std::span<const CandidatePtr> parents, size_t count,
                         Random& random) {
  return Collect(space, count, [&] {
    const Point& first = AnyOf(parents, random);
    return Below(4, random) == 0 ? Cross(space, first, AnyOf(parents, random), random)
                                 : Mutate(space, first, 1 + Below(3, random), random);
  });
}

std::vector<Point> Neighbours(const Space& space, const Point& point, int reach, size_t count,
                              Random& random) {
  const std::span<const Knob> knobs = space.knobs(point.family);
  std::vector<std::pair<int, int>> moves;
  for (int knob = 0; knob < std::ssize(knobs); ++knob) {
    const int now = point.choices[knob];
    const int last = std::min(now + reach, static_cast<int>(knobs[knob].values.size()) - 1);
    for (int choice = std::max(0, now - reach); choice <= last; ++choice) {
      if (choice != now) moves.emplace_back(knob, choice);
    }
  }
  std::ranges::shuffle(moves, random);
  return Collect(space, count, [&]() -> std::optional<Point> {
    if (moves.empty()) return std::nullopt;
    const auto [knob, choice] = moves.back();
    moves.pop_back();
    return space.Move(point, knob, choice);
  });
}

std::vector<Point> Scatter(const Space& space, std::span<const CandidatePtr> starts, size_t count,
                           Random& random) {
  return Collect(space, count, [&] {
    const Point& start = AnyOf(starts, random);
    for (int tries = 0; tries < kScatterTries; ++tries) {
      Point point = space.RandomPoint(start.family, random);
      if (space.MeetsConstraints(point)) return point;
    }
    return Mutate(space, start, std::min(start.choices.size(), kLongestWalk), random);
  });
}

}  // namespace hone
