#pragma once

#include "common/plan/core/copy.h"

namespace hone {

enum class CopySpeed : uint8_t {
  kOnce,  // Runs in `prepare`, so small code counts for more than fast code.
  kSerial,
  kParallel,
};

// A nest, with loops of its own, that makes the copy in `buffer` on a CPU. It follows the order of
// the source and works by vectors, which it transposes if source and copy are contiguous along
// different loops.
Nest MakeCopyNest(const Copy& copy, BufferId buffer, CopySpeed speed, const Target& target,
                  Plan& plan);

}  // namespace hone
