#pragma once

#include "absl/status/statusor.h"
#include "builder_worker/link/program.h"

namespace hone {

// Joins a program that has only CUDA kernels into one kernel, which makes all of its launches. That
// kernel's TensorIds are positions in Program::tensors, and the intermediates lie in its scratch.
absl::StatusOr<KernelObject> JoinCudaKernels(const Program& program);

}  // namespace hone
