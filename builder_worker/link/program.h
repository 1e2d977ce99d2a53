#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "builder_worker/compile.h"
#include "common/target/target.h"
#include "common/workload/workload.h"

namespace hone {

// A program is kernel calls in order, and the tensors that pass between them and the caller. It is
// the parsed form of v1::Program.
struct Program {
  struct Kernel {
    KernelObject object;
    Target target;  // All of a program's CUDA kernels are for one GPU model.
  };

  struct Call {
    int kernel;  // This is a position in Program::kernels.
    // This maps each TensorId of the kernel's workload to a position in Program::tensors, or to
    // nothing for the kernel's own intermediates. The two tensors have the same type and size, but
    // may differ in shape, so a reshape needs no call. A kernel's consts are consts of the program.
    // Its inputs are inputs of the program or anything that an earlier call wrote. No tensor is
    // written twice.
    std::vector<std::optional<TensorId>> tensors;
    std::string layer;       // Timing by layer gives the call this name.
    std::vector<int> sizes;  // This maps each of the kernel's sizes to one of Program::sizes.
  };

  // A run fails unless `tensor`, an i64 scalar that a call writes, is in this range.
  struct IndexCheck {
    TensorId tensor;
    Index lowest;
    Index extent;      // This is the first value that is too large.
    std::string node;  // The message calls the node that was given the index this.
    std::string need;  // If the value is no index, the message says this of it.
  };

  // A run fails unless two expressions of the sizes are equal.
  struct SizeCheck {
    Index left;
    Index right;
    std::string node;
  };

  // The tensors' stages and ranges are ignored. An input or a const may be unused. Where a tensor
  // passes between a CPU's kernel and a GPU's, the library copies it.
  std::vector<Tensor> tensors;
  std::vector<Kernel> kernels;
  std::vector<Call> calls;
  std::vector<IndexCheck> index_checks;
  // For a model, this is the key of its workload. `create` then takes the path of a weights file
  // that was written with this key and these constants.
  std::optional<std::string> weights_key;
  // A library reads each size that data decides after the call that writes its stage. A joined
  // kernel is only timed, on drawn data, so its caller gives it all the sizes.
  std::vector<Size> sizes;
  std::vector<SizeCheck> size_checks;
  // Calls read each state and its extension, and write only its new rows.
  std::vector<Append> appends;
  int64_t state_rows = 0;   // Each state has room for this many.
  std::string description;  // NAME_description returns this.

  bool Uses(Device device) const;
  bool TakesDevicePointers() const { return Uses(Device::kCuda) && !Uses(Device::kCpu); }
  const Kernel& KernelOf(const Call& call) const { return kernels[call.kernel]; }
  Device DeviceOf(const Call& call) const { return KernelOf(call).target.device; }

  std::vector<TensorId> Constants() const;  // Returns what `create` takes.
  // Returns what `run` takes: the inputs that are no states, then the outputs.
  std::vector<TensorId> Arguments() const;
};

// Lists the tensors that are copied between the host and the GPU's arena around one call. An input
// of the program is copied before the GPU first reads it, and any other tensor after the call that
// writes it.
struct Copies {
  std::vector<TensorId> before;
  std::vector<TensorId> after;
};
std::vector<Copies> PlanCopies(const Program& program);

// Returns, by TensorId, the position of the first call that uses each tensor. That call writes it,
// unless it is an input. A const, a state, its extension or an unused tensor has none.
std::vector<std::optional<int>> FirstCalls(const Program& program);

// Returns the bytes of one row of a state.
Index RowBytes(const Tensor& state);

// Says where a program's data lies on one device. Offsets are multiples of that device's alignment.
struct MemoryPlan {
  // All calls' prepared constants lie in one block. Those of another device's calls take no room,
  // and calls of one kernel on the same consts share theirs.
  std::vector<int64_t> constant_offsets;
  int64_t constant_bytes = 0;

  // Each call's scratch and each intermediate tensor lie in one arena, and overlap only if no call
  // needs both. A tensor lives from its first call to its last, and that of an index check to the
  // end of the run.
  std::vector<int64_t> scratch_offsets;
  // In a program of both devices, the GPU's arena also has the inputs and outputs that it uses.
  std::vector<std::optional<int64_t>> tensor_offsets;
  int64_t arena_bytes = 0;

  // The states that the device reads lie at the end of the arena, from this offset on. A state and
  // its extension start at the same place.
  int64_t states_offset = 0;
  // These new rows are written straight to the end of their state, and have its offset above. On a
  // GPU that end may lack the alignment that kernels need, and then the rows are copied there.
  std::set<TensorId> in_place;
};
MemoryPlan PlanMemory(const Program& program, Device device = Device::kCpu);

}  // namespace hone
