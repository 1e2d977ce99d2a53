// The strategy that learns no model. It mixes evolution, guided by the analytic estimate, with
// coordinate descent on measured times.

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "coordinator/search/leaders.h"
#include "coordinator/search/strategy.h"
#include "coordinator/search/variation.h"

namespace hone {
namespace {

// The ways to come by the next candidate. A round of proposals takes them in the order of kRound.
enum class Origin : uint8_t {
  kModel,      // The candidate is the one with the best estimate of those that evolution has found.
  kNeighbour,  // It is one knob away from one of the fastest trials.
  kRival,      // It is one knob away from the best trial of a template that does not lead.
  kExplore,    // It is a long random jump to any plausible point.
};
constexpr std::array kRound = {Origin::kModel,     Origin::kNeighbour, Origin::kModel,
                               Origin::kRival,     Origin::kNeighbour, Origin::kModel,
                               Origin::kNeighbour, Origin::kExplore};

constexpr size_t kPoolSize = 512;
constexpr int kGenerations = 3;
constexpr int kChildren = 48;
constexpr size_t kParents = 8;
constexpr int kNeighbours = 40;
constexpr size_t kLeaders = 6;
// The next three constants are differences in the logarithm of time. A neighbour that is predicted
// to lose by more than kNeighbourMargin (about 28%) is not worth a trial. Predictions get up to
// kPredictionNoise of random noise. A rival template is handicapped by kTrialPenalty times the
// logarithm of its trials.
constexpr double kNeighbourMargin = 0.25;
constexpr double kPredictionNoise = 0.06;
constexpr double kTrialPenalty = 0.12;

struct Scored {
  CandidatePtr candidate;
  double log_time;
};

Scored Estimated(CandidatePtr candidate) {
  const double log_time = std::log(std::clamp(candidate->estimate.seconds, 1e-12, 1e12));
  return {std::move(candidate), log_time};
}

class AnalyticStrategy final : public Strategy {
 public:
  explicit AnalyticStrategy(const StrategyContext& context)
      : space_(context.space),
        history_(context.history),
        random_(context.random),
        leaders_(context) {}

  CandidatePtr Next() override {
    leaders_.Update();
    if (CandidatePtr opening = leaders_.NextOpening()) return opening;
    const size_t slot = proposed_++ % kRound.size();
    if (slot == 0) Evolve();
    if (CandidatePtr candidate = From(kRound[slot])) return candidate;
    if (CandidatePtr candidate = From(Origin::kModel)) return candidate;
    Evolve();
    return From(Origin::kModel);
  }

 private:
  double Uniform() { return static_cast<double>(random_() >> 11) * 0x1p-53; }

  CandidatePtr From(Origin origin) {
    switch (origin) {
      case Origin::kModel:
        return Draw(pool_);
      case Origin::kNeighbour:
        return NeighbourOfLeader();
      case Origin::kRival:
        return NeighbourOfRival();
      case Origin::kExplore:
        return Explore();
    }
    return nullptr;
  }

  void AddToPool(std::vector<CandidatePtr> candidates) {
    std::erase_if(
        pool_, [this](const Scored& scored) { return !leaders_.IsWorthTrying(scored.candidate); });
    absl::flat_hash_set<uint64_t> present;
    for (const Scored& scored : pool_) present.insert(scored.candidate->likeness);
    std::erase_if(candidates, [&](const CandidatePtr& candidate) {
      return !leaders_.IsWorthTrying(candidate) || !present.insert(candidate->likeness).second;
    });
    for (CandidatePtr& candidate : candidates) pool_.push_back(Estimated(std::move(candidate)));
    std::ranges::stable_sort(pool_, {}, &Scored::log_time);
    pool_.resize(std::min(pool_.size(), kPoolSize));
  }

