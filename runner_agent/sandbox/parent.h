#pragma once

#include <cstddef>
#include <functional>
#include <limits>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "runner_agent/device/backend.h"

namespace hone {

// Holds what the sandboxes of one device share. It must outlive them, and only one of them may work
// at a time.
struct SandboxGroup {
  int gpu = 0;  // This is the GPU's ordinal, for a CUDA target.
  // To make room for another child, the oldest is ended. It starts again when it is needed.
  size_t most_children = std::numeric_limits<size_t>::max();
  // Runs a timing of kernels that have so many threads, and returns the share of it that was
  // disturbed, from 0 to 1. It adds what only the parent can see to what the child reports.
  std::function<double(int threads, absl::FunctionRef<void()> timing)> watch;

  std::vector<Sandbox*> with_children;  // The sandboxes keep this list, the oldest first.
};

// Opens a sandbox whose kernels run in a confined child process, on arguments in shared memory. The
// child lasts from kernel to kernel, and is replaced after a fault.
absl::StatusOr<std::unique_ptr<Sandbox>> OpenSandbox(const Workload& workload, const Target& target,
                                                     SandboxGroup& group);

}  // namespace hone
