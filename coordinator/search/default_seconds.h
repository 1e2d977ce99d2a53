#pragma once

#include "absl/status/statusor.h"
#include "common/rewrite/rewrites.h"
#include "common/target/target.h"
#include "common/workload/workload.h"

namespace hone {

// Returns the estimated time of about the default schedule. The descent that finds it stops after
// `most_plans`, and keeps to one variant unless `variant` is empty. Both make it quicker than
// DefaultSchedule, and tend to make the time somewhat longer.
absl::StatusOr<double> DefaultSeconds(const Workload& workload, const Target& target,
                                      const Rewrites& variant, int most_plans);

}  // namespace hone
