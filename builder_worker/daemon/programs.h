#pragma once

#include "absl/status/statusor.h"
#include "common/workload/workload.h"
#include "hone/v1/worker.pb.h"

// These functions put compiled kernels together, as a library or as one kernel. `whole` is the
// lease's workload.

namespace hone {

absl::StatusOr<v1::Library> PackageProgram(const v1::Lease& lease, const Workload& whole);

// The caller fills in the kernel's `compiler`.
absl::StatusOr<v1::Kernel> JoinProgram(const v1::Lease& lease, const Workload& whole);

}  // namespace hone
