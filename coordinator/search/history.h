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
  std::optional<double> time;  // Positive and finite; nothing if the trial failed.
};

// What a search has proposed and observed.
class SearchHistory {
 public:
  void NoteProposed(const PlannedCandidate& candidate);
  void NoteObserved(CandidatePtr candidate, std::optional<double> time);

  bool Tried(const PlannedCandidate& candidate) const { return keys_.contains(candidate.key); }
  bool TriedAlike(const PlannedCandidate& candidate) const {
    return alike_.contains(candidate.likeness);
  }

  // One for each candidate, in the order of first results.
  const std::vector<Observation>& observations() const { return observations_; }

  // The timed candidates that have a point, the fastest first.
  std::vector<Observation> Ranking() const;

  // Whether the observations from `first` on have gone on for long enough without a gain.
  bool StalledSince(size_t first) const;

 private:
  absl::flat_hash_set<uint64_t> keys_;
  absl::flat_hash_set<uint64_t> alike_;
  std::vector<Observation> observations_;
  absl::flat_hash_map<uint64_t, size_t> positions_;
};

}  // namespace hone
