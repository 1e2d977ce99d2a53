#pragma once

#include <cstdint>
#include <map>

#include "absl/status/statusor.h"
#include "builder_worker/tile/tile.h"

namespace hone::cuda {

// How the GPU loops of one nest are spread over a launch. Loops of one kind count through the
// blocks, the warps of a block, or the threads, with the innermost fastest. In a nest that has
// warps, `threads` loops count through the lanes of each.
struct Grid {
  int64_t blocks = 1;
  int64_t threads = 1;
  const Instruction* instruction = nullptr;  // If set, each warp shares its tiles.

  // These are in terms of the two variables that Of was given.
  std::map<Var, Index> loops;
  Index lane;
  Condition busy;  // Fails for the lanes that no iteration is left for.

  // InvalidArgument if the loops are past a limit that all GPUs have.
  static absl::StatusOr<Grid> Of(tile::Block nest, Var block, Var thread);
};

}  // namespace hone::cuda
