#pragma once

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "common/plan/core/device_rules.h"
#include "common/plan/core/group.h"
#include "common/plan/core/loops.h"
#include "common/plan/core/plan.h"
#include "common/plan/core/region.h"

namespace hone {

// A point of a plan: the start of the body of the last loop `around` it, or a function's top level.
struct Site {
  std::span<const Var> around;
  bool prepared = false;  // Whether the function is `prepare`.
};

// Where a group runs, and over what.
struct Placement {
  const Group* group = nullptr;
  const Placement* host = nullptr;  // The group in whose loops it runs.
  bool prepared = false;            // Whether it runs in `prepare`.
  std::vector<Interval> region;     // The part of each of the leader's own axes that it computes.
  LoopNest nest;
  std::vector<Var> loops;         // Those around it, then its own.
  int depth = 0;                  // How many are around it.
  std::vector<Index> axes;        // The leader's axes, in terms of all those loops.
  std::vector<Condition> domain;  // Of its own loops.
  std::vector<Condition> around;  // What its hosts' domains ask of the loops around it.
  Facts facts;                    // All that holds at one of its points.

  // An index or a condition of the group's, in terms of the loops.
  Index InLoops(const Index& index) const;

  // The site inside the first `count` of `loops`.
  Site SiteAt(size_t count) const { return {std::span(loops).first(count), prepared}; }

  // What a pack inside the first `count` of `loops` must copy of `value`.
  Copy CopyAt(size_t count, std::string name, const Value& value) const;

  // How many of `loops` are around what the step puts at its loop: none for the root.
  absl::StatusOr<int> DepthOf(const Step& step, const Plan& plan) const;
};

// Places each group, in the same order, and adds their loops to `plan`. Hosts point into the
// result.
absl::StatusOr<std::vector<Placement>> PlaceGroups(const Workload& workload,
                                                   std::span<const Group> groups,
                                                   DeviceRules& rules, Plan& plan);

}  // namespace hone
