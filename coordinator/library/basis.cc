#include "coordinator/library/basis.h"

#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/interruption.h"
#include "common/base/status.h"
#include "coordinator/request/ids.h"

namespace hone {

absl::StatusOr<v1::Basis> BasisOf(Store& store, const Machines& machines, const TaskGraph& graph,
                                  const v1::TargetOptions& options) {
  v1::Basis basis;
  for (const auto& [task, resolved] : graph.tasks) {
    v1::Basis::Task& entry = *basis.add_tasks();
    entry.set_workload_key(task.workload_key());
    entry.set_target(task.target());
    *entry.mutable_target_options() = OptionsFor(graph.spec, task.target(), options);
  }
  HONE_ASSIGN_OR_RETURN(*basis.mutable_records_digest(), RecordsDigest(store, machines, basis));
  return basis;
}

absl::StatusOr<std::string> RecordsDigest(Store& store, const Machines& machines,
                                          const v1::Basis& basis) {
  std::string facts;
  for (const v1::Basis::Task& task : basis.tasks()) {
    HONE_RETURN_IF_ERROR(CheckInterruption());
    // A task whose target cannot be found may get one from another task, or from a chosen record.
    const absl::StatusOr<Target> target =
        LookUpTarget(store, machines, task.workload_key(), task.target(), task.target_options());
    HONE_ASSIGN_OR_RETURN(const std::string revision, store.Revision(task.workload_key()));
    absl::StrAppend(&facts, target.ok() ? TargetText(*target) : target.status().ToString(), " ",
                    revision, "\n");
  }
  return Digest(facts);
}

std::string BuildersDigest(const Machines& machines, const Dispatcher& dispatcher) {
  if (machines.host) return "";
  std::set<std::string> facts = {std::string(HoneVersion())};
  for (const v1::Worker& worker : dispatcher.ListWorkers()) {
    const v1::WorkerInfo& info = worker.info();
    if (info.kind() != v1::WORKER_KIND_BUILDER) continue;
    facts.insert(absl::StrCat(info.hone_version(), " ", info.compiler(), " ", info.cuda_version()));
    for (const auto& [language, compiler] : info.source_compilers()) facts.insert(compiler);
  }
  return Digest(absl::StrJoin(facts, "\n"));
}

}  // namespace hone
