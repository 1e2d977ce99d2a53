#pragma once

#include <span>
#include <vector>

#include "coordinator/search/cost_model.h"
#include "coordinator/search/leaders.h"

namespace hone {

// Keeps the untried candidates from which a cost model expects the largest improvement on the
// fastest trial, in order.
class Shortlist {
 public:
  // Scores and adds candidates, and keeps only the best 128 of all.
  void Add(std::span<const CandidatePtr> candidates, CostModel& model);

  // Returns the first `count` candidates, or all if there are fewer.
  std::vector<CandidatePtr> First(size_t count) const;

  // Returns all the candidates, and leaves the list empty.
  std::vector<CandidatePtr> TakeAll();

  // Returns the best candidate that is still worth trying, or null. The model may have been told of
  // pending trials since the candidates were added, but must not have learned again.
  CandidatePtr Best(const Leaders& leaders, CostModel& model);

 private:
  struct Entry {
    CandidatePtr candidate;
    double improvement;
  };

  std::vector<Entry> entries_;
};

}  // namespace hone
