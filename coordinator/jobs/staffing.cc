#include "coordinator/jobs/staffing.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "coordinator/request/targets.h"
#include "coordinator/request/task_graph.h"

namespace hone {

std::string MissingWorkers(WorkQueue& queue) {
  std::vector<std::string> missing = {queue.MissingBuilder(), queue.MissingRunner()};
  std::erase(missing, "");
  return absl::StrJoin(missing, " and ");
}

absl::StatusOr<Target> AwaitWorkers(
    const Environment& env, LiveJob& job, std::string text, WorkQueue& queue,
    absl::FunctionRef<absl::Status(const std::string& target, const std::string& missing)> tell) {
  const v1::SubmitJobRequest& request = job.request();
  const v1::TargetOptions options = OptionsFor(request.workload(), text, request.target_options());
  std::optional<Target> target;
  for (;; queue.Wait(absl::InfiniteDuration())) {
    HONE_RETURN_IF_ERROR(job.stop_status());
    if (env.host && !env.dispatcher.RunnerTargets("").empty() &&
        env.dispatcher.RunnerTargets(request.runner()).empty()) {
      return absl::InvalidArgumentError(absl::StrCat("there is no runner '", request.runner(),
                                                     "' on this machine; is --server missing?"));
    }
    if (!target) {
      HONE_ASSIGN_OR_RETURN(target, ResolveTarget(text, options, env.Machines(request.runner())));
    }
    if (target) {
      text = TargetText(*target);
      queue.SetTarget(*target);
    }
    const std::string missing =
        target ? MissingWorkers(queue) : absl::StrCat(queue.MissingRunner(), " for ", text);
    HONE_RETURN_IF_ERROR(tell(text, missing));
    if (target && missing.empty()) return *target;
  }
}

}  // namespace hone
