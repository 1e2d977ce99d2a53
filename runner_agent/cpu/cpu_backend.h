#pragma once

#include <memory>

#include "runner_agent/backend.h"

namespace hone {

// The cores that the calling thread may use. It serves any number of threads up to their count, in
// either cache mode. The program must call ServeIfSandboxChild.
std::unique_ptr<Backend> MakeCpuBackend();

}  // namespace hone
