#pragma once

#include <map>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "common/plan/core/device_rules.h"
#include "common/plan/core/group.h"
#include "common/plan/core/loops.h"
#include "common/plan/core/plan.h"
#include "common/plan/core/region.h"

namespace hone {

// A point in a plan where a nest can go: the start of the body of the last loop in `around`, or the
// top level of a function if `around` is empty.
struct Site {
  std::span<const Var> around;
  bool prepared = false;  // The site is in `prepare` if this is set, and otherwise in `run`.
};

// Where a group runs, and which part of its leader it computes there. A placement without a group
// has the loops of a recurrence: those over its blocks of chains, and last that over its steps.
struct Placement {
  const Group* group = nullptr;
  // The group runs inside the loops of this parent, or at the root if it is null. A recurrence's
  // members have the recurrence's own parent.
  const Placement* parent = nullptr;
  bool prepared = false;  // The group runs in `prepare` if this is set, and otherwise in `run`.
  // The group computes this interval of each of the leader's axes that are not reduced.
  std::vector<Interval> region;
  LoopNest nest;
  std::vector<Var> loops;   // The enclosing loops come first, and then the group's own.
  int depth = 0;            // The first `depth` of `loops` enclose the group.
  std::vector<Index> axes;  // These are the leader's axes in terms of `loops`.
  // The group's own loops skip the points where one of these conditions fails.
  std::vector<Condition> domain;
  // The parents' domains impose these conditions on the enclosing loops.
  std::vector<Condition> around;
  Facts facts;  // These facts hold at every point that the group computes.

  // If this is set, the group is in a recurrence and at no other group, and this is its loop of
  // steps. A member that is in `kept_steps` is stored only for that many of the latest steps.
  std::optional<Var> step;
  std::map<TensorId, int64_t> kept_steps;
  // Each of these members is updated in place, and has this value before the first step.
  std::map<TensorId, Value> carried;

  // These are as in Nest, but their values are in terms of the leader's axes. `axes` uses them.
  std::vector<DataVar> bindings;
  std::vector<Condition> bound_domain;

  // Returns an index over the leader's axes, rewritten in terms of the loops.
  Index InLoops(const Index& index) const;

  // Returns the site inside the first `count` of `loops`.
  Site SiteAt(size_t count) const { return {std::span(loops).first(count), prepared}; }

  // Returns the copy of `value` that a pack inside the first `count` of `loops` must make.
  Copy CopyAt(size_t count, std::string name, const Value& value) const;

  // Returns how many of `loops` enclose what `step` places at its loop, which is 0 for the root.
  // Refuses the step if that loop is not one of `loops`, or is part of a tile.
  absl::StatusOr<int> DepthOf(const Step& step, const Plan& plan) const;
};

// One read of a stage.
struct Use {
  const ValueNode* read;
  const Placement* reader;
  int depth;  // This many of the reader's loops enclose the read.
};

// Returns how many steps a read of a member lies before the current one, or before the last if the
// read is outside the loop `step`. Where data chooses the step, it returns the number of steps.
Index AgeOf(const Use& use, const Workload& workload, Var step);

// Returns a placement for each group, in the same order, and one after the groups of each
// recurrence. It adds their loops to `plan`. Each `parent` points into the returned vector, so it
// may be moved but not copied.
absl::StatusOr<std::vector<Placement>> PlaceGroups(const Workload& workload,
                                                   std::span<const Group> groups,
                                                   DeviceRules& rules, Plan& plan);

}  // namespace hone
