#pragma once

#include "absl/status/statusor.h"
#include "coordinator/request/resolved_workload.h"
#include "coordinator/tuning/candidate.h"
#include "coordinator/tuning/job_context.h"

namespace hone {

// Returns hone's own kernel for the formula of a user's kernel, as a candidate to be compared with
// the user's best. It is the formula's best record under `ieee`, or else its default schedule.
absl::StatusOr<Candidate> GeneratedRival(const JobContext& context,
                                         const ResolvedWorkload& formula);

// Returns that candidate's result as Progress.generated has it.
absl::StatusOr<v1::Record> PresentRival(const ResolvedWorkload& formula, v1::Record result);

}  // namespace hone
