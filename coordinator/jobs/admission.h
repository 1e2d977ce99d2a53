#pragma once

#include <vector>

#include "coordinator/jobs/job.h"

namespace hone {

// What to store for a new job.
struct Admission {
  StoredJob job;
  std::vector<StoredSource> sources;  // These are its tasks' workloads.
};

// Checks all that can be checked of a request without searching.
absl::StatusOr<Admission> AdmitJob(const JobServices& services, v1::SubmitJobRequest request);

}  // namespace hone
