#include "coordinator/tuning/rematches.h"

#include <algorithm>

namespace hone {
namespace {

// Each rematch uses up this much of a lead.
constexpr double kRematchCost = 1.02;

}  // namespace

void Rematches::NoteBest(const Trial& best) {
  const v1::Record& record = best.stored.record;
  Entry& entry =
      bests_.try_emplace(record.id(), Entry{.least_seconds = record.seconds()}).first->second;
  entry.trial = best;
  entry.least_seconds = std::min(entry.least_seconds, record.seconds());
}

std::optional<Trial> Rematches::Take(const std::string& best_id) {
  const auto best = bests_.find(best_id);
  if (best == bests_.end()) return std::nullopt;
  Entry* owed = nullptr;
  double least = best->second.least_seconds;
  for (auto& [id, entry] : bests_) {
    if (entry.claim() >= least) continue;
    owed = &entry;
    least = entry.claim();
  }
  if (owed == nullptr) return std::nullopt;
  owed->handicap *= kRematchCost;
  return owed->trial;
}

}  // namespace hone
