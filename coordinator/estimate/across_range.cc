#include "coordinator/estimate/across_range.h"

#include <cmath>

#include "common/plan/make_plan.h"
#include "common/workload/sizes.h"

namespace hone {

RangeEstimator::RangeEstimator(Workload workload) : workload_(std::move(workload)) {
  if (workload_.sizes.empty()) return;
  for (const auto& [point, weight, in_bucket] : TimedPoints(workload_)) {
    points_.emplace_back(AtPoint(workload_, point), weight);
  }
}

std::optional<Estimate> RangeEstimator::Of(const Schedule& schedule, const Plan& plan,
                                           const Target& target) const {
  if (points_.empty()) return EstimatePlan(plan, target);
  std::optional<Estimate> main;
  double logarithms = 0;
  double weights = 0;
  double main_operations = 0;
  for (const auto& [fixed, weight] : points_) {
    // A step may be illegal at a point only because a loop has a single iteration there.
    const absl::StatusOr<Plan> own = MakePlan(fixed, schedule, target);
    if (!own.ok()) continue;
    const Estimate estimate = EstimatePlan(*own, target);
    const double operations = CountAllOperations(fixed) + 1;
    if (!main) {
      main = estimate;
      main_operations = operations;
    }
    logarithms += weight * std::log(estimate.seconds * main_operations / operations);
    weights += weight;
  }
  if (main) main->seconds = std::exp(logarithms / weights);
  return main;
}

}  // namespace hone
