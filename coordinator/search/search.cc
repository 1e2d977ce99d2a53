#include "coordinator/search/search.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/workload/source.h"
#include "coordinator/search/buckets.h"
#include "coordinator/search/cost_model.h"
#include "coordinator/search/descent.h"
#include "coordinator/search/strategy.h"
#include "coordinator/space/template_space.h"

namespace hone {
namespace {

using StrategyFactory = std::unique_ptr<Strategy> (*)(const StrategyContext&);

constexpr size_t kMaxHints = 8;
constexpr size_t kLeastRelatedTimes = 4;
// After this many points, or this many plans, in a row with nothing new and legal, the space counts
// as used up.
constexpr int kMaxFruitlessPoints = 200000;
constexpr int kMaxFruitlessPlans = 10000;

absl::StatusOr<StrategyFactory> FindStrategy(const std::string& name) {
  static constexpr std::pair<const char*, StrategyFactory> kStrategies[] = {
      {"learned", MakeLearnedStrategy},
      {"analytic", MakeAnalyticStrategy},
      {"random", MakeRandomStrategy},
      {"grid", MakeGridStrategy}};
  std::vector<std::string> names;
  for (const auto& [known, factory] : kStrategies) {
    if (name.empty() || name == known) return factory;
    names.emplace_back(known);
  }
  return absl::InvalidArgumentError(absl::StrCat("unknown search strategy '", name, "' (there are ",
                                                 absl::StrJoin(names, ", "), ")",
                                                 SuggestName(name, names)));
}

// Moves each related trial to the nearest point of the space. Where several land on one point, the
// one that is exactly there counts, or else the first. Lists with too few times are dropped.
std::vector<std::vector<Observation>> RelatedObservations(
    Space& space, std::span<const std::vector<RelatedTrial>> related) {
  std::vector<std::vector<Observation>> lists;
  for (const std::vector<RelatedTrial>& trials : related) {
    SearchHistory history;
    for (const auto& [schedule, time] : trials) {
      CandidatePtr candidate = space.Recognise(schedule);
      if (!candidate || !candidate->point) {
        candidate = space.Nearest(schedule);
        if (!candidate || history.Tried(*candidate)) continue;
      }
      history.NoteObserved(std::move(candidate), time);
    }
    if (history.Ranking().size() < kLeastRelatedTimes) continue;
    SortByTime(lists.emplace_back(history.observations()));
  }
  return lists;
}

class SpaceSearch final : public Search {
 public:
  SpaceSearch(std::unique_ptr<Space> space, std::vector<CandidatePtr> optima,
              StrategyFactory factory, const SearchOptions& options)
      : space_(std::move(space)),
        optima_(std::move(optima)),
        related_(RelatedObservations(*space_, options.related)),
        seeds_{optima_[0]},
        random_(options.seed),
        grid_(*space_),
        strategy_(factory({*space_, history_, optima_, related_, random_})) {
    for (const std::string& hint : options.hints) {
      if (seeds_.size() > kMaxHints) break;
      CandidatePtr nearest = space_->Nearest(hint);
      if (nearest && std::ranges::count(seeds_, nearest) == 0) seeds_.push_back(std::move(nearest));
    }
  }

  std::vector<std::string> Propose(int count) override {
    if (!inherited_) {
      inherited_ = history_.observations().size();
      // Without a new seed, a resumed search would draw again all the points that it has already
      // tried.
      random_.seed(random_() + *inherited_);
    }
    std::vector<std::string> schedules;
    while (std::ssize(schedules) < count) {
      const CandidatePtr candidate = Next();
      if (!candidate) break;
      history_.NoteProposed(candidate);
      schedules.push_back(space_->Text(*candidate));
    }
    return schedules;
  }

  void Observe(const std::string& schedule, std::optional<double> time) override {
    // Text that is no legal schedule can never be proposed, so there is nothing to remember.
    if (CandidatePtr candidate = space_->Recognise(schedule)) {
      history_.NoteObserved(std::move(candidate), time);
    }
  }

  bool Converged() const override { return inherited_ && history_.StalledSince(*inherited_); }

  std::optional<double> ModelAccuracy() const override {
    return HeldOutAccuracy(*space_, *optima_[0], history_.observations());
  }

 private:
  CandidatePtr Next() {
    for (const CandidatePtr& seed : seeds_) {
      if (!history_.Tried(*seed)) return seed;
    }
    if (used_up_) return nullptr;
    if (CandidatePtr candidate = strategy_->Next()) return candidate;
    const int64_t limit = space_->evaluations() + space_->Budget(kMaxFruitlessPlans);
    for (int left = space_->Budget(kMaxFruitlessPoints); left > 0 && space_->evaluations() < limit;
         --left) {
      const std::optional<Point> point = grid_.Next();
      if (!point) break;
      CandidatePtr candidate = space_->Evaluate(*point);
      if (candidate && !history_.Tried(*candidate)) return candidate;
    }
    used_up_ = true;
    return nullptr;
  }

  std::unique_ptr<Space> space_;
  std::vector<CandidatePtr> optima_;
  std::vector<std::vector<Observation>> related_;
  // These are proposed first: the default schedule, and then the hints.
  std::vector<CandidatePtr> seeds_;

  SearchHistory history_;
  Random random_;
  Grid grid_;
  std::unique_ptr<Strategy> strategy_;
  std::optional<size_t> inherited_;  // This many observations came before the first proposal.
  bool used_up_ = false;
};

}  // namespace

absl::StatusOr<std::string> DefaultSchedule(const Workload& workload, const Target& target,
                                            const std::optional<std::string>& user_template) {
  std::vector<std::string> schedules;
  for (const Workload& part :
       user_template ? std::vector{workload} : PartsOfRange(workload, target)) {
    HONE_ASSIGN_OR_RETURN(const auto space, MakeTemplateSpace(part, target, user_template));
    HONE_ASSIGN_OR_RETURN(const std::vector<CandidatePtr> optima, AnalyticOptima(*space));
    schedules.push_back(space->Text(*optima[0]));
  }
  return JoinParts(workload, target, schedules);
}

absl::StatusOr<std::unique_ptr<Search>> Search::Create(const Workload& workload,
                                                       const Target& target,
                                                       const SearchOptions& options) {
  std::vector<std::unique_ptr<Search>> searches;
  for (const Workload& part :
       options.user_template ? std::vector{workload} : PartsOfRange(workload, target)) {
    HONE_ASSIGN_OR_RETURN(auto space, MakeTemplateSpace(part, target, options.user_template));
    HONE_ASSIGN_OR_RETURN(searches.emplace_back(), Over(std::move(space), options));
  }
  return SearchInParts(workload, target, std::move(searches));
}

absl::StatusOr<std::unique_ptr<Search>> Search::Over(std::unique_ptr<Space> space,
                                                     const SearchOptions& options) {
  HONE_ASSIGN_OR_RETURN(const StrategyFactory factory, FindStrategy(options.strategy));
  HONE_ASSIGN_OR_RETURN(std::vector<CandidatePtr> optima, AnalyticOptima(*space));
  return std::make_unique<SpaceSearch>(std::move(space), std::move(optima), factory, options);
}

}  // namespace hone
