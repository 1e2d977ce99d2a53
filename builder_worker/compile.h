#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "common/schedule/schedule.h"
#include "common/target/target.h"
#include "common/workload/workload.h"

namespace hone {

// A compiled kernel. For a CPU, `code` is a position-independent ELF object that defines the
// KernelFunctions `<symbol>_prepare` and `<symbol>_run` as weak symbols, and needs at most libc and
// libm. For CUDA it is a CudaImage.
struct KernelObject {
  // The symbol is a hash of the workload's key, the target and the lowered program.
  std::string symbol;

  std::string code;
  int64_t constant_bytes = 0;
  int64_t scratch_bytes = 0;
};

// Compiles the workload under the schedule. Returns InvalidArgument if the schedule is illegal or a
// CUDA kernel spills registers, and FailedPrecondition if CUDA needs NVRTC and it is missing.
// Several threads may call this at once.
absl::StatusOr<KernelObject> CompileKernel(const Workload& workload, const Schedule& schedule,
                                           const Target& target);

enum class KernelForm : uint8_t { kLoops, kLlvm, kAssembly, kCuda };

// Returns one of the forms that CompileKernel goes through, as text, or InvalidArgument if the
// target's kernels have no such form. A CUDA kernel's assembly is PTX.
absl::StatusOr<std::string> ShowKernel(const Workload& workload, const Schedule& schedule,
                                       const Target& target, KernelForm form);

}  // namespace hone
