#pragma once

#include "coordinator/jobs/job.h"

namespace hone {

// Does a job that measures a model for one target: it joins the kernels that a library would have
// into one, and has a runner time that. The result is `job_best` of this `part` of its progress.
absl::Status TimeModel(const Environment& env, LiveJob& job, int part, WorkQueue& queue);

}  // namespace hone
