#pragma once

#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "coordinator/search/features.h"
#include "coordinator/search/gaussian_process.h"
#include "coordinator/search/history.h"
#include "coordinator/space/space.h"

namespace hone {

// Returns the chance that a standard normal variable is below `z`.
double NormalShareBelow(double z);

// Predicts the speed of a space's candidates, as a share of the fastest trial's, and says how sure
// it is. It starts from the space's estimate and from the trials of related searches, where there
// are any, and goes on trusting each only as far as this search's trials bear it out.
class CostModel {
 public:
  struct Prediction {
    double speed;  // This is the speed to expect if the trial does not fail.
    double deviation;
    double success;  // This is the chance that it does not fail.
  };

  // `reference` is the candidate with the best estimate. Each list of `related` has the trials of
  // another search, and is not empty.
  CostModel(const Space& space, const PlannedCandidate& reference,
            std::span<const std::vector<Observation>> related = {});

  // Refits the model to `observations`, of which there must be at least one, and forgets earlier
  // ones. Of many observations it keeps the fastest and a
  // sample of the others, so the time that this takes has a bound.
  void Learn(std::span<const Observation> observations);

  // Notes a trial whose result is still to come. Until the next Learn, the model is as sure of the
  // candidates near it as it will be then.
  void NotePending(const PlannedCandidate& candidate);

  // Returns a prediction for each candidate, in order. It must have learned first.
  std::vector<Prediction> Predict(std::span<const CandidatePtr> candidates);

  // Returns the highest speed that the model expects of any observed or pending trial.
  double best_speed() const { return best_speed_; }

 private:
  const GaussianProcess::Input& InputOf(const PlannedCandidate& candidate);
  void LearnFailures(std::span<const Observation> observations, int steps);

  FeatureMap features_;
  std::optional<double> best_estimate_;  // It is absent if the space has no estimate.
  std::vector<GaussianProcess> related_;
  GaussianProcess process_;
  // This models 1 for a timed trial and 0 for a failed one. It exists once a trial has failed.
  std::optional<GaussianProcess> success_;
  absl::flat_hash_map<uint64_t, GaussianProcess::Input> inputs_;  // This is a cache, by key.
  size_t fitted_to_ = 0;  // There were this many observations when the lengths were last fitted.
  double best_speed_ = 0;
};

// Returns the fraction of pairs of trials that a model orders rightly under five-fold
// cross-validation, or nothing if there are too few trials.
std::optional<double> HeldOutAccuracy(const Space& space, const PlannedCandidate& reference,
                                      std::span<const Observation> observations);

}  // namespace hone
