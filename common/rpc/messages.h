#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/workload/workload.h"
#include "hone/v1/tuning.pb.h"

namespace hone {

// Returns this release's version, as records and workers state it.
std::string_view HoneVersion();

// Returns `spec` with its source filled in, if it is an einsum or names a built-in workload. A
// user's kernel gets its language and its file's name.
absl::StatusOr<v1::WorkloadSpec> WithSource(v1::WorkloadSpec spec);

// Returns whether `spec` is a kernel of the user's own, and so is code.
bool IsUserKernel(const v1::WorkloadSpec& spec);

// Returns the ordinary workload that the formulas of a user's kernel make, if all its outputs have
// one. `workload` is what `spec` resolves to.
std::optional<v1::WorkloadSpec> FormulaOf(const v1::WorkloadSpec& spec, const Workload& workload);

// Returns the target that an empty text stands for: "cuda" for a user's CUDA kernel, and otherwise
// the empty text itself.
std::string TargetOrDefault(const std::string& text, const v1::WorkloadSpec& spec);

using InputMap = google::protobuf::Map<std::string, v1::InputData>;
inline constexpr size_t kMaxInputBytes = 256 << 20;

// Returns the tensor that real data may be given for under `name`, at the main point of any sizes.
absl::StatusOr<Tensor> TensorToGive(const Workload& workload, const std::string& name);
// Returns InvalidArgument unless each entry has the type and the shape of such a tensor.
absl::Status CheckInputs(const Workload& workload, const InputMap& inputs);

// Parses and checks `spec`. Every refusal is InvalidArgument.
absl::StatusOr<Workload> ResolveWorkload(const v1::WorkloadSpec& spec);

// Gives `spec` a model with a layer for each stage, if its `workload` cannot be one kernel because
// data decides one of its sizes.
void MakeModelIfNeeded(const Workload& workload, v1::WorkloadSpec& spec);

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
