#include "coordinator/model/budget.h"

#include <algorithm>

namespace hone {

double LikelyGain(const TaskStanding& task) {
  // Limits are those of f32 products and of memory, so they flatter some tasks and wrong others.
  constexpr double kLeastHeadroom = 0.1;
  constexpr double kMostHeadroom = 0.6;
  // A search's gains fall roughly as one over its trials, and faster while it finds nothing.
  constexpr double kHalvingTrials = 24;
  const double headroom =
      std::clamp(1 - (task.limit_seconds / task.seconds), kLeastHeadroom, kMostHeadroom);
  return task.calls * task.seconds * headroom /
         (1 + ((task.trials + task.trials_since_gain) / kHalvingTrials));
}

}  // namespace hone
