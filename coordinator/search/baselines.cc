#include "coordinator/search/strategy.h"

namespace hone {
namespace {

constexpr int kRandomTries = 1000;

class RandomStrategy final : public Strategy {
 public:
  explicit RandomStrategy(const StrategyContext& context) : context_(context) {}

  CandidatePtr Next() override {
    Space& space = context_.space;
    for (int tries = space.Budget(kRandomTries); tries > 0; --tries) {
      const int family = static_cast<int>(context_.random() % space.family_count());
      CandidatePtr candidate = space.Evaluate(space.RandomPoint(family, context_.random));
      if (candidate && !context_.history.Tried(*candidate)) return candidate;
    }
    return nullptr;
  }

 private:
  StrategyContext context_;
};

// Proposes nothing, so that the search always falls back on its walk through the grid.
class GridStrategy final : public Strategy {
 public:
  CandidatePtr Next() override { return nullptr; }
};

}  // namespace

std::unique_ptr<Strategy> MakeRandomStrategy(const StrategyContext& context) {
  return std::make_unique<RandomStrategy>(context);
}

std::unique_ptr<Strategy> MakeGridStrategy(const StrategyContext& /*context*/) {
  return std::make_unique<GridStrategy>();
}

}  // namespace hone
