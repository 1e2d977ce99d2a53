// The commands that say what there is: workloads, templates, workers and targets.

#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/commands.h"
#include "client/cli/connection.h"
#include "client/cli/json.h"
#include "client/cli/tasks.h"
#include "client/cli/text.h"
#include "common/base/status.h"
#include "common/workload/builtins.h"
#include "common/workload/parse.h"

namespace hone {
namespace {

// The number is exact while it is short, and otherwise has an exponent.
std::string SizeText(double size) {
  return absl::StrFormat("%.*g combination%s of knobs", size < 1e9 ? 9 : 3, size,
                         size == 1 ? "" : "s");
}

absl::Status PrintSpace(const Options& options, const v1::Space& space) {
  const std::string count = CountText(space.templates_size(), "template");
  if (options.template_number > space.templates_size()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--template %d: this space has %s", options.template_number, count));
  }
  if (options.template_number > 0) {
    const v1::Space::Template& chosen = space.templates(options.template_number - 1);
    options.json ? PrintJson(chosen) : Print(chosen.text());
  } else if (options.json) {
    PrintJson(space);
  } else {
    for (int i = 0; i < space.templates_size(); ++i) {
      Print(absl::StrFormat("# Template %d: %s", i + 1, SizeText(space.templates(i).size())));
      Print(space.templates(i).text());
      Print("");
    }
    Print(absl::StrFormat("# %s and %s, for %s", count, SizeText(space.size()), space.target()));
  }
  return absl::OkStatus();
}

// Returns the builder's own compiler, and those that it has for users' kernels.
std::string CompilersText(const v1::WorkerInfo& builder) {
  std::string text = builder.compiler();
  for (const char* language : {"C", "C++"}) {
    const auto found = builder.source_compilers().find(language);
    if (found == builder.source_compilers().end()) continue;
    absl::StrAppend(&text, "; ", language, ": ",
                    found->second.substr(found->second.find(", ") + 2));
  }
  return text;
}

}  // namespace

absl::Status OpsCommand(const Options& options) {
  Table table;
  for (const BuiltinWorkload& builtin : BuiltinWorkloads()) {
    HONE_ASSIGN_OR_RETURN(const Workload workload, ParseWorkload(builtin.source));
    v1::WorkloadSpec spec;
    spec.set_name(std::string(builtin.name));
    spec.set_source(std::string(builtin.source));
    std::vector<std::string> params;
    for (const Param& param : workload.params) {
      (*spec.mutable_params())[param.name] = param.value;
      params.push_back(param.name + "=" + param.value);
    }
    if (options.json) PrintJson(spec);
    table.push_back({spec.name(), std::string(builtin.description())});
    if (!params.empty()) table.push_back({"", absl::StrJoin(params, " ")});
  }
  if (!options.json) Print(TableText(table));
  return absl::OkStatus();
}

absl::Status SpaceCommand(const Options& options) {
  HONE_ASSIGN_OR_RETURN(Tasks tasks, Tasks::Open(options));
  for (const v1::Task& task : tasks.all) {
    v1::GetSpaceRequest request;
    tasks.Address(task, request);
    *request.mutable_schedule() = task.schedule();
    HONE_ASSIGN_OR_RETURN(const v1::Space space, tasks.connection.GetSpace(request));
    if (!options.json) PrintTaskHeading(tasks, task);
    HONE_RETURN_IF_ERROR(PrintSpace(options, space));
  }
  return absl::OkStatus();
}

absl::Status RunnersCommand(const Options& options) {
  HONE_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options, {WorkerProgram::kBuilder,
                                                                          WorkerProgram::kRunner}));
  HONE_RETURN_IF_ERROR(connection.AwaitPrivateWorkers());
  HONE_ASSIGN_OR_RETURN(const v1::ListWorkersResponse list, connection.ListWorkers());
  Table table = {{"NAME", "KIND", "HOST", "HEALTH", "BUSY", "TARGET", "DESCRIPTION"}};
  Table notes;
  for (const v1::Worker& worker : list.workers()) {
    if (options.json) PrintJson(worker);
    const v1::WorkerInfo& info = worker.info();
    const bool is_runner = info.kind() == v1::WORKER_KIND_RUNNER;
    table.push_back(
        {info.name(), is_runner ? "runner" : "builder", info.host(), worker.health(),
         absl::StrCat(worker.leases(), "/", info.slots()),
         is_runner ? ShortTargetText(info.target()) : absl::StrJoin(info.devices(), ", "),
         is_runner ? info.description() : CompilersText(info)});
    if (!worker.health_reason().empty()) {
      notes.push_back({absl::StrCat(info.name(), worker.excluded() ? " gets no trials: " : ": ",
                                    worker.health_reason())});
    }
  }
  if (options.json) return absl::OkStatus();
  PrintList(table, "no runner or builder has joined");
  if (!notes.empty()) Print("\n" + TableText(notes));
  return absl::OkStatus();
}

absl::Status TargetsCommand(const Options& options) {
  HONE_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options));
  HONE_ASSIGN_OR_RETURN(const v1::ListTargetsResponse list, connection.ListTargets());
  Table table = {{"TARGET", "WORKLOADS", "RECORDS"}};
  for (const v1::TargetSummary& target : list.targets()) {
    if (options.json) PrintJson(target);
    table.push_back({ShortTargetText(target.target()), absl::StrCat(target.workloads()),
                     absl::StrCat(target.records())});
  }
  if (!options.json) PrintList(table, "no target has records");
  return absl::OkStatus();
}

}  // namespace hone
