#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "builder_worker/compile.h"
#include "common/target/target.h"
#include "common/workload/workload.h"

namespace hone {

// Kernel calls in order, and the tensors that pass between them and the caller.
struct Program {
  struct Kernel {
    KernelObject object;
    Target target;  // Those of one program's CUDA kernels have one model.
  };

  struct Call {
    int kernel;  // A position in Program::kernels.
    // For each TensorId of the kernel's workload, a position in Program::tensors; nothing for the
    // kernel's own intermediates. The two have one type and size, and any shapes: a reshape is no
    // call. A kernel's consts are the program's, and its inputs are not. An input may be what an
    // earlier call wrote, an output of the program included. No tensor is written twice.
    std::vector<std::optional<TensorId>> tensors;
    std::string layer;  // What timing by layer calls it.
  };

  // A run fails unless `tensor`, an i64 scalar that a call writes, is in this range.
  struct IndexCheck {
    TensorId tensor;
    int64_t lowest;
    int64_t extent;    // The first value that is too large.
    std::string node;  // What the message calls the node that was given the index.
  };

  // Their stages and ranges do not count. An input or a const may be unused. Where a tensor passes
  // between a CPU's kernel and a GPU's, the library copies it.
  std::vector<Tensor> tensors;
  std::vector<Kernel> kernels;
  std::vector<Call> calls;
  std::vector<IndexCheck> index_checks;
  // Set for a model, to the key of its workload: `create` then takes the path of a weights file
  // that was written with this key and these constants.
  std::optional<std::string> weights_key;

  bool Uses(Device device) const;
  bool TakesDevicePointers() const { return Uses(Device::kCuda) && !Uses(Device::kCpu); }
  const Kernel& KernelOf(const Call& call) const { return kernels[call.kernel]; }
  Device DeviceOf(const Call& call) const { return KernelOf(call).target.device; }

  std::vector<TensorId> Constants() const;  // What `create` takes.
  std::vector<TensorId> Arguments() const;  // What `run` takes: the inputs, then the outputs.
};

// The tensors that are copied between the host and the GPU's arena around one call: an input of the
// program before the GPU first reads it, and anything else after the call that writes it.
struct Copies {
  std::vector<TensorId> before;
  std::vector<TensorId> after;
};
std::vector<Copies> PlanCopies(const Program& program);

// Returns, by TensorId, the position of the first call that uses each tensor. That call writes it,
// unless it is an input. A const or an unused tensor has none.
std::vector<std::optional<int>> FirstCalls(const Program& program);

// Where a program's data lies on one device. Offsets are multiples of that device's alignment.
struct MemoryPlan {
  // Each call's prepared constants, in one block. Those of another device's calls take no room,
  // and calls of one kernel on the same consts share theirs.
  std::vector<int64_t> constant_offsets;
  int64_t constant_bytes = 0;

  // Each call's scratch and each intermediate tensor, in one arena. They overlap only if no call
  // needs both: a tensor lives from its first call to its last, and that of an index check to the
  // end of the run.
  std::vector<int64_t> scratch_offsets;
  // In a program of both devices, the GPU's arena also has the inputs and outputs that it uses.
  std::vector<std::optional<int64_t>> tensor_offsets;
  int64_t arena_bytes = 0;
};
MemoryPlan PlanMemory(const Program& program, Device device = Device::kCpu);

}  // namespace hone
