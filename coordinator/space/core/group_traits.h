#pragma once

#include <optional>
#include <vector>

#include "common/plan/core/group.h"

namespace hone::space {

// One read in the body of a group's leader, with what is inlined into it.
struct Operand {
  ReadRef read;
  Type type;
  std::vector<Var> axes;  // That it varies along.
  bool constant;          // Whether it can be packed once.
  int64_t bytes;          // Of the tensor that it names.
  // How far the element that it loads moves along each axis; nothing where that varies.
  std::vector<std::optional<int64_t>> strides;

  bool Varies(int axis) const;
};

// What the generators need to know of a group. None of it depends on a name.
struct GroupTraits {
  const Workload& workload;
  const Group& group;
  const Tensor& leader;
  std::vector<Operand> operands;
  std::vector<Index> offsets;  // Of everything that it reads or stores, in dense row-major order.
  std::vector<Condition> guards;  // Its conditions on axes.
  int element_bytes;              // Of the values that fill its vectors.
  double work;                    // Roughly, its operations.
  bool constant;                  // Whether it is computed once, in `prepare`.

  static GroupTraits Of(const Workload& workload, const Group& group,
                        const std::vector<bool>& inlined, const std::vector<bool>& constant);

  int rank() const { return leader.rank(); }
  int axis_count() const { return static_cast<int>(leader.stage->axes.size()); }
  int64_t Extent(int axis) const { return leader.stage->axes[axis].extent; }

  LoopRef Loop(int axis, int part = LoopRef::kWhole) const { return {group.leader(), axis, part}; }

  // Whether a loop through `outer` and then `inner` as one moves every offset by even steps.
  bool Contiguous(int outer, int inner) const;

  bool Guarded(int axis) const;

  // The length of the runs of `axis` within which quotients of it stay the same: a group's size.
  int64_t RunLength(int axis) const;

  // The period of the guards' remainders along `axis`: a transposed convolution's stride.
  int64_t Period(int axis) const;
};

}  // namespace hone::space