  void Evolve() {
    const std::vector<CandidatePtr> bests = leaders_.BestPerFamily();
    for (int generation = 0; generation < kGenerations; ++generation) {
      std::vector<CandidatePtr> parents;
      for (size_t i = 0; i < kParents; ++i) {
        if (i < leaders_.ranking().size()) parents.push_back(leaders_.ranking()[i].candidate);
        if (i < pool_.size()) parents.push_back(pool_[i].candidate);
        if (i % 2 == 0) parents.push_back(bests[Below(bests.size(), random_)]);
      }
      std::vector<CandidatePtr> children;
      for (const Point& child : Breed(space_, parents, space_.Budget(kChildren), random_)) {
        children.push_back(space_.Evaluate(child));
      }
      AddToPool(std::move(children));
    }
  }

  // Returns the choice with the best prediction after noise is added, or null if none is worth
  // trying. The noise spreads trials over the candidates that the model cannot tell apart.
  CandidatePtr Draw(std::span<const Scored> choices) {
    Scored best{};
    for (const auto& [candidate, log_time] : choices) {
      const double noisy = log_time + kPredictionNoise * Uniform();
      if (leaders_.IsWorthTrying(candidate) && (!best.candidate || noisy < best.log_time)) {
        best = {candidate, noisy};
      }
    }
    return best.candidate;
  }

  // Returns a neighbour of `leader` that the model finds promising, or null if there is none.
  // Timing it is one step of coordinate descent on measured times.
  CandidatePtr BestNeighbour(const CandidatePtr& leader) {
    const double limit = Estimated(leader).log_time + kNeighbourMargin;
    std::vector<Scored> promising;
    for (const Point& point :
         Neighbours(space_, PointOf(*leader), /*reach=*/2, space_.Budget(kNeighbours), random_)) {
      CandidatePtr candidate = space_.Evaluate(point);
      if (!leaders_.IsWorthTrying(candidate)) continue;
      Scored scored = Estimated(std::move(candidate));
      if (scored.log_time <= limit) promising.push_back(std::move(scored));
    }
    return Draw(promising);
  }

  CandidatePtr NeighbourOfLeader() {
    for (size_t i = 0; i < std::min(leaders_.ranking().size(), kLeaders); ++i) {
      if (CandidatePtr candidate = BestNeighbour(leaders_.ranking()[i].candidate)) return candidate;
    }
    return nullptr;
  }

  // Polishes the best trial of a template other than the leading one. A template that trails by
  // little, or has had few trials, may yet win.
  CandidatePtr NeighbourOfRival() {
    if (leaders_.ranking().empty()) return nullptr;
    std::vector<int> trials(space_.family_count());
    for (const Observation& observation : history_.observations()) {
      if (const auto& point = observation.candidate->point) ++trials[point->family];
    }
    Scored best{};
    for (const auto& [candidate, time] : leaders_.ranking()) {
      const int family = PointOf(*candidate).family;
      if (family == PointOf(*leaders_.ranking()[0].candidate).family) continue;
      const double handicapped =
          std::log(time.value_or(1)) + kTrialPenalty * std::log(trials[family]);
      if (!best.candidate || handicapped < best.log_time) best = {candidate, handicapped};
    }
    return best.candidate ? BestNeighbour(best.candidate) : nullptr;
  }

  // Makes a few long random jumps from a good template's best point, and returns the one that the
  // analytic model prefers.
  CandidatePtr Explore() {
    constexpr int kJumps = 6;
    const std::vector<CandidatePtr> bests = leaders_.BestPerFamily();
    const Point& start = PointOf(*bests[Below(1 + Below(bests.size(), random_), random_)]);
    CandidatePtr best;
    for (int left = space_.Budget(kJumps); left > 0; --left) {
      CandidatePtr candidate = space_.Evaluate(
          Mutate(space_, start, std::clamp<size_t>(start.choices.size() / 2, 2, 8), random_));
      if (leaders_.IsWorthTrying(candidate) &&
          (!best || candidate->estimate.seconds < best->estimate.seconds)) {
        best = std::move(candidate);
      }
    }
    return best;
  }

  Space& space_;
  const SearchHistory& history_;
  Random& random_;
  Leaders leaders_;
  size_t proposed_ = 0;
  std::vector<Scored> pool_;  // The pool holds untried candidates, the most promising first.
};

}  // namespace

std::unique_ptr<Strategy> MakeAnalyticStrategy(const StrategyContext& context) {
  return std::make_unique<AnalyticStrategy>(context);
}

}  // namespace hone
