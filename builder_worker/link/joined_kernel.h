#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "builder_worker/link/program.h"

namespace hone {

// A program of CPU kernels alone as one kernel, which makes all of its calls. The kernel's
// TensorIds are positions in Program::tensors, and the intermediates lie in its scratch. Its code
// is a shared object, as a runner loads it.
absl::StatusOr<KernelObject> JoinCpuKernels(const Program& program);

}  // namespace hone
