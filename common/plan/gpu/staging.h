#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/plan/core/copy.h"
#include "common/plan/core/plan.h"
#include "common/target/gpu.h"

// This file lays out and fills packed copies on a GPU. A copy that is placed at a loop is in shared
// memory, and all the block's threads make it together; any other is a launch of its own. Each is a
// whole box, with zeros outside its domain, so its readers need no masks.
namespace hone {

// How the nest that reads a copy goes through it, which decides the copy's layout.
struct CopyReader {
  std::span<const Var> loops;  // These are the reader's loops, from the copy's site inward.
  size_t outer = 0;  // The first `outer` of `loops` are outside the box that is read at one time.
  // This many threads of the block make the copy. It is 0 for a copy that is not in shared memory.
  int64_t threads = 0;
  bool by_instruction = false;
  int ahead = 0;  // The copy starts this many iterations early, as in Staging::ahead.
};

// The layout of one packed copy, and the nest that fills it.
class GpuCopy {
 public:
  // Chooses the layout. Within the box, the loops of each axis are adjacent, and the axis of the
  // reader's innermost loop is contiguous.
  GpuCopy(Copy copy, const CopyReader& reader, const Gpu& gpu, Plan& plan);

  double elements() const { return elements_; }
  int swizzled_row_bytes() const { return swizzled_row_bytes_; }

  // Returns an element's offset in the copy, in terms of the reader's loops. Call it only after
  // checking that elements() fits in a buffer, since it could otherwise overflow.
  Index Offset() const;

  // Returns the nest that writes the copy at `start`. Consecutive threads take consecutive vectors
  // of the source.
  Nest MakeNest(const Address& start) const;

 private:
  // Adjacent loops of one axis, which the copy treats as a single loop.
  struct Run {
    std::vector<Var> loops;
    int64_t extent = 1;
    int64_t source_stride = 0;
    int64_t padding = 0;
  };

  void FindRuns(const CopyReader& reader);
  void AvoidBankConflicts(bool by_instruction);
  int Width(const Run& innermost, bool transposes) const;

  Copy copy_;
  Plan& plan_;
  int64_t threads_;
  bool asynchronous_;
  // This is the value's load that uses the most loop variables, or null if it has no load.
  const ValueNode* source_ = nullptr;
  std::vector<Run> runs_;
  double elements_ = 1;
  int swizzled_row_bytes_ = 0;
};

}  // namespace hone
