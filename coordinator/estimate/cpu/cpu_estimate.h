#pragma once

#include "common/plan/core/plan.h"
#include "coordinator/estimate/core/estimate.h"

namespace hone::estimate {

// Returns the sum of the nests' times on the busiest thread. A nest takes as long as the slowest of
// issuing its instructions and filling each cache, plus a fraction of the others.
Estimate EstimateOnCpu(const Plan& plan, const Target& target);

}  // namespace hone::estimate
