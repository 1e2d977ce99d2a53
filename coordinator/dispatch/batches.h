#pragma once

#include <string>

#include "common/target/target.h"
#include "hone/v1/worker.pb.h"

// These helpers write the batches that runners get, and read their results.

namespace hone {

inline constexpr const char* kBaselineId = "(baseline)";

// Returns `kernel` as a member of a batch, without the code that a runner does not load.
v1::Candidate BatchMember(const std::string& id, const v1::Kernel& kernel, const Target& target,
                          v1::Purpose purpose = v1::PURPOSE_TRIAL);

// Returns whether a failure may be due to the machine or to a job's limits, and not to the kernel.
bool IsCircumstantial(v1::Outcome outcome);

// Copies what a runner found into `record`.
void SetMeasurement(const v1::Measurement& measurement, const v1::WorkerInfo& runner,
                    v1::Record& record);

}  // namespace hone
