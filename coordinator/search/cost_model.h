#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "coordinator/search/history.h"
#include "coordinator/space/space.h"

namespace hone {

// Ranks the candidates of one space. A prediction is the analytic time, corrected by boosted trees
// that learn where measurements depart from it. An untrained model uses the analytic time alone.
class CostModel {
 public:
  explicit CostModel(const Space& space);

  // Refits the model to `observations`, forgetting earlier ones. A failed trial counts as a slow
  // one. With fewer than 8 observations, or none that was timed, the model is left untrained.
  void Learn(std::span<const Observation> observations);

  // Returns the logarithm of each candidate's predicted time, up to a common offset. Predictions go
  // stale at the next Learn.
  std::vector<double> Predict(std::span<const CandidatePtr> candidates) const;

 private:
  using Handle = std::unique_ptr<void, int (*)(void*)>;

  Handle Matrix(std::span<const CandidatePtr> candidates) const;

  const Space& space_;
  // This gives the feature column of each knob of each family, or -1. Knobs of one name share a
  // column.
  std::vector<std::vector<int>> knob_columns_;
  int own_columns_ = 0;
  double analytic_weight_ =
      1;  // Predictions multiply the logarithm of the analytic time by this weight.
  Handle booster_;
};

// Returns the fraction of pairs of trials that a model orders rightly under five-fold
// cross-validation, or nothing if there are too few trials.
std::optional<double> HeldOutAccuracy(const Space& space,
                                      std::span<const Observation> observations);

}  // namespace hone
