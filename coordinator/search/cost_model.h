#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "coordinator/search/history.h"
#include "coordinator/space/space.h"

namespace hone {

// Ranks candidates of one space: the analytic time, corrected by boosted trees that learn where
// measurements depart from it. Untrained, it is the analytic time alone.
class CostModel {
 public:
  explicit CostModel(const Space& space);

  // Refits to `observations` alone, counting a failed trial as a slow one.
  void Learn(std::span<const Observation> observations);

  // Logarithms of times, but for a common offset. They go stale at the next Learn.
  std::vector<double> Predict(std::span<const CandidatePtr> candidates) const;

 private:
  using Handle = std::unique_ptr<void, int (*)(void*)>;

  Handle Matrix(std::span<const CandidatePtr> candidates) const;

  const Space& space_;
  // By template and knob; knobs of one name share a column.
  std::vector<std::vector<int>> knob_columns_;
  int own_columns_ = 0;
  double trust_ = 1;  // The weight of the analytic time.
  Handle booster_;
};

// See Search::ModelAccuracy.
std::optional<double> HeldOutAccuracy(const Space& space,
                                      std::span<const Observation> observations);

}  // namespace hone
