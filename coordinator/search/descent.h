#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/space/space.h"

namespace hone {

// Runs coordinate descent on the analytic estimate from each family's initial values, within a
// fixed number of plans, and returns where each descent ends, the best first. Families in which it
// finds nothing legal are left out, and if that is all of them it returns InvalidArgument.
absl::StatusOr<std::vector<CandidatePtr>> AnalyticOptima(Space& space);

}  // namespace hone
