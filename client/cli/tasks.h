#pragma once

#include <string>
#include <vector>

#include "client/cli/connection.h"
#include "client/cli/requests.h"

namespace hone {

// What a command that is about single kernels goes through: the tasks of a model that --only keeps,
// or a plain workload as the one task, with no names.
struct Tasks {
  // Loads the workload and opens the connection.
  static absl::StatusOr<Tasks> Open(const Options& options,
                                    std::initializer_list<WorkerProgram> workers = {});

  // Sets the workload and the one target, which many kinds of request have alike.
  template <typename Request>
  void Address(const v1::Task& task, Request& request) const {
    *request.mutable_workload() = task.workload();
    request.set_target(task.target());
    *request.mutable_target_options() = target_options;
  }

  Connection connection;
  std::vector<v1::Task> all;
  // This is empty for a model, since each task's target already states them.
  v1::TargetOptions target_options;
};

// Returns text like "fc1 and 5 more".
std::string LayersText(const v1::Task& task);

// Prints the heading that comes before a task's own text, if there are several tasks.
void PrintTaskHeading(const Tasks& tasks, const v1::Task& task);

}  // namespace hone
