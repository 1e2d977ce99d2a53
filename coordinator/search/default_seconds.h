#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "common/target/target.h"
#include "common/workload/workload.h"

namespace hone {

// Returns the estimated time of the default schedule. With `most_plans`, the descent that finds
// that schedule stops early, which is quicker and tends to give a somewhat longer time.
absl::StatusOr<double> DefaultSeconds(const Workload& workload, const Target& target,
                                      std::optional<int> most_plans);

}  // namespace hone
