#pragma once

#include <string>

#include "absl/status/status.h"
#include "builder_worker/daemon/supervisor.h"
#include "common/rpc/worker_session.h"

namespace hone {

// Names all that decides a kernel's code beside its workload, schedule and target.
std::string CompilerName();

// The daemon's side of a lease: has a child do it, in its turn on the cores, and reports the
// result.
absl::Status Delegate(const v1::Lease& lease, Supervisor& supervisor, Reporter& reporter);

// A child's side: answers each Lease from its parent with a Report, until the parent is gone.
void ServeParent();

}  // namespace hone
