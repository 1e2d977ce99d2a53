#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "common/plan/core/plan.h"
#include "coordinator/estimate/estimate.h"

namespace hone {

// Estimates the schedules of one workload, which may have sizes. The estimate itself knows none, so
// such a workload is planned again at each of its timed points.
class RangeEstimator {
 public:
  explicit RangeEstimator(Workload workload);

  const Workload& workload() const { return workload_; }

  // Returns the estimate for a schedule and its plan. With sizes, the time is the weighted
  // geometric mean over the points, and all else is that of the main point.
  std::optional<Estimate> Of(const Schedule& schedule, const Plan& plan,
                             const Target& target) const;

 private:
  Workload workload_;
  std::vector<std::pair<Workload, double>> points_;  // Each has its weight.
};

}  // namespace hone
