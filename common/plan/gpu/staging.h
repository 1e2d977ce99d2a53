#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "common/plan/core/copy.h"
#include "common/plan/core/plan.h"
#include "common/plan/gpu/box.h"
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
  GpuCopy(const Copy& copy, const CopyReader& reader, const Gpu& gpu, Plan& plan);

  double elements() const { return box_.Elements(); }
  int swizzled_row_bytes() const { return box_.layout().swizzled_row_bytes; }
  bool direct() const { return direct_; }  // This is as in Staging::direct.

  // Returns an element's offset in the copy, in terms of the reader's loops. Call it only after
  // checking that elements() fits in a buffer, since it could otherwise overflow.
  Index Offset() const { return box_.Offset(); }

  // Returns the nest that writes the copy at `start`. Consecutive threads take consecutive vectors
  // of the source.
  Nest MakeNest(const Address& start) const;

 private:
  // Returns whether the source is contiguous along another run than the copy is.
  bool Transposes() const;
  void ChooseWidth(bool asynchronous);
  WarpRequest RequestOf(const CopyReader& reader) const;
  void AvoidBankConflicts(const CopyReader& reader);

  std::string name_;
  Value value_;
  Plan& plan_;
  int64_t threads_;
  const ValueNode* source_;  // This is the value's main load, or null if it has none.
  Box box_;
  // These two are the arguments of the Sweep that makes the copy.
  int width_ = 1;
  int64_t piece_ = 0;
  bool direct_ = false;
};

}  // namespace hone
