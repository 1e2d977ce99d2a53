#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/plan/core/copy.h"
#include "common/plan/core/plan.h"
#include "common/target/gpu.h"

// Packed copies on a GPU. One that is placed at a loop is in shared memory, and all the block's
// threads make it together; any other is a launch of its own. Each is a whole box, with zeros
// outside its domain, so its readers need no masks.
namespace hone {

// Who reads a copy, and how.
struct CopyReader {
  std::span<const Var> loops;  // The reader's, from the copy's site on.
  size_t outer = 0;            // How many of those are outside the box that is read at one time.
  int64_t threads = 0;         // Of the block. 0 for a copy that is not in shared memory.
  bool by_instruction = false;
  int ahead = 0;  // As in Staging.
};

class GpuCopy {
 public:
  // Within the box, each axis's loops go together. The axis whose loop the reader has innermost is
  // the contiguous one.
  GpuCopy(Copy copy, const CopyReader& reader, const Gpu& gpu, Plan& plan);

  double elements() const { return elements_; }
  int swizzled_row_bytes() const { return swizzled_row_bytes_; }

  // In terms of the reader's loops. Only for a size that a buffer can have.
  Index Offset() const;

  // The nest that writes the copy at `start`. Its threads follow the source, a vector each.
  Nest MakeNest(const Address& start) const;

 private:
  // Neighbouring loops of one axis, which the copy goes through as one.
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
  const ValueNode* source_ = nullptr;  // The load that varies most, if there is any.
  std::vector<Run> runs_;
  double elements_ = 1;
  int swizzled_row_bytes_ = 0;
};

}  // namespace hone
