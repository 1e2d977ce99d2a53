#pragma once

#include <memory>

#include "runner_agent/backend.h"

namespace hone {

// One of this machine's GPUs, in any cache mode. InvalidArgument, saying what to install or change,
// if it cannot be used. The program must call ServeIfSandboxChild.
absl::StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(int ordinal);

}  // namespace hone
