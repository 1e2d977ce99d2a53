#pragma once

#include <cstdint>
#include <vector>

namespace hone {

// A part of an arena, which the steps from `first` to `last` need.
struct ArenaBlock {
  int64_t bytes;
  int first;
  int last;
  int64_t* offset;
};

// Sets each block's offset, so that two overlap only if no step needs both. Returns the arena's
// size.
int64_t PlaceBlocks(std::vector<ArenaBlock> blocks, int64_t alignment);

}  // namespace hone
