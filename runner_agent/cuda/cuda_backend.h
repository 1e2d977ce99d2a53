#pragma once

#include <memory>

#include "runner_agent/device/backend.h"

namespace hone {

// Returns a backend for one of this machine's GPUs, or an InvalidArgument that says what to install
// or change. The program must call ServeIfSandboxChild.
absl::StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(int ordinal);

}  // namespace hone
