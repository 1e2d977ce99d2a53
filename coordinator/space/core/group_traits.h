#pragma once

#include <optional>
#include <vector>

#include "common/plan/core/group.h"

namespace hone::space {

// One read in the body of a group's leader, together with the stages that are inlined into that
// read.
struct Operand {
  ReadRef read;
  Type type;
  std::vector<Var> axes;  // The operand varies along these axes, which are in ascending order.
  bool constant;          // A constant operand can be packed once, in `prepare`.
  int64_t bytes;          // This is the size of the tensor that the read names.
  // These say how many elements the load moves for one step along each axis. A stride is absent
  // where it varies.
  std::vector<std::optional<int64_t>> strides;

  bool Varies(int axis) const;
};

// The facts about a group that sketch rules decide by. None of them depends on a name.
struct GroupTraits {
  const Workload& workload;
  const Group& group;
  const Tensor& leader;
  std::vector<Operand> operands;
  // There is an offset for everything that the group reads or stores, in dense row-major order.
  std::vector<Index> offsets;
  std::vector<Condition> guards;  // These are all the conditions that the group puts on its axes.
  int element_bytes;              // This is the size of the values that fill the group's vectors.
  double work;                 // This is roughly the number of operations that the group performs.
  bool constant;               // A constant group is computed once, in `prepare`.
  std::vector<int> case_axes;  // If the leader is a transform, it has cases along these axes.
  // The sketches plan for these extents. One that depends on sizes is taken at the main point. A
  // member of a recurrence has one step, and one block of chains.
  std::vector<int64_t> extents;

  static GroupTraits Of(const Workload& workload, const Group& group,
                        const std::vector<bool>& inlined, const std::vector<bool>& constant);

  // Returns whether its leader sorts, scatters, sums segments or gathers between bounds from data,
  // and so has no rule but for that.
  bool IsIrregular() const;
  // Returns whether its bounds or its targets from data change along `axis`.
  bool ChoosesTermsAlong(int axis) const;

  int rank() const { return leader.rank(); }
  int axis_count() const { return static_cast<int>(leader.stage->axes.size()); }
  int64_t Extent(int axis) const { return extents[axis]; }
  bool IsSized(int axis) const { return leader.stage->axes[axis].length.has_value(); }

  LoopRef Loop(int axis, int part = LoopRef::kWhole) const { return {group.leader(), axis, part}; }

  // Returns whether fusing `outer` and `inner` into one loop leaves every offset with a constant
  // stride.
  bool Contiguous(int outer, int inner) const;

  bool Guarded(int axis) const;

  // Returns the length of the runs of `axis` within which a quotient of it stays the same: 8 if an
  // offset uses `axis // 8`, as a grouped convolution's does. With no quotient, it returns the
  // extent.
  int64_t RunLength(int axis) const;

  // Returns the period of the remainders that guards test along `axis`, such as a transposed
  // convolution's stride, or 1 if there is none.
  int64_t Period(int axis) const;
};

// Returns whether no member of a recurrence is an output, and other stages read only its last step.
// Such a recurrence needs little memory, so it can run inside the loops of its readers.
bool OnlyLastStepIsRead(const Workload& workload, const Recurrence& recurrence);

// Returns whether a stage outside all recurrences reads a member of such a one.
bool ReadsLastStep(const Workload& workload, TensorId id);

}  // namespace hone::space
