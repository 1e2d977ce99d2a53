// The default strategy, which is Bayesian optimisation. It proposes the candidate from which the
// cost model expects the largest improvement on the fastest trial.

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "coordinator/search/cost_model.h"
#include "coordinator/search/features.h"
#include "coordinator/search/leaders.h"
#include "coordinator/search/shortlist.h"
#include "coordinator/search/strategy.h"
#include "coordinator/search/variation.h"

namespace hone {
namespace {

// A search with no estimate starts with at least this many trials that the model does not choose.
// At least kLeastScattered of them are random, since hints alone cannot show that they are bad.
constexpr size_t kUnguidedTrials = 8;
constexpr size_t kLeastScattered = 2;
constexpr size_t kScatterChoices = 8;

// After kTrialsBeforeProbes results, one proposal in kProbeEvery may try a value of a knob that the
// last kProbeWindow trials lack.
constexpr size_t kTrialsBeforeProbes = 24;
constexpr int kProbeEvery = 4;
constexpr size_t kProbeWindow = 64;

// Each step of the hunt for candidates makes this many points, or half as many if each needs a
// plan.
constexpr int kPointsPerStep = 96;
constexpr int kHuntGenerations = 3;
constexpr size_t kHuntParents = 8;
constexpr int kNeighbourReach = 16;
constexpr size_t kRelatedLeaders = 16;

// The model learns again, and there is a new hunt, when one result in kResultsPerNews is new, or
// after kProposalsPerHunt proposals. It is told of the latest kMaxPending trials under way.
constexpr size_t kResultsPerNews = 64;
constexpr int kProposalsPerHunt = 16;
constexpr size_t kMaxPending = 64;

class LearnedStrategy final : public Strategy {
 public:
  explicit LearnedStrategy(const StrategyContext& context)
      : context_(context),
        space_(context.space),
        history_(context.history),
        random_(context.random),
        leaders_(context),
        analytic_(MakeAnalyticStrategy(context)) {}

  CandidatePtr Next() override {
    leaders_.Update();
    if (CandidatePtr opening = leaders_.NextOpening()) return opening;
    if (history_.observations().empty())
      return space_.HasEstimate() ? analytic_->Next() : Scattered();
    if (NeedsScattered()) {
      if (CandidatePtr candidate = Scattered()) return candidate;
    }
    CostModel& model = Model();
    const size_t news = history_.results() - results_learned_;
    const bool is_current = news * kResultsPerNews <= history_.observations().size() &&
                            proposals_since_hunt_ < kProposalsPerHunt;
    if (!is_current || !shortlist_.Best(leaders_, model)) {
      Learn(model);
      Hunt(model);
    }
    CandidatePtr best = ++proposals_ % kProbeEvery == 1 ? Probe(model) : nullptr;
    if (!best) best = shortlist_.Best(leaders_, model);
    if (best) model.NotePending(*best);
    ++proposals_since_hunt_;
    return best;
  }

 private:
  bool NeedsScattered() const {
    const size_t tried = history_.observations().size() + history_.pending().size();
    const size_t seeds = 1 + context_.related.size();
    return !space_.HasEstimate() && tried < std::max(kUnguidedTrials, seeds + kLeastScattered);
  }

  // Returns, of a few random candidates, the one with the most round values. Returns null if none
  // of them is new.
  CandidatePtr Scattered() {
    std::vector<CandidatePtr> starts = context_.optima;
    if (!history_.pending().empty()) starts.push_back(history_.pending().back());
    CandidatePtr best;
    int64_t most = -1;
    for (const Point& point : Scatter(space_, starts, kScatterChoices, random_)) {
      CandidatePtr candidate = space_.Evaluate(point);
      const int64_t round = std::ranges::count_if(space_.ValuesAt(point), IsRound);
      if (round <= most || !leaders_.IsWorthTrying(candidate)) continue;
      best = std::move(candidate);
      most = round;
    }
    return best;
  }

