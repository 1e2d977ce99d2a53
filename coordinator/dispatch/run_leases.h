#pragma once

#include <functional>
#include <string>
#include <vector>

#include "coordinator/dispatch/dispatcher.h"

namespace hone {

// A wait calls this again and again, with the kind of worker that is missing if one is. An error
// ends the wait.
using KeepWaiting = std::function<absl::Status(const std::string& missing)>;

// Has workers of one kind do `leases` side by side, and returns the event with each one's result.
// A lease that is refused has the `error` in its report, and one that cost too many workers a
// `compile_failure`. NotFound from `keep_waiting` gives up only the leases that are still open, and
// becomes their `error`. Any other error fails the call.
absl::StatusOr<std::vector<LeaseEvent>> RunLeases(WorkQueue& queue,
                                                  const std::vector<v1::Lease>& leases,
                                                  const KeepWaiting& keep_waiting);

// Returns the refusal or the failure in such a report.
absl::Status LeaseStatus(const v1::Report& report);

}  // namespace hone
