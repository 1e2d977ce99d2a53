#pragma once

#include <memory>

#include "runner_agent/backend.h"

namespace hone {

// A sandbox whose kernels are shared objects. They run in a confined child process, on arguments in
// shared memory; the child lasts from kernel to kernel and is replaced after a fault.
absl::StatusOr<std::unique_ptr<Sandbox>> OpenCpuSandbox(const Workload& workload,
                                                        const Target& target);

}  // namespace hone
