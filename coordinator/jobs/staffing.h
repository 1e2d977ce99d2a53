#pragma once

#include <string>

#include "absl/functional/function_ref.h"
#include "coordinator/jobs/job.h"

namespace hone {

// "a builder for cpu and a runner for ...", or nothing if both fit.
std::string MissingWorkers(WorkQueue& queue);

// Waits until the cluster says which target `text` means and has workers for it, and sets the
// queue's target. Whenever it looks, it gives `tell` the best text so far and what is missing.
absl::StatusOr<Target> AwaitWorkers(
    const Environment& env, LiveJob& job, std::string text, WorkQueue& queue,
    absl::FunctionRef<absl::Status(const std::string& target, const std::string& missing)> tell);

}  // namespace hone
