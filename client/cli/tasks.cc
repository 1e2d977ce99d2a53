#include "client/cli/tasks.h"

#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/commands.h"
#include "client/cli/json.h"
#include "client/cli/text.h"
#include "common/base/status.h"

namespace hone {
namespace {

absl::StatusOr<v1::ListTasksRequest> TasksRequest(const Options& options) {
  v1::ListTasksRequest request;
  HONE_ASSIGN_OR_RETURN(const LoadedWorkload loaded, LoadWorkload(options, Unsupported::kWarn));
  HONE_RETURN_IF_ERROR(SetWorkloadAndChoices(options, loaded, request));
  request.set_target(options.target());
  return request;
}

void PrintTaskList(const v1::ListTasksResponse& list) {
  int calls = 0;
  double operations = 0;
  std::map<std::string, Table> tables;  // There is one for each target.
  for (const v1::Task& task : list.tasks()) {
    calls += task.weight();
    operations += task.weight() * task.operations();
    Table& table = tables[task.target()];
    if (table.empty()) table.push_back({"WORK", "CALLS", "KEY", "LAYERS", "SHAPES"});
    table.push_back({absl::StrFormat("%.1f%%", 100 * task.share()), absl::StrCat(task.weight()),
                     task.workload_key().substr(0, 12), LayersText(task), task.shapes()});
  }
  for (const auto& [target, table] : tables) {
    Print(absl::StrCat("target  ", ShortTargetText(target), "\n\n", TableText(table), "\n"));
  }
  Print(absl::StrFormat("%s, %s, %.3g GFLOP", CountText(list.tasks_size(), "task"),
                        CountText(calls, "call"), operations / 1e9));
}

}  // namespace

absl::StatusOr<Tasks> Tasks::Open(const Options& options,
                                  std::initializer_list<WorkerProgram> workers) {
  HONE_ASSIGN_OR_RETURN(const v1::ListTasksRequest request, TasksRequest(options));
  HONE_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options, workers));
  if (request.workload().has_model()) {
    HONE_ASSIGN_OR_RETURN(const v1::ListTasksResponse list, connection.ListTasks(request));
    return Tasks{std::move(connection), {list.tasks().begin(), list.tasks().end()}};
  }
  v1::Task task;
  *task.mutable_workload() = request.workload();
  task.set_target(request.target());
  *task.mutable_schedule() = request.schedule();
  return Tasks{std::move(connection), {task}, request.target_options()};
}

std::string LayersText(const v1::Task& task) {
  if (task.names_size() <= 1) return task.workload().name();
  return absl::StrCat(task.workload().name(), " and ", task.names_size() - 1, " more");
}

void PrintTaskHeading(const Tasks& tasks, const v1::Task& task) {
  if (tasks.all.size() == 1) return;
  if (&task != tasks.all.data()) Print("");
  Print("# Layer " + LayersText(task));
}

absl::Status TasksCommand(const Options& options) {
  HONE_ASSIGN_OR_RETURN(const v1::ListTasksRequest request, TasksRequest(options));
  HONE_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options));
  HONE_ASSIGN_OR_RETURN(const v1::ListTasksResponse list, connection.ListTasks(request));
  if (!options.json && !options.source) PrintTaskList(list);
  for (const v1::Task& task : list.tasks()) {
    if (options.json) {
      PrintJson(task);
    } else if (options.source) {
      Print(absl::StrCat(&task == &list.tasks(0) ? "" : "\n", "# Layer ", LayersText(task), "\n",
                         task.workload().source()));
    }
  }
  return absl::OkStatus();
}

}  // namespace hone
