#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/space/space.h"

namespace hone {

inline constexpr int kDescentPlans = 600;

// Runs coordinate descent on the analytic estimate from each family's initial values, within about
// `most_plans` plans, and returns where each descent ends, the best first. Families in which it
// finds nothing legal are left out, and if that is all of them it returns InvalidArgument.
absl::StatusOr<std::vector<CandidatePtr>> AnalyticOptima(Space& space,
                                                         int most_plans = kDescentPlans);

}  // namespace hone
