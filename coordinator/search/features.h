#pragma once

#include <cstdint>
#include <vector>

#include "coordinator/space/space.h"

namespace hone {

// Returns whether the value is 0 or a power of two. Hardware tends to favour such values.
bool IsRound(int64_t value);

// Describes the candidates of one space by the features that a GaussianProcess takes: the family,
// a few for each knob, and those of the estimate. Knobs of one name share their features.
class FeatureMap {
 public:
  // The estimate's features are measured from those of `reference`.
  FeatureMap(const Space& space, const PlannedCandidate& reference);

  std::vector<float> Of(const PlannedCandidate& candidate) const;

  // Returns how much each feature is likely to matter, before any trial has shown it.
  const std::vector<double>& relevances() const { return relevances_; }

 private:
  // One feature of one family's knob.
  struct KnobFeature {
    size_t knob;
    size_t column;
    std::vector<float> by_choice;
  };

  std::vector<std::vector<KnobFeature>> by_family_;
  std::vector<float> defaults_;  // A candidate has these features for the knobs that it lacks.
  std::vector<float> reference_;
  std::vector<double> relevances_;
};

}  // namespace hone
