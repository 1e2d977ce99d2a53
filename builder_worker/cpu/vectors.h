#pragma once

#include <span>
#include <vector>

#include "builder_worker/cpu/frame.h"

// These functions emit loads, stores and shuffles of vectors. Where one takes a `count`, only the
// first `count` lanes matter.
namespace hone::cpu {

// Returns the number of lanes of a vector, or 0 for a scalar.
int WidthOf(const llvm::Value* value);

// Broadcasts a scalar to `lanes` lanes. A vector is returned as it is.
llvm::Value* Broadcast(Frame& frame, llvm::Value* value, int lanes);

// Returns a mask of `lanes` lanes in which the first `count` are true.
llvm::Value* FirstLanes(Frame& frame, int count, int lanes);

// Returns a vector of `lanes` lanes that starts with `count` lanes of `vector`: those at `first`,
// `first + step` and so on.
llvm::Value* Slice(Frame& frame, llvm::Value* vector, int first, int step, int count, int lanes);

// Returns lane 0 of each vector, then lane 1 of each, and so on. The number of vectors must be a
// power of two.
llvm::Value* Interleave(Frame& frame, std::span<llvm::Value* const> vectors);

// Takes runs of `count` lanes that start `pitch` lanes apart, and pads each with zeros to `size`
// lanes. The result is as wide as `vector`.
llvm::Value* Regroup(Frame& frame, llvm::Value* vector, int pitch, int count, int size);

// Returns the columns of a square matrix. `rows` may leave out its last rows, and the lanes that
// they would fill are then of no use.
std::vector<llvm::Value*> Transpose(Frame& frame, std::vector<llvm::Value*> rows);

// These load and store consecutive elements at `pointer`, which points into `buffer`. They touch at
// most `count` elements, and only those in `mask` if there is one. Masked lanes load as 0, and a
// load of 0 `lanes` returns a scalar.
llvm::Value* LoadLanes(Frame& frame, BufferId buffer, llvm::Value* pointer, int count, int lanes,
                       llvm::Value* mask = nullptr);
void StoreLanes(Frame& frame, BufferId buffer, llvm::Value* pointer, llvm::Value* value, int count,
                llvm::Value* mask = nullptr);

// Loads `count` consecutive elements that all lie inside the buffer. Where it is safe to read past
// them, it loads a whole vector so as to need no mask.
llvm::Value* LoadRun(Frame& frame, const Address& address, int count, int lanes);

}  // namespace hone::cpu
