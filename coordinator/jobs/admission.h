#pragma once

#include <vector>

#include "coordinator/request/environment.h"

namespace hone {

// What to store for a new job.
struct Admission {
  StoredJob job;
  std::vector<StoredSource> sources;  // Of its tasks.
};

// Checks all that can be checked of a request without searching.
absl::StatusOr<Admission> AdmitJob(const Environment& env, v1::SubmitJobRequest request);

}  // namespace hone
