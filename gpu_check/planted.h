#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runner_agent/device/failure.h"
#include "runner_agent/runner.h"

// These are CUDA kernels of one small workload, each with a fault that a runner must catch. They
// serve a real GPU and the test driver alike.
namespace hone {

struct PlantedFault {
  std::string kernel;
  Failure failure;
  std::string message;  // The failure's message must contain this.

  bool IsReportedBy(const absl::Status& outcome) const;
};

// Lists the faults. The last is a kernel that never ends.
std::vector<PlantedFault> PlantedFaults();

// Returns a batch whose candidates are the named kernels: those of the faults, and "plain" and
// "wide", which are right. The baseline is "plain". It needs NVRTC unless the target is emulated.
absl::StatusOr<Batch> PlantedBatch(const Target& target, const std::vector<std::string>& names);

}  // namespace hone
