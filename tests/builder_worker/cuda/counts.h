#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "common/schedule/schedule.h"
#include "common/target/target.h"
#include "common/workload/workload.h"
#include "tests/support/cuda_accesses.h"
#include "tests/support/cuda_machine_code.h"

// What can be counted of a CUDA kernel without a GPU. Only the launches of `run` count.
namespace hone {

struct CodeCounts {
  int launches = 0;
  int registers = 0;  // No launch gives a thread more than this.
  int spilled_bytes = 0;
  // Of the launches' loops on tensor cores, this one waits longest after its barrier.
  std::optional<MachineCode::MainLoop> main_loop;
};

// Compiles the kernel with NVRTC, and reads its machine code.
absl::StatusOr<CodeCounts> CountCode(const Workload& workload, const Schedule& schedule,
                                     const Target& target);

// Emulates up to `blocks` blocks of each launch, on zeros and at the largest sizes. Returns their
// counts, scaled to the whole grids.
absl::StatusOr<emulation::AccessCounts> CountAccesses(const Workload& workload,
                                                      const Schedule& schedule,
                                                      const Target& target, int blocks);

}  // namespace hone
