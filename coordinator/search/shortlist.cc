#include "coordinator/search/shortlist.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>

namespace hone {
namespace {

constexpr size_t kShortlistSize = 128;
constexpr size_t kRescoredAtOnce = 16;
// A model that is fitted to a few trials is surer than it should be, so its deviations are widened.
constexpr double kBoldness = 1.7;

double ExpectedImprovement(double lead, double deviation) {
  const double z = lead / deviation;
  const double density = std::exp(-z * z / 2) * std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  return lead * NormalShareBelow(z) + deviation * density;
}

}  // namespace

void Shortlist::Add(std::span<const CandidatePtr> candidates, CostModel& model) {
  const std::vector<CostModel::Prediction> predictions = model.Predict(candidates);
  for (size_t i = 0; i < candidates.size(); ++i) {
    const auto [speed, deviation, success] = predictions[i];
    entries_.push_back({candidates[i], success * ExpectedImprovement(speed - model.best_speed(),
                                                                     kBoldness * deviation)});
  }
  std::ranges::stable_sort(entries_, std::greater(), &Entry::improvement);
  entries_.resize(std::min(entries_.size(), kShortlistSize));
}

std::vector<CandidatePtr> Shortlist::First(size_t count) const {
  std::vector<CandidatePtr> first(std::min(count, entries_.size()));
  for (size_t i = 0; i < first.size(); ++i) first[i] = entries_[i].candidate;
  return first;
}

std::vector<CandidatePtr> Shortlist::TakeAll() {
  std::vector<CandidatePtr> all = First(entries_.size());
  entries_.clear();
  return all;
}

// A pending trial can only lower what the others are expected to gain. So the first entry is the
// best as soon as its own score is fresh, and most entries need not be scored again.
CandidatePtr Shortlist::Best(const Leaders& leaders, CostModel& model) {
  std::erase_if(entries_,
                [&](const Entry& entry) { return !leaders.IsWorthTrying(entry.candidate); });
  if (entries_.empty()) return nullptr;
  std::vector<CandidatePtr> fresh;
  while (std::ranges::count(fresh, entries_[0].candidate) == 0) {
    const std::vector<CandidatePtr> first = First(kRescoredAtOnce);
    entries_.erase(entries_.begin(), entries_.begin() + std::ssize(first));
    Add(first, model);
    fresh.insert(fresh.end(), first.begin(), first.end());
  }
  return entries_[0].candidate;
}

}  // namespace hone
