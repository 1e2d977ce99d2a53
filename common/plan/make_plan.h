#pragma once

#include "absl/status/statusor.h"
#include "common/plan/core/plan.h"

namespace hone {

// Applies a schedule to a workload. Returns InvalidArgument, naming the line and the reason, if the
// schedule is illegal on this target.
absl::StatusOr<Plan> MakePlan(const Workload& workload, const Schedule& schedule,
                              const Target& target);

}  // namespace hone
