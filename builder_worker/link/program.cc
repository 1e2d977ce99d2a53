#include "builder_worker/link/program.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "common/base/arena.h"
#include "common/base/arithmetic.h"
#include "common/index/facts.h"
#include "common/index/products.h"
#include "common/kernel/abi.h"
#include "common/kernel/cuda_image.h"

namespace hone {
namespace {

void AppendWithRole(const Program& program, Role role, std::vector<TensorId>& ids) {
  for (TensorId id = 0; id < std::ssize(program.tensors); ++id) {
    if (program.tensors[id].role == role && !program.tensors[id].is_state) ids.push_back(id);
  }
}

// Records which calls use a tensor. Unless it is an input or a const, the first of them writes it.
struct TensorUses {
  std::optional<int> first;
  std::optional<int> first_on_gpu;
  std::array<std::optional<int>, 2> last;  // This has an entry for each Device.

  std::array<bool, 2> extends_state = {};  // These are new rows of a state that each Device reads.

  std::optional<int> LastOn(Device device) const { return last[static_cast<size_t>(device)]; }
};

std::vector<TensorUses> FindUses(const Program& program) {
  std::vector<TensorUses> all(program.tensors.size());
  for (int step = 0; step < std::ssize(program.calls); ++step) {
    const Device device = program.DeviceOf(program.calls[step]);
    for (const std::optional<TensorId>& id : program.calls[step].tensors) {
      if (!id || program.tensors[*id].role == Role::kConst) continue;
      TensorUses& uses = all[*id];
      if (!uses.first) uses.first = step;
      if (!uses.first_on_gpu && device == Device::kCuda) uses.first_on_gpu = step;
      uses.last[static_cast<size_t>(device)] = step;
    }
  }
  for (const Program::IndexCheck& check : program.index_checks) {
    TensorUses& uses = all[check.tensor];
    const Device device = program.DeviceOf(program.calls[uses.first.value()]);
    uses.last[static_cast<size_t>(device)] = static_cast<int>(program.calls.size()) - 1;
  }
  // A device that reads a state needs its new rows, whichever device computes them.
  for (const Append& append : program.appends) {
    const TensorUses state = std::exchange(all[append.state], {});
    const TensorUses whole = std::exchange(all[append.whole], {});
    TensorUses& rows = all[append.rows];
    for (const Device device : {Device::kCpu, Device::kCuda}) {
      if (!state.LastOn(device) && !whole.LastOn(device)) continue;
      rows.extends_state[static_cast<size_t>(device)] = true;
      if (!rows.LastOn(device)) rows.last[static_cast<size_t>(device)] = rows.first;
      if (device == Device::kCuda) rows.first_on_gpu = rows.first;
    }
  }
  return all;
}

// Returns whether every row of a state is aligned as the device's kernels need a tensor to be.
bool HasAlignedRows(const Tensor& state, Device device) {
  return device == Device::kCpu ||
         Facts().Simplify(FloorMod(RowBytes(state), kCudaTensorAlignment)) == 0;
}

// Returns all that a call's prepared constants depend on.
std::vector<int> KernelAndConstants(const Program& program, int step) {
  std::vector<int> ids = {program.calls[step].kernel};
  for (const std::optional<TensorId>& id : program.calls[step].tensors) {
    if (id && program.tensors[*id].role == Role::kConst) ids.push_back(*id);
  }
  return ids;
}

}  // namespace

bool Program::Uses(Device device) const {
  return std::ranges::any_of(kernels,
                             [&](const Kernel& kernel) { return kernel.target.device == device; });
}

std::vector<TensorId> Program::Constants() const {
  std::vector<TensorId> ids;
  AppendWithRole(*this, Role::kConst, ids);
  return ids;
}

std::vector<TensorId> Program::Arguments() const {
  std::vector<TensorId> ids;
  AppendWithRole(*this, Role::kInput, ids);
  AppendWithRole(*this, Role::kOutput, ids);
  return ids;
}

std::vector<Copies> PlanCopies(const Program& program) {
  std::vector<Copies> copies(program.calls.size());
  if (program.TakesDevicePointers()) return copies;
  const std::vector<TensorUses> all = FindUses(program);
  for (TensorId id = 0; id < std::ssize(all); ++id) {
    const TensorUses& uses = all[id];
    const Role role = program.tensors[id].role;
    if (!uses.first_on_gpu) continue;
    if (role == Role::kInput) {
      copies[*uses.first_on_gpu].before.push_back(id);
    } else if (role == Role::kOutput || uses.LastOn(Device::kCpu)) {
      copies[*uses.first].after.push_back(id);
    }
  }
  return copies;
}

std::vector<std::optional<int>> FirstCalls(const Program& program) {
  std::vector<std::optional<int>> calls;
  for (const TensorUses& uses : FindUses(program)) calls.push_back(uses.first);
  return calls;
}

Index RowBytes(const Tensor& state) {
  Index bytes = SizeOf(state.type);
  for (int axis = 1; axis < state.rank(); ++axis) bytes = Product(bytes, state.Length(axis));
  return bytes;
}

MemoryPlan PlanMemory(const Program& program, Device device) {
  const int64_t alignment = device == Device::kCpu ? kKernelAlignment : kCudaAlignment;
  MemoryPlan plan = {.constant_offsets = std::vector<int64_t>(program.calls.size()),
                     .scratch_offsets = std::vector<int64_t>(program.calls.size()),
                     .tensor_offsets = std::vector<std::optional<int64_t>>(program.tensors.size())};
  std::vector<ArenaBlock> blocks;
  std::map<std::vector<int>, int64_t> prepared;
  for (int step = 0; step < std::ssize(program.calls); ++step) {
    const auto& [object, target] = program.KernelOf(program.calls[step]);
    if (target.device != device) continue;
    const auto [block, is_new] = prepared.try_emplace(KernelAndConstants(program, step),
                                                      RoundUp(plan.constant_bytes, alignment));
    plan.constant_offsets[step] = block->second;
    if (is_new) plan.constant_bytes = block->second + object.constant_bytes;
    blocks.push_back({object.scratch_bytes, step, step, &plan.scratch_offsets[step]});
  }
  const bool holds_arguments = device == Device::kCuda && !program.TakesDevicePointers();
  const std::vector<TensorUses> all = FindUses(program);
  std::vector<Append> appends = program.appends;
  std::erase_if(appends, [&](const Append& append) {
    return !all[append.rows].extends_state[static_cast<size_t>(device)];
  });
  for (const Append& append : appends) {
    if (HasAlignedRows(program.tensors[append.state], device)) plan.in_place.insert(append.rows);
  }
  for (TensorId id = 0; id < std::ssize(all); ++id) {
    const Tensor& tensor = program.tensors[id];
    const std::optional<int> last = all[id].LastOn(device);
    if (plan.in_place.contains(id)) continue;
    if (!last || (tensor.role != Role::kIntermediate && !holds_arguments)) continue;
    const int first = *(tensor.role == Role::kInput ? all[id].first_on_gpu : all[id].first);
    blocks.push_back({tensor.bytes(), first, *last, &plan.tensor_offsets[id].emplace()});
  }
  plan.states_offset = plan.arena_bytes = PlaceBlocks(std::move(blocks), alignment);
  for (const auto& [state, rows, whole] : appends) {
    const Tensor& tensor = program.tensors[state];
    const int64_t offset = RoundUp(plan.arena_bytes, alignment);
    plan.tensor_offsets[state] = plan.tensor_offsets[whole] = offset;
    if (plan.in_place.contains(rows)) plan.tensor_offsets[rows] = offset;
    plan.arena_bytes = offset + (program.state_rows * (tensor.bytes() / tensor.shape[0]));
  }
  return plan;
}

}  // namespace hone
