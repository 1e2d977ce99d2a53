#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "builder_worker/link/program.h"

namespace hone {

// Joins a program that has only CPU kernels into one kernel, which makes all of its calls. That
// kernel's TensorIds are positions in Program::tensors, and the intermediates lie in its scratch.
// Its code is a shared object, as a runner loads it.
absl::StatusOr<KernelObject> JoinCpuKernels(const Program& program);

}  // namespace hone
