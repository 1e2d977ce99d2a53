#include "coordinator/search/history.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace hone {
namespace {

// A time is a gain if it is below this fraction of the time at the last gain, since a smaller
// change may be noise. Small improvements count once they add up to this.
constexpr double kGain = 0.97;
constexpr size_t kLeastPatience = 150;

}  // namespace

std::optional<double> UsableTime(std::optional<double> time) {
  return time && *time > 0 && std::isfinite(*time) ? time : std::nullopt;
}

void SortByTime(std::vector<Observation>& observations) {
  std::ranges::stable_sort(observations, {}, [](const Observation& observation) {
    return observation.time.value_or(std::numeric_limits<double>::infinity());
  });
}

void SearchHistory::NoteProposed(CandidatePtr candidate) {
  NoteTried(*candidate);
  pending_.push_back(std::move(candidate));
}

void SearchHistory::NoteTried(const PlannedCandidate& candidate) {
  keys_.insert(candidate.key);
  alike_.insert(candidate.likeness);
}

void SearchHistory::NoteObserved(CandidatePtr candidate, std::optional<double> time) {
  NoteTried(*candidate);
  ++results_;
  std::erase_if(pending_, [&](const CandidatePtr& other) { return other->key == candidate->key; });
  const auto [position, added] = positions_.try_emplace(candidate->key, observations_.size());
  if (added) observations_.push_back({std::move(candidate)});
  observations_[position->second].time = UsableTime(time);
}

std::vector<Observation> SearchHistory::Ranking() const {
  std::vector<Observation> ranking;
  for (const Observation& observation : observations_) {
    if (observation.time && observation.candidate->point) ranking.push_back(observation);
  }
  SortByTime(ranking);
  return ranking;
}

bool SearchHistory::StalledSince(size_t first) const {
  double mark = std::numeric_limits<double>::infinity();
  size_t gained = first;
  for (size_t i = 0; i < observations_.size(); ++i) {
    const double time = observations_[i].time.value_or(mark);
    if (time >= mark * (i < first ? 1 : kGain)) continue;
    mark = time;
    gained = std::max(first, i + 1);
  }
  // A search that was still gaining late deserves a longer wait.
  return observations_.size() - gained >= std::max(kLeastPatience, (gained - first) / 2);
}

}  // namespace hone
