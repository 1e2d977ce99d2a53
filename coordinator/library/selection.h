#pragma once

#include <vector>

#include "coordinator/request/choice.h"
#include "coordinator/request/task_graph.h"

namespace hone {

// The schedule that a request gets for each of its tasks.
struct Selection {
  struct Choice : ChosenSchedule {
    Target target;
    Math asked_math = Math::kIeee;  // The target's level is stricter if such a record serves.
    v1::Origin origin;              // This tells the user what was chosen.
  };

  // If the request is strict, NotFound names every task that has no record.
  static absl::StatusOr<Selection> Create(Store& store, const Planner& planner,
                                          const Machines& machines,
                                          const v1::KernelRequest& request);

  TaskGraph graph;
  std::vector<Choice> choices;  // There is one for each of the graph's tasks.
  bool strict = false;
  std::shared_ptr<const v1::Inputs> inputs;  // Kernels are checked on these, unless it is null.
  v1::Basis basis;                           // It lacks its `builders_digest`.
};

}  // namespace hone
