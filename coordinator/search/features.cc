#include "coordinator/search/features.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <set>
#include <string>
#include <utility>

namespace hone {
namespace {

constexpr size_t kMaxKnobColumns = 192;

// These are the likely relevances of each kind of feature.
constexpr double kFamilyRelevance = 0.3;
constexpr double kSwitchRelevance = 0.3;
constexpr double kScaleRelevance = 1;
constexpr double kCategoryRelevance = 0.05;
constexpr double kPowerRelevance = 0.15;
constexpr double kEstimateRelevance = 0.5;
// Where a family has more knobs than this, each is likely to matter less.
constexpr double kUsualKnobs = 8;
// An estimate's feature that differs by this much from the reference's is halfway to its bound.
constexpr float kHalfwayChange = 1.5;

// One way to describe the values of a knob, with a feature for each of them.
struct Encoding {
  std::vector<float> features;
  double relevance;
};

// Time may follow a knob's size, may favour its powers of two, or may jump from value to value, as
// when the knob selects an algorithm. There is an encoding for each, and the trials choose.
std::vector<Encoding> EncodingsOf(const std::vector<int64_t>& values) {
  if (values.size() == 1) return {};
  if (values.size() == 2) return {{{0, 1}, kSwitchRelevance}};
  const auto size_at = [&](size_t i) {
    return values[0] > 0 ? std::log1p(static_cast<double>(values[i] - values[0]) /
                                      static_cast<double>(values[0]))
                         : static_cast<double>(i);
  };
  Encoding scale{.relevance = kScaleRelevance};
  Encoding category{.relevance = kCategoryRelevance};
  Encoding power{.relevance = kPowerRelevance};
  for (size_t i = 0; i < values.size(); ++i) {
    scale.features.push_back(static_cast<float>(size_at(i) / size_at(values.size() - 1)));
    category.features.push_back(static_cast<float>(i));
    power.features.push_back(IsRound(values[i]) ? 1 : 0);
  }
  if (std::ranges::all_of(values, IsRound) || std::ranges::none_of(values, IsRound)) {
    return {scale, category};
  }
  return {scale, category, power};
}

// The knobs of one name, in all families.
struct SharedKnob {
  std::set<int64_t> values;
  std::vector<std::pair<int, size_t>> uses;  // Each is a family, and a position among its knobs.
};

std::vector<SharedKnob> SharedKnobsOf(const Space& space) {
  std::vector<SharedKnob> shared;
  std::map<std::string, size_t> positions;
  for (int family = 0; family < space.family_count(); ++family) {
    const std::span<const Knob> knobs = space.knobs(family);
    for (size_t i = 0; i < knobs.size(); ++i) {
      const auto [position, added] = positions.try_emplace(knobs[i].name, shared.size());
      SharedKnob& knob = added ? shared.emplace_back() : shared[position->second];
      knob.values.insert(knobs[i].values.begin(), knobs[i].values.end());
      knob.uses.emplace_back(family, i);
    }
  }
  return shared;
}

}  // namespace

bool IsRound(int64_t value) { return value == 0 || std::has_single_bit<uint64_t>(value); }

FeatureMap::FeatureMap(const Space& space, const PlannedCandidate& reference)
    : by_family_(space.family_count()),
      defaults_{-1},
      reference_(reference.estimate.features),
      relevances_{kFamilyRelevance} {
  double most_knobs = kUsualKnobs;
  for (int family = 0; family < space.family_count(); ++family) {
    most_knobs = std::max(most_knobs, static_cast<double>(space.FreeKnobs(family).size()));
  }
  for (const SharedKnob& shared : SharedKnobsOf(space)) {
    if (defaults_.size() > kMaxKnobColumns) break;
    const std::vector<int64_t> values(shared.values.begin(), shared.values.end());
    for (const Encoding& encoding : EncodingsOf(values)) {
      const size_t column = defaults_.size();
      defaults_.emplace_back();
      relevances_.push_back(encoding.relevance * kUsualKnobs / most_knobs);
      for (const auto& [family, position] : shared.uses) {
        const Knob& knob = space.knobs(family)[position];
        KnobFeature& feature = by_family_[family].emplace_back(KnobFeature{position, column});
        for (const int64_t value : knob.values) {
          feature.by_choice.push_back(
              encoding.features[std::ranges::lower_bound(values, value) - values.begin()]);
        }
        defaults_[column] = feature.by_choice[NearestChoice(knob, knob.initial)];
      }
    }
  }
  relevances_.resize(relevances_.size() + reference_.size(), kEstimateRelevance);
}

std::vector<float> FeatureMap::Of(const PlannedCandidate& candidate) const {
  std::vector<float> features = defaults_;
  if (const std::optional<Point>& point = candidate.point) {
    features[0] = static_cast<float>(point->family);
    for (const auto& [knob, column, by_choice] : by_family_[point->family]) {
      features[column] = by_choice[point->choices[knob]];
    }
  }
  // The estimate's features are logarithms with no bounds, which this brings within 0..1.
  for (size_t i = 0; i < reference_.size(); ++i) {
    const float change = candidate.estimate.features[i] - reference_[i];
    features.push_back(
        std::isfinite(change) ? 0.5F + 0.5F * change / (std::abs(change) + kHalfwayChange) : 0.5F);
  }
  return features;
}

}  // namespace hone
