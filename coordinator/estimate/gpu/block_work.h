#pragma once

#include <vector>

#include "common/plan/core/plan.h"
#include "common/plan/gpu/grid.h"

namespace hone::estimate {

// The work of one block of a launch, summed over its warps.
struct BlockWork {
  // The bytes that the block touches of a buffer in global memory, and the loops that they move
  // with.
  struct Footprint {
    BufferId buffer;
    double bytes;
    std::vector<Var> vars;
  };

  // This counts the instructions that warps issue, and slow ones count for more.
  double instructions = 0;
  double tensor_cycles = 0;    // The multiprocessor's tensor cores are busy for this long.
  double passes = 0;           // Each pass moves up to 128 bytes through L1 or shared memory.
  double conflict_passes = 0;  // A better layout would save this many of the passes.
  double l2_bytes = 0;
  double waiting_cycles = 0;    // Running alone, the block would stall for this long.
  double pipelined_cycles = 0;  // Running alone, its asynchronous copies would take this long.
  double longest_warp = 0;  // A warp that takes part in everything issues this many instructions.
  double registers = 0;     // Each thread needs roughly this many registers.
  double accumulators = 0;
  double code_size = 0;
  std::vector<Footprint> footprints;
};

BlockWork WorkOfBlock(const Nest& outermost, const Plan& plan, const Gpu& gpu);

}  // namespace hone::estimate
