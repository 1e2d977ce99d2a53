#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/space/space.h"

namespace hone {

// Where coordinate descent on the analytic cost leads from each template's initial values, within
// a fixed number of plans; the best first. InvalidArgument if it finds nothing legal.
absl::StatusOr<std::vector<CandidatePtr>> AnalyticOptima(Space& space);

}  // namespace hone
