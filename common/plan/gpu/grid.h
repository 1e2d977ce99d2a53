#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "common/plan/core/plan.h"
#include "common/target/gpu.h"

// This file describes how a plan's nests are spread over a GPU. Each outermost nest is one launch.
// All threads of a block go through its loops together, and a team of them computes each tile.
namespace hone {

// A loop whose iteration is one mixed-radix digit of a thread's or a block's number. With weight 32
// and extent 4, thread 70 runs iteration 2.
struct Digit {
  Var var;
  int64_t weight;
  int64_t extent;

  Index Of(const Index& number) const { return FloorMod(FloorDiv(number, weight), extent); }
};

// The threads that compute one tile, which are the first threads of the block. The tile's `warps`
// loops count through warps, and its `threads` loops through threads, the innermost fastest. If it
// has both kinds, the `threads` loops count through the lanes of each warp.
struct Team {
  std::vector<Digit> digits;  // The outermost loop comes first.
  int64_t threads = 1;
  int64_t lanes = kWarpSize;  // This many lanes of each warp take part.
  // Threads whose numbers differ only in these bits hold parts of the same results.
  uint32_t reduced_bits = 0;

  // Returns a loop's iteration in a thread, or 0 if the loop is none of the digits.
  int64_t ValueIn(int thread, Var var) const;
};

// Returns the team for a tile with these loops. `by_instruction` says that it uses a matrix
// instruction, so that all lanes of a warp share one register tile.
Team TeamOf(std::span<const Var> loops, bool by_instruction, const Plan& plan);
Team TeamOf(const Nest& nest, const Plan& plan);

// The blocks, threads and shared memory of one launch.
struct LaunchGrid {
  std::vector<Digit> digits;  // These are the `blocks` loops, as digits of a block's number.
  double blocks = 1;
  // Each block has this many threads: whole warps, and enough for every team.
  int64_t threads = kWarpSize;
  std::map<BufferId, int64_t> shared_offsets;
  int64_t shared_bytes = 0;
};

LaunchGrid GridOf(const Nest& outermost, const Plan& plan);

// Returns how many consecutive iterations of `var` can share one aligned vector access at `offset`.
// The result is a power of two up to `most`, which must be one too. The iterations of one access
// must all agree on each of `conditions`.
int VectorWidth(const Index& offset, std::span<const Condition> conditions, Var var, int most,
                Facts facts);

// Returns whether each term's coefficient is a multiple of `unit`. The constant is ignored.
bool TermsAreMultiples(const Index& index, int64_t unit);

// Returns an equivalent condition whose coefficients have no common factor: `4*x - 6 >= 0` becomes
// `x - 2 >= 0`.
Condition InLowestTerms(const Condition& condition);

}  // namespace hone
