#pragma once

#include <string>

#include "absl/status/status.h"
#include "builder_worker/daemon/supervisor.h"
#include "builder_worker/user/host_compiler.h"
#include "common/rpc/worker_session.h"

namespace hone {

// Returns text that identifies all that decides a kernel's code, apart from its workload, schedule
// and target.
std::string CompilerName();

// Has a child do a lease's work, and reports the result. It holds the host's core lock meanwhile,
// so that no timing is disturbed.
absl::Status Delegate(const v1::Lease& lease, Supervisor& supervisor, Reporter& reporter);

// This is the child's main loop. It answers each Lease from its parent with a Report, until the
// parent is gone.
void ServeParent(const CompilerLimits& limits);

}  // namespace hone
