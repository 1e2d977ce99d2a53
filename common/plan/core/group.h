#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "common/plan/core/value.h"
#include "common/schedule/schedule.h"
#include "common/workload/workload.h"

namespace hone {

// A stage that a group computes.
struct Member {
  TensorId tensor;
  std::vector<Index> position;  // Its element at the group's axes.
  std::vector<Index> axes;      // The inverse: the group's axes at its element.
  Value value;
  bool stored = false;  // Whether the caller or another group reads it.
};

// What a schedule asks for one read.
struct Mark {
  std::vector<const Step*> packs;  // At most one outside all loops, and then one at a loop.
  std::vector<const Step*> prefetches;
};

// The stages that share one loop nest: a leader, the stages inlined into it, and its epilogues.
// Values are in terms of the leader's axes: variable n is its axis n.
struct Group {
  std::span<const Step> steps;  // The leader's.
  const Step* at = nullptr;     // Its `at` step, if it has one.
  std::vector<Member> members;  // The leader, then its epilogues.
  Value term;                   // Null unless the leader is a reduction.
  std::vector<Condition> support;
  std::vector<Mark> marks;

  TensorId leader() const { return members[0].tensor; }

  // The term, if there is one, and the values of the stored members.
  std::vector<Value> Values() const;
};

// Applies the schedule's `inline` and `epilogue` steps. Each group comes after those that it reads,
// and those that no output needs are left out. They point into `schedule`.
absl::StatusOr<std::vector<Group>> FormGroups(const Workload& workload, const Schedule& schedule);

}  // namespace hone
