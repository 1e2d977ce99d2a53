#include "builder_worker/link/program.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "common/base/arena.h"
#include "common/base/arithmetic.h"
#include "common/kernel/abi.h"

namespace hone {
namespace {

void AppendWithRole(const Program& program, Role role, std::vector<TensorId>& ids) {
  for (TensorId id = 0; id < std::ssize(program.tensors); ++id) {
    if (program.tensors[id].role == role) ids.push_back(id);
  }
}

}  // namespace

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

Program ProgramOf(const Workload& workload, const Target& target, KernelObject kernel) {
  Program program = {.target = target};
  Program::Call& call = program.calls.emplace_back(Program::Call{.kernel = std::move(kernel)});
  for (const Tensor& tensor : workload.tensors) {
    call.tensors.emplace_back();
    if (tensor.role == Role::kIntermediate) continue;
    call.tensors.back() = static_cast<TensorId>(program.tensors.size());
    program.tensors.push_back(tensor);
  }
  return program;
}

MemoryPlan PlanMemory(const Program& program) {
  MemoryPlan plan = {.scratch_offsets = std::vector<int64_t>(program.calls.size()),
                     .tensor_offsets = std::vector<int64_t>(program.tensors.size())};
  std::vector<ArenaBlock> blocks;
  std::vector<std::optional<size_t>> block_of(program.tensors.size());
  for (int step = 0; step < std::ssize(program.calls); ++step) {
    const Program::Call& call = program.calls[step];
    plan.constant_offsets.push_back(RoundUp(plan.constant_bytes, kKernelAlignment));
    plan.constant_bytes = plan.constant_offsets.back() + call.kernel.constant_bytes;
    blocks.push_back({call.kernel.scratch_bytes, step, step, &plan.scratch_offsets[step]});
    for (const std::optional<TensorId>& id : call.tensors) {
      if (!id || program.tensors[*id].role != Role::kIntermediate) continue;
      std::optional<size_t>& block = block_of[*id];
      if (!block) {
        block = blocks.size();
        blocks.push_back({program.tensors[*id].bytes(), step, step, &plan.tensor_offsets[*id]});
      }
      blocks[*block].last = step;
    }
  }
  plan.arena_bytes = PlaceBlocks(std::move(blocks), kKernelAlignment);
  return plan;
}

}  // namespace hone
