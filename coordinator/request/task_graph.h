#pragma once

#include <string>
#include <vector>

#include "common/rpc/messages.h"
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

  // These are the parts of a request that decide its tasks.
  struct Asked {
    template <typename Request>
    Asked(const Request& request, const std::string& target_text)
        : spec(request.workload()),
          target(target_text),
          target_options(request.target_options()),
          choice(request.schedule()),
          model_options(request.model_options()) {}

    const v1::WorkloadSpec& spec;
    const std::string& target;
    const v1::TargetOptions& target_options;
    const v1::ScheduleChoice& choice;
    const v1::ModelOptions& model_options;
  };

  // InvalidArgument for a wrong workload, and for a glob that matches no layer. A level of
  // arithmetic that rounds changes how a model is cut, so then its targets are looked up too.
  static absl::StatusOr<TaskGraph> Create(Store& store, const Planner& planner,
                                          const Machines& machines, const Asked& asked);

  // Returns InvalidArgument unless a request's real data fits the workload.
  absl::Status CheckInputs(const InputMap& inputs) const;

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
