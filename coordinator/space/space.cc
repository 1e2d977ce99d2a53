#include "coordinator/space/space.h"

#include <algorithm>
#include <cmath>

#include "common/base/check.h"
#include "common/base/interruption.h"

namespace hone {
namespace {

// Move mends a broken constraint by changing a knob by at most this many values.
constexpr int kMendingSteps = 12;

}  // namespace

const Point& PointOf(const PlannedCandidate& candidate) {
  HONE_CHECK(candidate.point.has_value());
  return *candidate.point;
}

int NearestChoice(const Knob& knob, int64_t value) {
  const auto distance = [value](int64_t other) {
    return std::abs(static_cast<double>(other) - static_cast<double>(value));
  };
  const auto exact = std::ranges::lower_bound(knob.values, value);
  const bool found = exact != knob.values.end() && *exact == value;
  return static_cast<int>((found ? exact : std::ranges::min_element(knob.values, {}, distance)) -
                          knob.values.begin());
}

std::vector<int> Space::FreeKnobs(int family) const {
  const std::span<const Knob> all = knobs(family);
  std::vector<int> free;
  for (int knob = 0; knob < std::ssize(all); ++knob) {
    if (all[knob].values.size() > 1) free.push_back(knob);
  }
  return free;
}

Point Space::InitialPoint(int family) const {
  Point point{family};
  for (const Knob& knob : knobs(family)) {
    point.choices.push_back(NearestChoice(knob, knob.initial));
  }
  return point;
}

Point Space::RandomPoint(int family, Random& random) const {
  Point point{family};
  for (const Knob& knob : knobs(family)) {
    point.choices.push_back(static_cast<int>(random() % knob.values.size()));
  }
  return point;
}

std::optional<Point> Space::Move(Point point, int knob, int choice) const {
  if (!CheckInterruption().ok()) return std::nullopt;
  point.choices[knob] = choice;
  if (MeetsConstraints(point)) return point;
  const std::span<const Knob> knobs = this->knobs(point.family);
  const int end = std::min(static_cast<int>(knobs.size()), knob + MendingReach() + 1);
  for (int steps = 1; steps <= kMendingSteps; ++steps) {
    for (int other = std::max(0, knob - MendingReach()); other < end; ++other) {
      if (other == knob) continue;
      const int old = point.choices[other];
      for (const int moved : {old - steps, old + steps}) {
        if (moved < 0 || moved >= std::ssize(knobs[other].values)) continue;
        point.choices[other] = moved;
        if (MeetsConstraints(point)) return point;
      }
      point.choices[other] = old;
    }
  }
  return std::nullopt;
}

std::vector<int64_t> Space::ValuesAt(const Point& point) const {
  const std::span<const Knob> knobs = this->knobs(point.family);
  std::vector<int64_t> values(knobs.size());
  for (size_t i = 0; i < knobs.size(); ++i) values[i] = knobs[i].values[point.choices[i]];
  return values;
}

Grid::Grid(const Space& space) : space_(space) {
  for (int family = 0; family < space.family_count(); ++family) {
    cursors_.push_back({family, std::vector<int>(space.knobs(family).size())});
  }
}

std::optional<Point> Grid::Next() {
  if (cursors_.empty()) return std::nullopt;
  turn_ %= cursors_.size();
  Point& cursor = cursors_[turn_];
  Point point = cursor;
  const std::span<const Knob> knobs = space_.knobs(cursor.family);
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
