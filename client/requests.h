#pragma once

#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "client/options.h"
#include "common/workload/workload.h"
#include "hone/v1/tuning.pb.h"

// The parts of requests, from the command line and the files that it names. Every refusal is
// InvalidArgument.

namespace hone {

struct LoadedWorkload {
  v1::WorkloadSpec spec;  // With its source, so that any release's coordinator reads the same.
  Workload workload;
};

// Checks the workload here, before any service is started.
absl::StatusOr<LoadedWorkload> LoadWorkload(const Options& options);

absl::StatusOr<v1::ScheduleChoice> LoadScheduleChoice(const Options& options);

v1::TargetOptions TargetOptionsOf(const Options& options);

// Sets the workload and the one target, which many kinds of request have alike.
template <typename Request>
absl::Status SetWorkloadAndTarget(const Options& options, Request& request) {
  absl::StatusOr<LoadedWorkload> loaded = LoadWorkload(options);
  if (!loaded.ok()) return loaded.status();
  *request.mutable_workload() = std::move(loaded->spec);
  request.set_target(options.target());
  *request.mutable_target_options() = TargetOptionsOf(options);
  return absl::OkStatus();
}

// --name, or else the workload's name as a C identifier.
std::string LibraryName(const Options& options);

// The line to type for `hone COMMAND` on the same workload, target and store, with `more` flags.
std::string CommandLine(const std::string& command, const Options& options,
                        const std::vector<std::string>& more = {});

}  // namespace hone
