#pragma once

#include "coordinator/tuning/job_context.h"

namespace hone {

// Does a job that measures one schedule of a plain workload. The result is stored as a trial, may
// become the best, and is the `job_best` of this `part` of the job's progress.
absl::Status MeasureSchedule(const JobContext& context, int part);

}  // namespace hone
