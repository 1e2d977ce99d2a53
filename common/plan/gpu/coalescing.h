#pragma once

#include "common/plan/core/plan.h"
#include "common/plan/core/storage.h"
#include "common/target/gpu.h"

namespace hone {

// A reduction's results lie in threads as its products need them, and a warp that stores them from
// there may touch many more sectors of memory than it fills. If that is so of an outermost nest,
// this makes two nests of it. The inner one reduces a tile, and leaves it in shared memory where
// its operands were. The outer one goes through the tile in the order of global memory, and has the
// epilogues and the stores. The nest stays as it is if the block has no room for the tile.
void CoalesceStores(Nest& nest, const Gpu& gpu, Storage& storage, Plan& plan);

}  // namespace hone
