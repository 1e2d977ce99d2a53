#pragma once

#include "coordinator/queue/environment.h"
#include "coordinator/queue/subject.h"

namespace hone {

// Checks all that can be checked of a request without searching, and returns the job to store.
absl::StatusOr<StoredJob> AdmitJob(const Environment& env, const Subject& subject,
                                   v1::SubmitJobRequest request);

}  // namespace hone
