#pragma once

#include <span>

#include "coordinator/tuning/claims.h"
#include "coordinator/tuning/job_context.h"

namespace hone {

// Tunes the tasks that a job has on one target, which are these `parts` of its progress, and
// returns when they have ended or the job is stopped. All that it knows comes from the store, so
// another coordinator can go on in its place. A task that fails ends alone, and its failure is
// returned when the others have ended.
//
// With `one_machine`, the builders and runners take turns on the same cores.
absl::Status TuneTasks(const JobContext& context, Claims& claims, std::span<const int> parts,
                       bool one_machine);

}  // namespace hone
