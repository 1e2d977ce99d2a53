#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "coordinator/search/cost_model.h"
#include "coordinator/search/strategy.h"

namespace hone {
namespace {

// The ways to come by the next candidate. A round of proposals takes them in the order of kRound.
enum class Origin : uint8_t {
  kModel,  // The candidate is the one that the model likes best of those that evolution has found.
  kNeighbour,  // It is one knob away from one of the fastest trials.
  kRival,      // It is one knob away from the best trial of a template that does not lead.
  kExplore,    // It is a long random jump to any plausible point.
};
constexpr std::array kRound = {Origin::kModel,     Origin::kNeighbour, Origin::kModel,
                               Origin::kRival,     Origin::kNeighbour, Origin::kModel,
                               Origin::kNeighbour, Origin::kExplore};

// A candidate is plausible if its analytic time is at most this multiple of the fastest trial's
// analytic time.
constexpr double kPlausible = 3;
constexpr size_t kOpeningTrials = 16;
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

class GuidedStrategy final : public Strategy {
 public:
  GuidedStrategy(const StrategyContext& context, bool learns)
      : space_(context.space),
        history_(context.history),
        optima_(context.optima),
        random_(context.random),
        learns_(learns),
        model_(context.space) {}

  CandidatePtr Next() override {
    ranking_ = history_.Ranking();
    if (CandidatePtr opening = NextOpening()) return opening;
    const size_t slot = proposed_++ % kRound.size();
    if (slot == 0) StartRound();
    if (CandidatePtr candidate = From(kRound[slot])) return candidate;
    if (CandidatePtr candidate = From(Origin::kModel)) return candidate;
    Evolve();
    return From(Origin::kModel);
  }

 private:
  size_t Below(size_t count) { return random_() % count; }
  double Uniform() { return static_cast<double>(random_() >> 11) * 0x1p-53; }

  bool IsWorthTrying(const CandidatePtr& candidate) const {
    if (!candidate || history_.TriedAlike(*candidate) || history_.Tried(*candidate)) return false;
    const PlannedCandidate& fastest = ranking_.empty() ? *optima_[0] : *ranking_[0].candidate;
    return candidate->estimate.seconds <= kPlausible * fastest.estimate.seconds;
  }

  // Returns the next untried analytic optimum, or null. The search opens with each template's
  // optimum, since the analytic model errs most in comparing templates.
  CandidatePtr NextOpening() const {
    for (size_t i = 0; i < std::min(optima_.size(), kOpeningTrials); ++i) {
      if (IsWorthTrying(optima_[i])) return optima_[i];
    }
    return nullptr;
  }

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

  void StartRound() {
    // Training takes longer with more trials, so it waits until they have grown by an eighth.
    const size_t observed = history_.observations().size();
    if (learns_ && observed > learned_from_ + learned_from_ / 8) {
      model_.Learn(history_.observations());
      learned_from_ = observed;
      std::vector<CandidatePtr> members;
      for (Scored& scored : std::exchange(pool_, {}))
        members.push_back(std::move(scored.candidate));
      AddToPool(std::move(members));
    }
    Evolve();
  }

  void AddToPool(std::vector<CandidatePtr> candidates) {
    std::erase_if(pool_, [this](const Scored& scored) { return !IsWorthTrying(scored.candidate); });
    absl::flat_hash_set<uint64_t> present;
    for (const Scored& scored : pool_) present.insert(scored.candidate->likeness);
    std::erase_if(candidates, [&](const CandidatePtr& candidate) {
      return !IsWorthTrying(candidate) || !present.insert(candidate->likeness).second;
    });
    const std::vector<double> logs = model_.Predict(candidates);
    for (size_t i = 0; i < logs.size(); ++i) pool_.push_back({std::move(candidates[i]), logs[i]});
    std::ranges::stable_sort(pool_, {}, &Scored::log_time);
    pool_.resize(std::min(pool_.size(), kPoolSize));
  }

  // Returns the point with up to `knobs` random knobs changed, mostly to an adjacent value.
  Point Mutate(Point point, size_t knobs) {
    const std::span<const Knob> all = space_.knobs(point.family);
    for (size_t tries = 4 * knobs; knobs > 0 && tries > 0 && !all.empty(); --tries) {
      const int knob = static_cast<int>(Below(all.size()));
      const int count = static_cast<int>(all[knob].values.size());
      const int step = Below(2) == 0 ? 1 : -1;
      const int choice =
          Below(3) == 0 ? static_cast<int>(Below(count)) : point.choices[knob] + step;
      if (choice < 0 || choice >= count || choice == point.choices[knob]) continue;
      if (std::optional<Point> moved = space_.Move(point, knob, choice)) {
        point = *std::move(moved);
        --knobs;
      }
    }
    return point;
  }

  // Returns the point with knob values from `donor`: a random half of them if both have one
  // template, and otherwise all those whose name and value the point's template has too.
  Point Cross(Point point, const Point& donor) {
    const std::span<const Knob> own = space_.knobs(point.family);
    const std::span<const Knob> theirs = space_.knobs(donor.family);
    const bool takes_all = point.family != donor.family;
    for (size_t knob = 0; knob < own.size(); ++knob) {
      const size_t match =
          takes_all ? std::ranges::find(theirs, own[knob].name, &Knob::name) - theirs.begin()
                    : knob;
      if (match == theirs.size() || (!takes_all && Below(2) == 0)) continue;
      const auto found =
          std::ranges::find(own[knob].values, theirs[match].values[donor.choices[match]]);
      if (found == own[knob].values.end()) continue;
      point.choices[knob] = static_cast<int>(found - own[knob].values.begin());
    }
    return point;
  }

