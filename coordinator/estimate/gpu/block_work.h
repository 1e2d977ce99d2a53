#pragma once

#include <vector>

#include "common/plan/core/plan.h"
#include "common/plan/gpu/grid.h"

namespace hone::estimate {

// What one block of a launch does, all its warps together.
struct BlockWork {
  // An access to global memory: what the block takes of a buffer, and the loops that this moves
  // with.
  struct Footprint {
    BufferId buffer;
    double bytes;
    std::vector<Var> vars;
  };

  double instructions = 0;     // Issued by a warp, with slow ones counting for more.
  double tensor_cycles = 0;    // Of the multiprocessor.
  double passes = 0;           // Through L1 and shared memory, each of up to 128 bytes.
  double conflict_passes = 0;  // Those of them that a better layout would save.
  double l2_bytes = 0;
  double waiting_cycles = 0;    // That the block stands still, were it alone.
  double pipelined_cycles = 0;  // That its asynchronous copies take, were it alone.
  double longest_warp = 0;      // The instructions of a warp that takes part in everything.
  double registers = 0;         // Of each thread, roughly.
  double accumulators = 0;
  double code_size = 0;
  std::vector<Footprint> footprints;
};

BlockWork WorkOfBlock(const Nest& outermost, const Plan& plan, const Gpu& gpu);

}  // namespace hone::estimate
