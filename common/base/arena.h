#pragma once

#include <cstdint>
#include <vector>

namespace hone {

// A range of bytes to place in an arena. It is live from step `first` to step `last`, inclusive,
// and PlaceBlocks writes its position to `*offset`.
struct ArenaBlock {
  int64_t bytes;
  int first;
  int last;
  int64_t* offset;
};

// Sets each block's offset to a multiple of `alignment`, so that two blocks overlap only if they
// are never live at the same step. Returns the arena's size in bytes.
int64_t PlaceBlocks(std::vector<ArenaBlock> blocks, int64_t alignment);

}  // namespace hone
