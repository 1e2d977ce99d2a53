#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/workload/workload.h"
#include "hone/v1/tuning.pb.h"

namespace hone {

// Returns this release's version, as records and workers state it.
std::string_view HoneVersion();

// Returns `spec` with its source filled in, if it is an einsum or names a built-in workload.
absl::StatusOr<v1::WorkloadSpec> WithSource(v1::WorkloadSpec spec);

// Parses and checks `spec`. Every refusal is InvalidArgument.
absl::StatusOr<Workload> ResolveWorkload(const v1::WorkloadSpec& spec);

v1::Signature SignatureOf(const Workload& workload, bool device_pointers);

v1::Error ToError(const absl::Status& status);
absl::Status FromError(const v1::Error& error);

// Returns whether a worker's error would recur, because the work is bad or the worker lacks
// something. Such an error goes to the user, and the work is not tried again.
bool IsRefusal(const absl::Status& error);

google::protobuf::Timestamp ToTimestamp(absl::Time time);
absl::Time FromTimestamp(const google::protobuf::Timestamp& timestamp);

// Returns "wrong result" for OUTCOME_WRONG_RESULT.
std::string OutcomeText(v1::Outcome outcome);

}  // namespace hone
