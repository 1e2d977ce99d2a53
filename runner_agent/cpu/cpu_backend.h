#pragma once

#include <memory>
#include <string>

#include "runner_agent/device/backend.h"

namespace hone {

// Returns a backend for the cores that the calling thread may use. It serves any number of threads
// up to their count, in any cache mode. The program must call ServeIfSandboxChild. `root` is as in
// host_resources.h.
std::unique_ptr<Backend> MakeCpuBackend(const std::string& root = "");

}  // namespace hone
