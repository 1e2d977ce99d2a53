#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "common/schedule/schedule.h"
#include "common/value/value.h"
#include "common/workload/recurrence.h"
#include "common/workload/workload.h"

namespace hone {

// A stage that a group computes.
struct Member {
  TensorId tensor;
  // These are the indices of the stage's element, in terms of the group's axes.
  std::vector<Index> position;
  // This is the inverse of `position`: the group's axes, in terms of the stage's own.
  std::vector<Index> axes;
  Value value;
  // The stage has an element only where these conditions on the group's axes hold.
  std::vector<Condition> domain;
  bool stored = false;  // A member is stored if the caller or another group reads it.

  // Returns whether one of the stage's axes runs through several of the group's, as the rows of an
  // image run through tiles and the rows of each. Such a group can only be at the root.
  bool MergesAxes() const;
};

// The `pack` and `prefetch` steps that a schedule applies to one read.
struct Mark {
  // There is at most one pack outside all loops, followed by at most one at a loop.
  std::vector<const Step*> packs;
  std::vector<const Step*> prefetches;
};

// The part of a reduced axis that data leaves. See DataBounds.
struct BoundedAxis {
  int axis;
  // These are i64 values from 0 to the axis's length. `begin` is null where it would be 0.
  Value begin;
  Value end;
  // These replace the group's own where its loops stay within the bounds.
  Value term;
  std::vector<Condition> support;
};

// Where the terms of a group with a `scatter` step go. See Scatter.
struct ScatterTargets {
  // Each of these axes has an i64 value from -1 to its length. Those two are on no element.
  std::map<int, Value> positions;
  Value start;
};

// A chain axis of a recurrence's member, which is cut into blocks of this size.
struct ChainBlocks {
  int axis;
  int64_t size;
};

// The stages that share one loop nest: the leader, which is the stage that owns the loops, the
// stages inlined into it, and its epilogues. Values are in terms of the leader's axes: variable n
// is its axis n.
struct Group {
  std::span<const Step> steps;  // These are the leader's steps.
  const Step* at = nullptr;     // This is the leader's `at` step, or null at the root.
  std::vector<Member> members;  // The leader comes first, and then its epilogues.
  // If the leader is a reduction, this is the value that it reduces. Otherwise it is null.
  Value term;
  // These are the leader's axes, except that a reduced one always has at least one element. A
  // reduction of no terms thus still goes through its loops once, and stores its results.
  std::vector<Axis> axes;
  // Wherever one of these conditions fails, the term is the reduction's identity, or the result
  // is not used. One that uses no axis may say that there are no terms, and the term must then be
  // skipped.
  std::vector<Condition> support;
  std::vector<Condition> domain;  // The stored members all have this domain.
  std::vector<Mark> marks;
  std::optional<BoundedAxis> bounded;
  std::optional<ScatterTargets> scatter;

  // These are set if the leader is a member of a recurrence. Its groups are consecutive, and list
  // the same chain axes in the same order.
  std::optional<Recurrence> recurrence;
  std::vector<ChainBlocks> chains;
  const Step* host = nullptr;  // This `at` step places the whole recurrence, if there is one.

  TensorId leader() const { return members[0].tensor; }

  // Returns the reduction's term, if there is one, the values of the stored members, and those that
  // say which terms count.
  std::vector<Value> Values() const;
  std::vector<Value> SparseValues() const;  // Returns just the last kind.
};

// Applies the schedule's `inline` and `epilogue` steps, and returns the resulting groups. Each
// group comes after those that it reads, but for earlier steps of a recurrence, and those that no
// output needs are left out. The groups point into `schedule`, which must outlive them.
absl::StatusOr<std::vector<Group>> FormGroups(const Workload& workload, const Schedule& schedule);

}  // namespace hone
