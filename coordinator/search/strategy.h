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

  // A candidate that the history has not tried, or null if none comes to mind; the search then
  // takes the grid's next.
  virtual CandidatePtr Next() = 0;
};

// All of this outlives the strategy.
struct StrategyContext {
  Space& space;
  const SearchHistory& history;
  const std::vector<CandidatePtr>& optima;  // From AnalyticOptima.
  Random& random;
};

// Evolution and coordinate descent, guided by a cost model that learns from trials, or does not.
std::unique_ptr<Strategy> MakeLearnedStrategy(const StrategyContext& context);
std::unique_ptr<Strategy> MakeAnalyticStrategy(const StrategyContext& context);

// Baselines, which use no model.
std::unique_ptr<Strategy> MakeRandomStrategy(const StrategyContext& context);
std::unique_ptr<Strategy> MakeGridStrategy(const StrategyContext& context);

}  // namespace hone
