#include "coordinator/tuning/tournament.h"

#include <algorithm>
#include <set>
#include <utility>

#include "coordinator/dispatch/batches.h"

namespace hone {
namespace {

// A winner is ranked at no less than this share of the least time that any best has taken, but
// always a little ahead of the record that it beat.
constexpr double kLeastRankedShare = 0.85;
constexpr double kLeastGain = 0.999;
// Ratios to different references differ by about this much through noise alone.
constexpr double kRankingNoise = 1.03;
constexpr double kRematchCost = 1.02;
constexpr int kMaxChallenges = 3;

}  // namespace

std::vector<Candidate> Tournament::Judge(std::vector<Candidate> results) {
  std::vector<Candidate> to_store;
  for (Candidate& result : results) {
    const v1::Outcome outcome = result.record().outcome();
    if (result.challenges > 0) --open_challenges_;
    if (result.challenges > 0 && IsCircumstantial(outcome)) continue;
    // A stored record is not marked for running out of time, but it cannot stay the best unchecked.
    result.trial.only_deposed = !result.is_new && IsCircumstantial(outcome);
    if (outcome == v1::OUTCOME_OK) {
      Rank(result);
    } else if (!result.is_new) {
      wants_fastest_ = !measured_schedule_;
      former_bests_.erase(result.record().id());
    }
    to_store.push_back(result);
    if (!CondemnsBest(result)) continue;
    Candidate& best = to_store.emplace_back(Candidate{.trial = *best_, .is_new = false});
    best.record().set_outcome(outcome);
    best.record().set_message(result.record().message());
  }
  return to_store;
}

void Tournament::Rank(Candidate& result) {
  v1::Record& record = result.record();
  if (result.is_new && MeasuresBest()) {
    record.set_ranked_seconds(BestIsOfOtherData() ? record.seconds()
                                                  : RankedSeconds(best_->stored.record));
    return;
  }
  // The best's own schedule takes its place, so that the best has a time on this job's data.
  result.won |=
      result.is_new && BestIsOfOtherData() && record.schedule() == best_->stored.record.schedule();
  const auto reference = reference_seconds_.find(record.reference_id());
  const bool compared = reference != reference_seconds_.end() && record.ratio() > 0;
  record.set_ranked_seconds(compared ? record.ratio() * reference->second : record.seconds());
  if (!result.won) return;
  least_seconds_ = std::min(least_seconds_, record.seconds());
  if (compared) {
    // Wins in different states of the machine multiply to more than was really gained. Without a
    // floor, every later trial would rank ahead of every earlier one.
    const double floor =
        std::min(kLeastRankedShare * least_seconds_, kLeastGain * reference->second);
    record.set_ranked_seconds(std::max(record.ranked_seconds(), floor));
  }
  reference_seconds_[record.id()] = record.ranked_seconds();
  result.trial.beat = record.reference_id();
  winners_.push_back(result);
}

// A measurement of the best is a record of its own, but a fault that it shows is the best's too.
bool Tournament::CondemnsBest(const Candidate& result) const {
  const v1::Outcome outcome = result.record().outcome();
  if (!result.is_new || !MeasuresBest() || outcome == v1::OUTCOME_OK || IsCircumstantial(outcome)) {
    return false;
  }
  const auto& kernel = result.trial.kernel;
  return best_->kernel == nullptr || (kernel && kernel->object() == best_->kernel->object());
}

void Tournament::SetBest(std::optional<Trial> best) {
  best_ = std::move(best);
  if (!best_ || BestIsOfOtherData()) return;
  const v1::Record& record = best_->stored.record;
  reference_seconds_[record.id()] = RankedSeconds(record);
  least_seconds_ = std::min(least_seconds_, record.seconds());
  if (best_->kernel == nullptr) return;
  FormerBest& entry =
      former_bests_.try_emplace(record.id(), FormerBest{.least_seconds = record.seconds()})
          .first->second;
  entry.trial = *best_;
  entry.least_seconds = std::min(entry.least_seconds, record.seconds());
}

std::optional<Trial> Tournament::Incumbent() const { return MeasuresBest() ? std::nullopt : best_; }

std::vector<Candidate> Tournament::TakeChallenges(const std::optional<StoredRecord>& fastest) {
  const v1::Record& best = best_ ? best_->stored.record : v1::Record::default_instance();
  std::vector<Candidate> challengers;
  if (std::exchange(wants_fastest_, false) && fastest) {
    // The first correct trial becomes the best unopposed, so it has no reference.
    const bool unopposed = !best_ || (best.reference_id().empty() && best.job_id() == job_id_);
    if (unopposed || RankedSeconds(fastest->record) * kRankingNoise < RankedSeconds(best)) {
      challengers.push_back({.trial = {.stored = *fastest}});
    }
  }
  std::set<std::string> beaten = {best.reference_id()};
  for (const Candidate& winner : winners_) beaten.insert(winner.record().reference_id());
  for (Candidate& winner : std::exchange(winners_, {})) {
    if (!beaten.contains(winner.record().id())) challengers.push_back(std::move(winner));
  }
  std::erase_if(challengers, [&](const Candidate& challenger) {
    const v1::Record& record = challenger.record();
    return challenger.challenges >= kMaxChallenges || record.id() == best.id() ||
           (best_ && RankedSeconds(record) > RankedSeconds(best) * kRankingNoise);
  });
  for (Candidate& challenger : challengers) challenger = Challenge(std::move(challenger));
  return challengers;
}

std::optional<Candidate> Tournament::TakeRematch() {
  const auto best = best_ ? former_bests_.find(best_->stored.record.id()) : former_bests_.end();
  if (best == former_bests_.end() || open_challenges_ > 0) return std::nullopt;
  const auto claim = [](const auto& entry) {
    return entry.second.least_seconds * entry.second.handicap;
  };
  const auto owed = std::ranges::min_element(former_bests_, {}, claim);
  if (claim(*owed) >= best->second.least_seconds) return std::nullopt;
  owed->second.handicap *= kRematchCost;
  return Challenge({.trial = owed->second.trial});
}

Candidate Tournament::Compare(Trial trial) {
  return Challenge({.trial = std::move(trial), .purpose = v1::PURPOSE_COMPARE});
}

Candidate Tournament::Challenge(Candidate candidate) {
  ++open_challenges_;
  candidate.trial.beat.reset();
  return {.trial = std::move(candidate.trial),
          .purpose = candidate.purpose,
          .is_new = false,
          .challenges = candidate.challenges + 1};
}

}  // namespace hone
