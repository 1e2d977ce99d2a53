#pragma once

#include <span>

#include "coordinator/jobs/job.h"
#include "coordinator/request/environment.h"

namespace hone {

// Does a job's work for one target, which is these `parts` of its progress, and returns when that
// has ended or the job is stopped. All that it knows comes from the store, so another coordinator
// can go on in its place. A task that fails ends alone, and is reported when the others have ended.
absl::Status TuneTarget(const Environment& env, LiveJob& job, std::span<const int> parts,
                        WorkQueue& queue);

}  // namespace hone
