#include <algorithm>
#include <map>

#include "builder_worker/tile/lower.h"
#include "common/base/arena.h"
#include "common/base/arithmetic.h"
#include "common/kernel/abi.h"
#include "common/kernel/cuda_image.h"

namespace hone::tile {
namespace {

// Workers' copies of a buffer are whole pages apart, so that one core's prefetcher never takes
// another's cache lines.
constexpr int64_t kPageBytes = 4096;
constexpr int64_t kMostStackBytes = 2048;

bool HasParallel(const Block& block) {
  return std::ranges::any_of(block, [](const Statement& statement) {
    return std::holds_alternative<Parallel>(statement) ||
           std::ranges::any_of(BlocksOf(statement), [](const Block* b) { return HasParallel(*b); });
  });
}

// Finds the buffers of the reductions that run within a step of `outer`, which may be null. Only
// that step reads them, so each can be on the stack, unless threads share the step.
void FindLocalBuffers(const Block& block, const Reduce* outer, std::map<BufferId, bool>& local) {
  for (const Statement& statement : block) {
    const auto* reduce = std::get_if<Reduce>(&statement);
    if (reduce && outer) {
      for (const BufferId id : AccessesOf(reduce->body).written) {
        local.try_emplace(id, true).first->second &= !HasParallel(outer->body);
      }
    }
    for (const Block* inner : BlocksOf(statement)) {
      FindLocalBuffers(*inner, outer ? outer : reduce, local);
    }
  }
}

}  // namespace

void AssignBuffers(TileProgram& program, const Target& target) {
  program.allocations.resize(program.buffers.size());
  const bool on_gpu = target.device == Device::kCuda;
  std::map<BufferId, ArenaBlock> lives;
  std::map<BufferId, bool> local;
  int step = 0;
  for (std::vector<Block>* function : {&program.prepare, &program.run}) {
    for (Block& block : *function) {
      if (!on_gpu) FindLocalBuffers(block, nullptr, local);
      Accesses used = AccessesOf(block);
      used.read.merge(used.written);
      for (const BufferId id : used.read) {
        lives.try_emplace(id, ArenaBlock{0, step, step, &program.allocations[id].offset})
            .first->second.last = step;
      }
      ++step;
    }
  }
  const int64_t alignment = on_gpu ? kCudaAlignment : kKernelAlignment;
  std::vector<ArenaBlock> constants;
  std::vector<ArenaBlock> scratch;
  for (auto& [id, block] : lives) {
    const Buffer& buffer = program.buffers[id];
    if (buffer.scope == BufferScope::kRegisters) continue;
    block.bytes = buffer.bytes();
    program.allocations[id].on_stack = local[id] && block.bytes <= kMostStackBytes;
    if (program.allocations[id].on_stack) continue;
    if (buffer.scope == BufferScope::kWorker) {
      // On a GPU the buffer is in shared memory, which its LaunchGrid has already laid out.
      if (on_gpu) continue;
      const int64_t stride = RoundUp(block.bytes + kOverreadBytes, kPageBytes);
      program.allocations[id].worker_stride = stride;
      block.bytes = stride * target.threads;
    }
    if (buffer.scope == BufferScope::kConstant) {
      constants.push_back({block.bytes, 0, 0, block.offset});
    } else if (buffer.scope != BufferScope::kArgument) {
      scratch.push_back(block);
    }
  }
  const auto place = [&](const std::vector<ArenaBlock>& blocks) -> int64_t {
    if (blocks.empty()) return 0;
    return RoundUp(PlaceBlocks(blocks, alignment) + kOverreadBytes, alignment);
  };
  program.constant_bytes = place(constants);
  program.scratch_bytes = place(scratch);
}

}  // namespace hone::tile
