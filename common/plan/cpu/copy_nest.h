#pragma once

#include "common/plan/core/copy.h"

namespace hone {

// How a copy runs, which decides how its nest is tiled and whether it uses threads.
enum class CopyMode : uint8_t {
  kOnce,  // The copy runs in `prepare`, so small code counts for more than fast code.
  kSerial,
  kParallel,
};

// Returns a nest, with loops of its own, that writes the copy to `buffer` on a CPU. It follows the
// source's order in memory and works by vectors, which it transposes if the source and the copy are
// contiguous along different loops.
Nest MakeCopyNest(const Copy& copy, BufferId buffer, CopyMode mode, const Target& target,
                  Plan& plan);

}  // namespace hone
