// Gives a runner on the first GPU each planted fault, with a right kernel after it. Prints a line
// for each, and exits with 0 if it caught every fault and went on.

#include <cstdio>

#include "absl/strings/str_format.h"
#include "common/base/status.h"
#include "gpu_check/planted.h"
#include "runner_agent/cuda/cuda_backend.h"
#include "runner_agent/sandbox_main.h"

namespace hone {
namespace {

absl::Status CatchPlantedFaults() {
  HONE_ASSIGN_OR_RETURN(std::unique_ptr<Backend> backend, MakeCudaBackend(0));
  const std::vector<PlantedFault> faults = PlantedFaults();
  std::vector<std::string> names;
  for (const PlantedFault& fault : faults) names.insert(names.end(), {fault.kernel, "wide"});
  HONE_ASSIGN_OR_RETURN(const Batch batch, PlantedBatch(backend->target(), names));

  std::vector<absl::Status> outcomes;
  HONE_RETURN_IF_ERROR(Runner(std::move(backend)).Run(batch, [&](const TrialResult& result) {
    outcomes.push_back(result.timing.status());
  }));
  if (outcomes.size() != names.size()) {
    return absl::InternalError(
        absl::StrFormat("a right kernel failed: %s", outcomes.back().message()));
  }
  int missed = 0;
  for (size_t i = 0; i < faults.size(); ++i) {
    const absl::Status& outcome = outcomes[2 * i];
    const absl::Status& next = outcomes[(2 * i) + 1];
    const bool caught = faults[i].IsReportedBy(outcome);
    absl::PrintF("%s %s: %s\n", caught ? "caught" : "MISSED", faults[i].kernel, outcome.message());
    if (!next.ok()) absl::PrintF("FAILED the right kernel after it: %s\n", next.message());
    missed += caught && next.ok() ? 0 : 1;
  }
  if (missed == 0) return absl::OkStatus();
  return absl::InternalError(absl::StrFormat("%d of %d faults went wrong", missed, faults.size()));
}

}  // namespace
}  // namespace hone

int main(int argc, char** argv) {
  hone::ServeIfSandboxChild(argc, argv);
  const absl::Status status = hone::CatchPlantedFaults();
  if (!status.ok()) absl::PrintF("%s\n", status.message());
  return status.ok() ? 0 : 1;
}