  // Returns the fastest trial of each template, or its analytic optimum while it has no timed
  // trial.
  std::vector<CandidatePtr> BestPerFamily() const {
    std::vector<CandidatePtr> bests;
    std::vector<bool> seen(space_.family_count());
    const auto offer = [&](const CandidatePtr& candidate) {
      const int family = PointOf(*candidate).family;
      if (!seen[family]) bests.push_back(candidate);
      seen[family] = true;
    };
    for (const Observation& observation : ranking_) offer(observation.candidate);
    for (const CandidatePtr& optimum : optima_) offer(optimum);
    return bests;
  }

  void Evolve() {
    const std::vector<CandidatePtr> bests = BestPerFamily();
    for (int generation = 0; generation < kGenerations; ++generation) {
      std::vector<CandidatePtr> parents;
      for (size_t i = 0; i < kParents; ++i) {
        if (i < ranking_.size()) parents.push_back(ranking_[i].candidate);
        if (i < pool_.size()) parents.push_back(pool_[i].candidate);
        if (i % 2 == 0) parents.push_back(bests[Below(bests.size())]);
      }
      const auto parent = [&]() -> const Point& {
        return PointOf(*parents[Below(parents.size())]);
      };
      std::vector<CandidatePtr> children;
      for (int left = space_.Budget(kChildren); left > 0; --left) {
        const Point& first = parent();
        children.push_back(
            space_.Evaluate(Below(4) == 0 ? Cross(first, parent()) : Mutate(first, 1 + Below(3))));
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
      if (IsWorthTrying(candidate) && (!best.candidate || noisy < best.log_time)) {
        best = {candidate, noisy};
      }
    }
    return best.candidate;
  }

  // Returns a neighbour of `leader` that the model finds promising, or null if there is none.
  // Timing it is one step of coordinate descent on measured times.
  CandidatePtr BestNeighbour(const CandidatePtr& leader) {
    const Point& start = PointOf(*leader);
    const std::span<const Knob> knobs = space_.knobs(start.family);
    std::vector<std::pair<int, int>> moves;
    for (int knob = 0; knob < std::ssize(knobs); ++knob) {
      for (const int step : {-2, -1, 1, 2}) {
        const int choice = start.choices[knob] + step;
        if (choice >= 0 && choice < std::ssize(knobs[knob].values))
          moves.emplace_back(knob, choice);
      }
    }
    std::ranges::shuffle(moves, random_);
    moves.resize(std::min<size_t>(moves.size(), space_.Budget(kNeighbours)));

    std::vector<CandidatePtr> candidates = {leader};
    for (const auto& [knob, choice] : moves) {
      const std::optional<Point> point = space_.Move(start, knob, choice);
      CandidatePtr candidate = point ? space_.Evaluate(*point) : nullptr;
      if (IsWorthTrying(candidate)) candidates.push_back(std::move(candidate));
    }
    if (candidates.size() == 1) return nullptr;
    const std::vector<double> logs = model_.Predict(candidates);
    std::vector<Scored> promising;
    for (size_t i = 1; i < logs.size(); ++i) {
      if (logs[i] <= logs[0] + kNeighbourMargin) promising.push_back({candidates[i], logs[i]});
    }
    return Draw(promising);
  }

  CandidatePtr NeighbourOfLeader() {
    for (size_t i = 0; i < std::min(ranking_.size(), kLeaders); ++i) {
      if (CandidatePtr candidate = BestNeighbour(ranking_[i].candidate)) return candidate;
    }
    return nullptr;
  }

  // Polishes the best trial of a template other than the leading one. A template that trails by
  // little, or has had few trials, may yet win.
  CandidatePtr NeighbourOfRival() {
    if (ranking_.empty()) return nullptr;
    std::vector<int> trials(space_.family_count());
    for (const Observation& observation : history_.observations()) {
      if (const auto& point = observation.candidate->point) ++trials[point->family];
    }
    Scored best{};
    for (const auto& [candidate, time] : ranking_) {
      const int family = PointOf(*candidate).family;
      if (family == PointOf(*ranking_[0].candidate).family) continue;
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
    const std::vector<CandidatePtr> bests = BestPerFamily();
    const Point& start = PointOf(*bests[Below(1 + Below(bests.size()))]);
    CandidatePtr best;
    for (int left = space_.Budget(kJumps); left > 0; --left) {
      CandidatePtr candidate =
          space_.Evaluate(Mutate(start, std::clamp<size_t>(start.choices.size() / 2, 2, 8)));
      if (IsWorthTrying(candidate) &&
          (!best || candidate->estimate.seconds < best->estimate.seconds)) {
        best = std::move(candidate);
      }
    }
    return best;
  }

  Space& space_;
  const SearchHistory& history_;
  const std::vector<CandidatePtr>& optima_;
  Random& random_;
  bool learns_;
  CostModel model_;
  size_t learned_from_ = 0;
  size_t proposed_ = 0;
  std::vector<Observation> ranking_;
  std::vector<Scored> pool_;  // The pool holds untried candidates, the most promising first.
};

}  // namespace

std::unique_ptr<Strategy> MakeLearnedStrategy(const StrategyContext& context) {
  return std::make_unique<GuidedStrategy>(context, /*learns=*/true);
}

std::unique_ptr<Strategy> MakeAnalyticStrategy(const StrategyContext& context) {
  return std::make_unique<GuidedStrategy>(context, /*learns=*/false);
}

}  // namespace hone
