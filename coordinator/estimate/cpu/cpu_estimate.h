#pragma once

#include "common/plan/core/plan.h"
#include "coordinator/estimate/core/estimate.h"

namespace hone::estimate {

// Adds up the nests as the busiest thread meets them. A nest takes as long as issuing its
// instructions or filling the caches, whichever is slower, and a share of the other.
Estimate EstimateOnCpu(const Plan& plan, const Target& target);

}  // namespace hone::estimate
