#pragma once

#include "coordinator/queue/environment.h"
#include "coordinator/queue/job.h"
#include "coordinator/queue/subject.h"

namespace hone {

// Does a job's work for one target, going on from `progress`, and returns when that has ended or
// the job is stopped. All that it knows comes from the store, so another coordinator can go on in
// its place.
absl::Status TuneTarget(const Environment& env, LiveJob& job, const Subject& subject, int part,
                        v1::Progress progress, WorkQueue& queue);

}  // namespace hone