  // Returns the most promising step from the fastest trial to an adjacent value that no recent
  // trial has, or null. A model can think ill of a value for no better reason than that it has
  // never seen it, and would then never find out.
  CandidatePtr Probe(CostModel& model) {
    const std::span<const Observation> observed = history_.observations();
    if (observed.size() < kTrialsBeforeProbes || leaders_.ranking().empty()) return nullptr;
    const PlannedCandidate& fastest = *leaders_.ranking()[0].candidate;
    absl::flat_hash_set<std::pair<size_t, int>> seen;
    const auto note = [&](const PlannedCandidate& trial) {
      if (!trial.point || trial.point->family != PointOf(fastest).family) return;
      for (size_t knob = 0; knob < trial.point->choices.size(); ++knob)
        seen.emplace(knob, trial.point->choices[knob]);
    };
    note(fastest);
    for (const Observation& trial : observed.last(std::min(observed.size(), kProbeWindow)))
      note(*trial.candidate);
    for (const CandidatePtr& trial : history_.pending()) note(*trial);

    std::vector<CandidatePtr> steps;
    for (const Point& point :
         Neighbours(space_, PointOf(fastest), /*reach=*/1, PointsPerStep(), random_)) {
      bool is_new = false;
      for (size_t knob = 0; knob < point.choices.size(); ++knob)
        is_new |= !seen.contains({knob, point.choices[knob]});
      if (CandidatePtr candidate = is_new ? space_.Evaluate(point) : nullptr)
        steps.push_back(std::move(candidate));
    }
    Shortlist shortlist;
    shortlist.Add(steps, model);
    return shortlist.Best(leaders_, model);
  }

  size_t PointsPerStep() const {
    return space_.Budget(kPointsPerStep / (space_.HasEstimate() ? 2 : 1));
  }

  // The model is made at the first call, since a short search never needs it.
  CostModel& Model() {
    return model_ ? *model_ : model_.emplace(space_, *context_.optima[0], context_.related);
  }

  void Learn(CostModel& model) {
    model.Learn(history_.observations());
    results_learned_ = history_.results();
    const std::span<const CandidatePtr> pending = history_.pending();
    for (const CandidatePtr& candidate : pending.last(std::min(pending.size(), kMaxPending))) {
      model.NotePending(*candidate);
    }
  }

  // Fills the shortlist. The space is too large to score whole, so this scores points near the
  // fastest trials and far from them, and then breeds the most promising for a few generations.
  void Hunt(CostModel& model) {
    proposals_since_hunt_ = 0;
    considered_.clear();
    Consider(shortlist_.TakeAll(), model);
    Consider(RelatedLeaders(), model);

    const size_t count = PointsPerStep();
    const std::vector<CandidatePtr> bests = leaders_.BestPerFamily();
    std::vector<CandidatePtr> parents;
    for (size_t i = 0; i < kHuntParents; ++i) {
      if (i < leaders_.ranking().size()) parents.push_back(leaders_.ranking()[i].candidate);
      if (i % 2 == 0) parents.push_back(bests[Below(bests.size(), random_)]);
    }
    Consider(Neighbours(space_, PointOf(*bests[0]), kNeighbourReach, count, random_), model);
    // An estimate rules out most random points, so few are worth their plans.
    Consider(Scatter(space_, parents, space_.HasEstimate() ? count / 4 : count, random_), model);
    for (int generation = 0; generation < kHuntGenerations; ++generation) {
      Consider(Breed(space_, parents, count, random_), model);
      if (!considered_.empty()) parents = shortlist_.First(kHuntParents);
    }
  }

  std::vector<CandidatePtr> RelatedLeaders() const {
    std::vector<CandidatePtr> leaders;
    for (const std::vector<Observation>& trials : context_.related) {
      for (size_t i = 0; i < std::min(trials.size(), kRelatedLeaders); ++i)
        leaders.push_back(trials[i].candidate);
    }
    return leaders;
  }

  void Consider(const std::vector<Point>& points, CostModel& model) {
    std::vector<CandidatePtr> candidates;
    candidates.reserve(points.size());
    for (const Point& point : points) candidates.push_back(space_.Evaluate(point));
    Consider(std::move(candidates), model);
  }

  void Consider(std::vector<CandidatePtr> candidates, CostModel& model) {
    std::erase_if(candidates, [this](const CandidatePtr& candidate) {
      return !leaders_.IsWorthTrying(candidate) || !considered_.insert(candidate->likeness).second;
    });
    shortlist_.Add(candidates, model);
  }

  StrategyContext context_;
  Space& space_;
  const SearchHistory& history_;
  Random& random_;
  Leaders leaders_;
  std::unique_ptr<Strategy> analytic_;  // This follows the estimate until there is a result.
  std::optional<CostModel> model_;
  size_t results_learned_ = 0;
  int proposals_since_hunt_ = 0;
  size_t proposals_ = 0;
  Shortlist shortlist_;
  absl::flat_hash_set<uint64_t> considered_;  // These are the likenesses that this hunt has scored.
};

}  // namespace

std::unique_ptr<Strategy> MakeLearnedStrategy(const StrategyContext& context) {
  return std::make_unique<LearnedStrategy>(context);
}

}  // namespace hone
