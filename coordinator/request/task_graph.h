#pragma once

#include <string>
#include <vector>

#include "coordinator/request/environment.h"
#include "coordinator/request/resolved_workload.h"

namespace hone {

// A request's workload as distinct tasks and the calls of them. A plain workload is one task.
struct TaskGraph {
  struct Task {
    v1::Task task;  // Its target is text, as the request has it.
    ResolvedWorkload resolved;
  };

  // InvalidArgument for a wrong workload, and for a glob that matches no layer.
  static absl::StatusOr<TaskGraph> Create(const v1::WorkloadSpec& spec, const std::string& target,
                                          const v1::ScheduleChoice& choice,
                                          const v1::ModelOptions& options);

  bool is_model() const { return spec.has_model(); }

  // The target of each task, as LookUpTarget finds it for any task that has the same text.
  std::vector<absl::StatusOr<Target>> LookUpTargets(const Environment& env,
                                                    const v1::TargetOptions& options) const;

  v1::WorkloadSpec spec;  // With its source.
  std::string title;
  std::string key;
  double operations = 0;
  std::vector<Task> tasks;
  std::vector<v1::Program::Call> calls;  // None if `only` has chosen among the tasks.
};

// A request's `options` as they apply to one of the targets of `workload`.
v1::TargetOptions OptionsFor(const v1::WorkloadSpec& workload, const std::string& target,
                             v1::TargetOptions options);

// A failure of one of a model's tasks, with the name of a layer if it has one.
absl::Status AboutTask(const v1::Task& task, const absl::Status& status);

absl::StatusOr<v1::ListTasksResponse> ListTasks(const Environment& env,
                                                const v1::ListTasksRequest& request);

}  // namespace hone
