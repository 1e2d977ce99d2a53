#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "coordinator/space/space.h"

namespace hone {

struct Observation {
  CandidatePtr candidate;
  std::optional<double> time;  // The time is positive and finite, or absent if the trial failed.
};

// Returns `time` if it is positive and finite, and otherwise nothing, as for a failure.
std::optional<double> UsableTime(std::optional<double> time);

// Puts the fastest first, and failures last.
void SortByTime(std::vector<Observation>& observations);

// Records which candidates a search has proposed, and the results that it has observed.
class SearchHistory {
 public:
  void NoteProposed(CandidatePtr candidate);
  void NoteObserved(CandidatePtr candidate, std::optional<double> time);

  bool Tried(const PlannedCandidate& candidate) const { return keys_.contains(candidate.key); }
  bool TriedAlike(const PlannedCandidate& candidate) const {
    return alike_.contains(candidate.likeness);
  }

  // Returns the latest result of each observed candidate, in the order of their first results.
  const std::vector<Observation>& observations() const { return observations_; }

  // Returns how many results have been observed, counting those that replaced an earlier one.
  size_t results() const { return results_; }

  // Returns the proposed candidates that have no result yet, the oldest first.
  const std::vector<CandidatePtr>& pending() const { return pending_; }

  // Returns the observations that have a time and a point in the space, the fastest first.
  std::vector<Observation> Ranking() const;

  // Returns whether the observations from position `first` on have stopped gaining. A gain is a
  // best time 3% below that of the last gain. The search has stalled after 150 observations without
  // one, or after half as many as led up to the last gain if that is more: 200 after a gain at the
  // 400th.
  bool StalledSince(size_t first) const;

 private:
  void NoteTried(const PlannedCandidate& candidate);

  absl::flat_hash_set<uint64_t> keys_;
  absl::flat_hash_set<uint64_t> alike_;
  std::vector<Observation> observations_;
  absl::flat_hash_map<uint64_t, size_t> positions_;
  std::vector<CandidatePtr> pending_;
  size_t results_ = 0;
};

}  // namespace hone
