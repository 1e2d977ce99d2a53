#include "coordinator/search/leaders.h"

#include <algorithm>
#include <utility>

namespace hone {
namespace {

constexpr double kPlausible = 3;
constexpr size_t kOpeningTrials = 16;

}  // namespace

void Leaders::Update() {
  const size_t results = context_.history.results();
  if (std::exchange(results_, results) != results) ranking_ = context_.history.Ranking();
}

std::vector<CandidatePtr> Leaders::BestPerFamily() const {
  std::vector<CandidatePtr> bests;
  std::vector<bool> seen(context_.space.family_count());
  const auto offer = [&](const CandidatePtr& candidate) {
    const int family = PointOf(*candidate).family;
    if (!seen[family]) bests.push_back(candidate);
    seen[family] = true;
  };
  for (const Observation& observation : ranking_) offer(observation.candidate);
  for (const CandidatePtr& optimum : context_.optima) offer(optimum);
  return bests;
}

bool Leaders::IsWorthTrying(const CandidatePtr& candidate) const {
  const SearchHistory& history = context_.history;
  if (!candidate || history.TriedAlike(*candidate) || history.Tried(*candidate)) return false;
  const PlannedCandidate& fastest = ranking_.empty() ? *context_.optima[0] : *ranking_[0].candidate;
  return candidate->estimate.seconds <= kPlausible * fastest.estimate.seconds;
}

CandidatePtr Leaders::NextOpening() const {
  for (size_t i = 0; i < std::min(context_.optima.size(), kOpeningTrials); ++i) {
    if (IsWorthTrying(context_.optima[i])) return context_.optima[i];
  }
  return nullptr;
}

}  // namespace hone
