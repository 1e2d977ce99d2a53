#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/options.h"
#include "client/onnx/import.h"
#include "common/base/status.h"
#include "common/rpc/messages.h"
#include "common/workload/workload.h"
#include "hone/v1/tuning.pb.h"

// These functions make the parts of requests from the command line and the files that it names.
// Every refusal is InvalidArgument.

namespace hone {

struct LoadedWorkload {
  v1::WorkloadSpec spec;  // It has the source, so any release's coordinator reads the same.
  Workload workload;
  std::optional<ImportedModel> model;
};

// Says what to do about a model's unsupported operators. With kWarn, the rest of the model is
// loaded. kAllow does that with no warning, even if nothing is left.
enum class Unsupported : uint8_t { kRefuse, kWarn, kAllow };

// Checks the workload here, before any service is started.
absl::StatusOr<LoadedWorkload> LoadWorkload(const Options& options,
                                            Unsupported unsupported = Unsupported::kRefuse);

// Holds the schedule that the user chose for the whole workload, and the choices for a model's
// layers.
struct Choices {
  v1::ScheduleChoice schedule;
  v1::ModelOptions layers;
};
absl::StatusOr<Choices> LoadChoices(const Options& options, const LoadedWorkload& loaded);

v1::TargetOptions TargetOptionsOf(const Options& options);

// Reads the files of --input.
absl::StatusOr<InputMap> LoadInputs(const Options& options, const LoadedWorkload& loaded);

// Sets the fields that the requests for a job, for a kernel and for tasks have in common.
template <typename Request>
absl::Status SetWorkloadAndChoices(const Options& options, const LoadedWorkload& loaded,
                                   Request& request) {
  HONE_ASSIGN_OR_RETURN(Choices choices, LoadChoices(options, loaded));
  *request.mutable_workload() = loaded.spec;
  *request.mutable_target_options() = TargetOptionsOf(options);
  *request.mutable_schedule() = std::move(choices.schedule);
  if (loaded.spec.has_model()) *request.mutable_model_options() = std::move(choices.layers);
  return absl::OkStatus();
}

// Returns --name, or else the workload's name as a C identifier.
std::string LibraryName(const Options& options);

// Returns the line to type for `hone COMMAND` on the same workload, target and store, with `more`
// flags.
std::string CommandLine(const std::string& command, const Options& options,
                        const std::vector<std::string>& more = {});

}  // namespace hone
