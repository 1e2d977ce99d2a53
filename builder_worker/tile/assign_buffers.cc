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

}  // namespace

void AssignBuffers(TileProgram& program, const Target& target) {
  program.allocations.resize(program.buffers.size());
  std::map<BufferId, ArenaBlock> lives;
  int step = 0;
  for (std::vector<Block>* function : {&program.prepare, &program.run}) {
    for (Block& block : *function) {
      Accesses used = AccessesOf(block);
      used.read.merge(used.written);
      for (const BufferId id : used.read) {
        lives.try_emplace(id, ArenaBlock{0, step, step, &program.allocations[id].offset})
            .first->second.last = step;
      }
      ++step;
    }
  }
  const bool on_gpu = target.device == Device::kCuda;
  const int64_t alignment = on_gpu ? kCudaAlignment : kKernelAlignment;
  std::vector<ArenaBlock> constants;
  std::vector<ArenaBlock> scratch;
  for (auto& [id, block] : lives) {
    const Buffer& buffer = program.buffers[id];
    block.bytes = buffer.bytes();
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
