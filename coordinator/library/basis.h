#pragma once

#include <string>

#include "coordinator/dispatch/dispatcher.h"
#include "coordinator/request/task_graph.h"

// A basis stands for all that decides which kernels a request gets, other than the request itself.
// It is far cheaper to work out than the choice of kernels, so clients check their caches with it.

namespace hone {

// Returns the tasks of `graph` and the digest of their records. Call it before any best is looked
// up, so that a best which arrives meanwhile makes the basis stale.
absl::StatusOr<v1::Basis> BasisOf(Store& store, const Machines& machines, const TaskGraph& graph,
                                  const v1::TargetOptions& options);

// Returns what the `records_digest` of this basis would be now.
absl::StatusOr<std::string> RecordsDigest(Store& store, const Machines& machines,
                                          const v1::Basis& basis);

// Returns the present `builders_digest`. That of private services is empty, since they start a
// builder only when it has work, and their client knows the programs.
std::string BuildersDigest(const Machines& machines, const Dispatcher& dispatcher);

}  // namespace hone
