#include "common/base/arena.h"

#include <algorithm>

#include "common/base/arithmetic.h"

namespace hone {

// The placement is greedy: the largest blocks go first, each at the lowest offset where it fits.
int64_t PlaceBlocks(std::vector<ArenaBlock> blocks, int64_t alignment) {
  std::ranges::stable_sort(blocks, std::greater<>(), &ArenaBlock::bytes);
  const auto offset_of = [](const ArenaBlock& block) { return *block.offset; };
  std::vector<ArenaBlock> placed;  // This stays sorted by offset.
  int64_t size = 0;
  for (const ArenaBlock& block : blocks) {
    int64_t offset = 0;
    for (const ArenaBlock& other : placed) {
      if (other.last < block.first || block.last < other.first) continue;
      if (offset + block.bytes <= *other.offset) break;
      offset = std::max(offset, RoundUp(*other.offset + other.bytes, alignment));
    }
    *block.offset = offset;
    placed.insert(std::ranges::upper_bound(placed, offset, {}, offset_of), block);
    size = std::max(size, offset + block.bytes);
  }
  return size;
}

}  // namespace hone
