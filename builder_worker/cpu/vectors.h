#pragma once

#include <span>
#include <vector>

#include "builder_worker/cpu/frame.h"

// Moving vectors, of which only the first `count` lanes may matter, to and from memory and between
// registers.
namespace hone::cpu {

// The number of lanes; 0 for a scalar.
int WidthOf(const llvm::Value* value);

// A vector as it is, and a scalar in every lane.
llvm::Value* Spread(Frame& frame, llvm::Value* value, int lanes);

// The mask of the first `count` lanes.
llvm::Value* FirstLanes(Frame& frame, int count, int lanes);

// `count` lanes from `first` on, `step` apart, in a vector of `lanes`.
llvm::Value* Slice(Frame& frame, llvm::Value* vector, int first, int step, int count, int lanes);

// Lane 0 of each vector, then lane 1 of each, and so on. There is a power of two of them.
llvm::Value* Interleave(Frame& frame, std::span<llvm::Value* const> vectors);

// The columns of a square whose first rows are given.
std::vector<llvm::Value*> Transpose(Frame& frame, std::vector<llvm::Value*> rows);

// Consecutive elements from `pointer`, which points into `buffer`; with 0 lanes, a scalar. No more
// than `count` are touched, and of those only the ones in `mask`, if there is one; masked lanes
// load as 0.
llvm::Value* LoadLanes(Frame& frame, BufferId buffer, llvm::Value* pointer, int count, int lanes,
                       llvm::Value* mask = nullptr);
void StoreLanes(Frame& frame, BufferId buffer, llvm::Value* pointer, llvm::Value* value, int count,
                llvm::Value* mask = nullptr);

// The same for elements that are all in range, with a whole vector wherever that is safe too.
llvm::Value* LoadRun(Frame& frame, const Address& address, int count, int lanes);

}  // namespace hone::cpu
