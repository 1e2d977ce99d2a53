#pragma once

#include "common/plan/core/plan.h"
#include "coordinator/estimate/core/estimate.h"

namespace hone::estimate {

// Returns the sum of the launches' times. Each takes as long as its busiest multiprocessor, or as
// the device's memory if that is slower. The rates come from NVIDIA's documents, and have not been
// fitted to any measurement.
Estimate EstimateOnGpu(const Plan& plan, const Target& target);

}  // namespace hone::estimate
