#pragma once

#include <string>
#include <vector>

#include "coordinator/request/planner.h"
#include "coordinator/request/resolved_workload.h"
#include "coordinator/request/targets.h"
#include "hone/v1/worker.pb.h"

namespace hone {

// A request's workload as distinct tasks and the calls of them. A plain workload is one task.
struct TaskGraph {
  struct Task {
    v1::Task task;  // Its target is still the request's text.
    ResolvedWorkload resolved;
  };

  // InvalidArgument for a wrong workload, and for a glob that matches no layer.
  static absl::StatusOr<TaskGraph> Create(const Planner& planner, const v1::WorkloadSpec& spec,
                                          const std::string& target,
                                          const v1::ScheduleChoice& choice,
                                          const v1::ModelOptions& options);

  bool is_model() const { return spec.has_model(); }

  // Returns the target of each task. Tasks with the same text get the same target: the first that
  // LookUpTarget finds for any of them.
  std::vector<absl::StatusOr<Target>> LookUpTargets(Store& store, const Machines& machines,
                                                    const v1::TargetOptions& options) const;

  v1::WorkloadSpec spec;  // Its source is filled in.
  std::string title;
  std::string key;
  double operations = 0;
  std::vector<Task> tasks;
  std::vector<v1::Program::Call> calls;  // It is empty if `only` has chosen among the tasks.
};

// Returns a request's `options` as they apply to one of the targets of `workload`.
v1::TargetOptions OptionsFor(const v1::WorkloadSpec& workload, const std::string& target,
                             v1::TargetOptions options);

// Puts the name of a task's layer, if it has one, in front of an error's message.
absl::Status AboutTask(const v1::Task& task, const absl::Status& status);

}  // namespace hone
