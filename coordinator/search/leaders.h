#pragma once

#include <vector>

#include "coordinator/search/strategy.h"

namespace hone {

// The fastest trials of a search at one moment, and what follows from them for the next trial.
class Leaders {
 public:
  explicit Leaders(const StrategyContext& context) : context_(context) {}

  // Takes in the results that the history has gained since the last call.
  void Update();

  // Returns the observations that have a time and a point in the space, the fastest first.
  const std::vector<Observation>& ranking() const { return ranking_; }

  // Returns the fastest trial of each family, or its analytic optimum while it has no timed trial.
  // The first is the fastest of all.
  std::vector<CandidatePtr> BestPerFamily() const;

  // Returns whether the candidate is legal, is unlike all that were tried, and is estimated to take
  // at most 3 times as long as the fastest trial.
  bool IsWorthTrying(const CandidatePtr& candidate) const;

  // Returns the next untried analytic optimum, or null. A search opens with each family's optimum,
  // since the estimate errs most in comparing families.
  CandidatePtr NextOpening() const;

 private:
  StrategyContext context_;
  std::vector<Observation> ranking_;
  size_t results_ = 0;  // The ranking is from this many results.
};

}  // namespace hone
