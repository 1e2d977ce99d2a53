#pragma once

#include "coordinator/request/targets.h"
#include "coordinator/tuning/job_context.h"

namespace hone {

// Does a job that measures a model for one target: it joins the kernels that a library would have
// into one, and has a runner time that. The result is `job_best` of this `part` of its progress.
absl::Status TimeModel(const JobContext& context, Dispatcher& dispatcher, const Machines& machines,
                       int part);

}  // namespace hone
