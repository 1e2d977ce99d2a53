#pragma once

#include "absl/status/statusor.h"
#include "common/workload/workload.h"
#include "hone/v1/worker.pb.h"

// The work that puts compiled kernels together. `whole` is the lease's workload.

namespace hone {

absl::StatusOr<v1::Library> PackageProgram(const v1::Lease& lease, const Workload& whole);

// The kernel has no `compiler` yet.
absl::StatusOr<v1::Kernel> JoinProgram(const v1::Lease& lease, const Workload& whole);

}  // namespace hone
