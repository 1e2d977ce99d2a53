#include "common/reference/ranking.h"

#include <algorithm>
#include <cmath>
#include <queue>
#include <tuple>

namespace hone {
namespace {

// Places compare as a sort orders them: by whether the key is NaN, its value, and its position.
using Place = std::tuple<bool, double, int64_t, int64_t>;

struct Ranked {
  Place expected;
  Place least;
  Place greatest;

  int64_t position() const { return std::get<3>(expected); }
};

Ranked RankedOf(const ValueBounds& key, Type type, int64_t position) {
  if (!IsFloat(type)) {
    const auto place = [&](int64_t value) { return Place(false, 0, value, position); };
    return {place(key.integer), place(key.range.low), place(key.range.high)};
  }
  const auto place = [&](bool nan, double value) {
    return Place(nan, nan ? 0 : value, 0, position);
  };
  const RealBounds& real = key.real;
  const Place least = place(real.only_nan(), real.low);
  const Place greatest = place(real.may_be_nan, real.high);
  return {std::clamp(place(std::isnan(real.value), real.value), least, greatest), least, greatest};
}

// Returns the keys that may be among the first `count`. Those are all but the ones that are certain
// to come after `count` others.
std::vector<Ranked> Contenders(std::span<const ValueBounds> keys, Type type, int64_t count) {
  std::priority_queue<Place> earliest;
  for (int64_t i = 0; i < std::ssize(keys); ++i) {
    const Place greatest = RankedOf(keys[i], type, i).greatest;
    if (i >= count && greatest >= earliest.top()) continue;
    if (i >= count) earliest.pop();
    earliest.push(greatest);
  }
  std::vector<Ranked> contenders;
  for (int64_t i = 0; i < std::ssize(keys); ++i) {
    const Ranked ranked = RankedOf(keys[i], type, i);
    if (ranked.least <= earliest.top()) contenders.push_back(ranked);
  }
  return contenders;
}

}  // namespace

std::vector<ValueBounds> RankBounds(std::span<const ValueBounds> keys, Type type, int64_t count) {
  if (count == 0) return {};
  std::vector<Ranked> ranked = Contenders(keys, type, count);
  std::ranges::sort(ranked, {}, &Ranked::expected);
  // From here on, each `least` is the least of its own and all later ones.
  for (size_t i = ranked.size(); i-- > 1;) {
    ranked[i - 1].least = std::min(ranked[i - 1].least, ranked[i].least);
  }
  std::vector<ValueBounds> results;
  for (size_t first = 0; std::ssize(results) < count;) {
    // Every key of a run is certain to come before those of the later runs.
    Place greatest = ranked[first].greatest;
    IntegerRange positions = {ranked[first].position(), ranked[first].position()};
    size_t end = first + 1;
    for (; end < ranked.size() && ranked[end].least < greatest; ++end) {
      greatest = std::max(greatest, ranked[end].greatest);
      positions = Hull(positions, {ranked[end].position(), ranked[end].position()});
    }
    for (; first < end; ++first) {
      results.push_back({.integer = ranked[first].position(), .range = positions});
    }
  }
  results.resize(count);
  return results;
}

}  // namespace hone
