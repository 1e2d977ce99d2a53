#pragma once

#include "common/plan/core/plan.h"
#include "coordinator/estimate/core/estimate.h"

namespace hone {

// Predicts a plan's time on the target from the plan alone, without compiling it.
Estimate EstimatePlan(const Plan& plan, const Target& target);

}  // namespace hone
