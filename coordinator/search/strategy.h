#pragma once

#include <memory>
#include <vector>

#include "coordinator/search/history.h"
#include "coordinator/space/space.h"

namespace hone {

// A way of choosing trials. To add one, give it a row in search.cc.
class Strategy {
 public:
  virtual ~Strategy() = default;

  // Returns a candidate that the history has not tried, or null if the strategy has none to offer.
  // The search then takes the next point of the grid.
  virtual CandidatePtr Next() = 0;
};

// The parts of a search that its strategy works with. They all outlive the strategy.
struct StrategyContext {
  Space& space;
  const SearchHistory& history;
  // These are the results of AnalyticOptima, the best first.
  const std::vector<CandidatePtr>& optima;
  // Each list has the trials of a related search that are points of this space, the fastest first.
  const std::vector<std::vector<Observation>>& related;

  Random& random;
};

// This strategy follows a cost model that learns from trials. It needs no estimate.
std::unique_ptr<Strategy> MakeLearnedStrategy(const StrategyContext& context);

// This strategy follows the analytic estimate alone.
std::unique_ptr<Strategy> MakeAnalyticStrategy(const StrategyContext& context);

// These strategies use no model, and serve as baselines for the others.
std::unique_ptr<Strategy> MakeRandomStrategy(const StrategyContext& context);
std::unique_ptr<Strategy> MakeGridStrategy(const StrategyContext& context);

}  // namespace hone
