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
  std::string symbol;  // Made from a hash of the workload's key, the schedule and the target.
  std::string code;
  int64_t constant_bytes = 0;
  int64_t scratch_bytes = 0;
};

// InvalidArgument if the schedule is illegal. For CUDA, also if the kernel spills registers, and
// FailedPrecondition without NVRTC. Calls may overlap.
absl::StatusOr<KernelObject> CompileKernel(const Workload& workload, const Schedule& schedule,
                                           const Target& target);

enum class KernelForm : uint8_t { kLoops, kLlvm, kAssembly, kCuda };

// One of the forms that CompileKernel goes through, as text. InvalidArgument if the target's
// kernels have no such form. A CUDA kernel's assembly is PTX.
absl::StatusOr<std::string> ShowKernel(const Workload& workload, const Schedule& schedule,
                                       const Target& target, KernelForm form);

}  // namespace hone
