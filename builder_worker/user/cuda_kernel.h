#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "builder_worker/user/user_build.h"

namespace hone {

// These compile a user's CUDA kernel with NVRTC. They return InvalidArgument with its errors, or
// FailedPrecondition if it is missing.

// Returns the kernel as a CudaImage.
absl::StatusOr<std::string> CompileUserCuda(const UserBuild& build);
absl::StatusOr<std::string> UserCudaAsPtx(const UserBuild& build);

// Returns the source that is compiled, with its macros.
std::string UserCudaSource(const UserBuild& build);

}  // namespace hone
