#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "common/plan/core/plan.h"
#include "common/target/gpu.h"

// How a plan's nests are spread over a GPU. Each outermost nest is one launch. All threads of a
// block go through its loops together, and each tile has a team of them.
namespace hone {

// A loop whose iteration is one digit of a thread's or a block's number.
struct Digit {
  Var var;
  int64_t weight;
  int64_t extent;

  Index Of(const Index& number) const { return FloorMod(FloorDiv(number, weight), extent); }
};

// The first threads of a block, which compute one tile. Its `warps` loops count through warps and
// its `threads` loops through threads, the innermost fastest; beside warps, through the lanes of
// each.
struct Team {
  std::vector<Digit> digits;  // Outermost first.
  int64_t threads = 1;
  int64_t lanes = kWarpSize;  // Those of each warp that take part.
  // Threads whose numbers differ only in these bits hold parts of the same results.
  uint32_t reduced_bits = 0;
};

// With an instruction, each warp shares its registers' tile.
Team TeamOf(std::span<const Var> loops, bool by_instruction, const Plan& plan);
Team TeamOf(const Nest& nest, const Plan& plan);

// One launch.
struct LaunchGrid {
  std::vector<Digit> digits;  // Of a block's number.
  double blocks = 1;
  int64_t threads = kWarpSize;  // In each block: whole warps, and enough for every team.
  std::map<BufferId, int64_t> shared_offsets;
  int64_t shared_bytes = 0;
};

LaunchGrid GridOf(const Nest& outermost, const Plan& plan);

// How many iterations of `var` can share one aligned access at `offset`, up to `most`, a power of
// two. The conditions must be the same for all of them.
int VectorWidth(const Index& offset, std::span<const Condition> conditions, Var var, int most,
                Facts facts);

// Whether each term, though not the constant, is a multiple of `unit`.
bool TermsAreMultiples(const Index& index, int64_t unit);

// The same condition, with no common factor in its terms.
Condition InLowestTerms(const Condition& condition);

}  // namespace hone
