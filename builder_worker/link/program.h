#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "builder_worker/compile.h"
#include "common/target/target.h"
#include "common/workload/workload.h"

namespace hone {

// Kernel calls in order, and the tensors that pass between them and the caller.
struct Program {
  struct Call {
    KernelObject kernel;
    // For each TensorId of the kernel's workload, a position in Program::tensors; nothing for the
    // kernel's own intermediates. A kernel's consts are the program's, and its inputs are not.
    std::vector<std::optional<TensorId>> tensors;
  };

  Target target;
  std::vector<Tensor> tensors;  // Their stages and ranges do not count.
  std::vector<Call> calls;

  std::vector<TensorId> Constants() const;  // What `create` takes.
  std::vector<TensorId> Arguments() const;  // What `run` takes: the inputs, then the outputs.
};

// The program of one call.
Program ProgramOf(const Workload& workload, const Target& target, KernelObject kernel);

// Where a program's data lies. Offsets are multiples of kKernelAlignment.
struct MemoryPlan {
  // Each call's prepared constants, in one block.
  std::vector<int64_t> constant_offsets;
  int64_t constant_bytes = 0;

  // Each call's scratch and each intermediate tensor, in one arena. They overlap only if no call
  // needs both: a tensor lives from its first call to its last.
  std::vector<int64_t> scratch_offsets;
  std::vector<int64_t> tensor_offsets;
  int64_t arena_bytes = 0;
};
MemoryPlan PlanMemory(const Program& program);

}  // namespace hone
