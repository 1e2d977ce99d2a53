#include "coordinator/queue/admission.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/rpc/messages.h"
#include "coordinator/queue/choice.h"
#include "coordinator/queue/ids.h"
#include "coordinator/queue/targets.h"

namespace hone {
namespace {

constexpr int kMaxTargets = 16;
constexpr size_t kMaxNameBytes = 1'024;
constexpr size_t kMaxRequestBytes = 3 << 20;

absl::Status CheckLimits(const v1::SubmitJobRequest& request) {
  const v1::MeasureOptions& measure = request.measure_options();
  constexpr double kYear = 365.0 * 24 * 3600;
  struct Range {
    const char* name;
    double value;
    double most;
  };
  const auto range = [](const char* name, auto value, double most) {
    return Range{.name = name, .value = static_cast<double>(value), .most = most};
  };
  for (const auto& [name, value, most] :
       {range("the size of a request, in bytes,", request.ByteSizeLong(), kMaxRequestBytes),
        range("the number of targets", request.targets_size(), kMaxTargets),
        range("the length of request_id", request.request_id().size(), kMaxNameBytes),
        range("the length of owner", request.owner().size(), kMaxNameBytes),
        range("the length of runner", request.runner().size(), kMaxNameBytes),
        range("trials", request.trials(), 1e9),
        range("time_seconds", request.time_seconds(), kYear),
        range("repeats", measure.repeats(), 100'000),
        range("min_seconds", measure.min_seconds(), 600),
        range("run_timeout_seconds", measure.run_timeout_seconds(), 3'600),
        range("compile_timeout_seconds", measure.compile_timeout_seconds(), 3'600)}) {
    if (value >= 0 && value <= most) continue;
    return absl::InvalidArgumentError(
        absl::StrCat(name, " must be from 0 to ", static_cast<int64_t>(most), ", not ", value));
  }
  if (!v1::JobKind_IsValid(request.kind()))
    return absl::InvalidArgumentError("unknown kind of job");
  return absl::OkStatus();
}

// Canonical text if the target can be told already, else the text as given.
absl::StatusOr<std::string> AdmitTarget(const Environment& env, const Subject& subject,
                                        const v1::SubmitJobRequest& request,
                                        const std::string& given) {
  HONE_ASSIGN_OR_RETURN(std::string text, TargetOfChoice(env, subject, request.schedule(), given));
  if (text.empty()) text = "cpu";
  HONE_ASSIGN_OR_RETURN(
      const std::optional<Target> target,
      ResolveTarget(text, request.target_options(), env.Machines(request.runner())));
  if (target) text = TargetText(*target);
  if (env.host && !(target && CanTime(*env.host, *target))) {
    return absl::InvalidArgumentError(absl::StrCat(
        "cannot time kernels for ", text, " on this machine, which is ", TargetText(*env.host),
        "; use --server with a cluster that has such a runner"));
  }
  // A detached job has nobody to tell of a wrong choice later.
  if (target && (request.schedule().has_text() || !request.schedule().knobs().empty())) {
    HONE_RETURN_IF_ERROR(ChooseTemplate(env, subject, *target, request.schedule()).status());
  }
  if (!env.host && !request.search().empty()) {
    const SearchOptions options{.strategy = request.search()};
    HONE_RETURN_IF_ERROR(
        env.planner.create_search(subject.workload, target.value_or(HostTarget()), options)
            .status());
  }
  return text;
}

}  // namespace

absl::StatusOr<StoredJob> AdmitJob(const Environment& env, const Subject& subject,
                                   v1::SubmitJobRequest request) {
  HONE_RETURN_IF_ERROR(CheckLimits(request));
  *request.mutable_workload() = subject.spec;
  if (request.targets().empty()) request.add_targets();
  if (request.kind() == v1::JOB_KIND_UNSPECIFIED) request.set_kind(v1::JOB_KIND_TUNE);
  if (!request.has_seed()) request.set_seed(RandomBits());

  v1::Job job;
  for (const std::string& given : request.targets()) {
    HONE_ASSIGN_OR_RETURN(const std::string target, AdmitTarget(env, subject, request, given));
    if (std::ranges::count(job.progress(), target, &v1::Progress::target) > 0) continue;
    v1::Progress& progress = *job.add_progress();
    progress.set_workload_key(subject.key);
    progress.set_target(target);
    progress.set_operations(subject.source.operations);
  }
  const absl::Time now = env.clock();
  job.set_id(RandomId(10));
  job.set_state(v1::JOB_STATE_QUEUED);
  job.set_owner(request.owner());
  job.set_kind(request.kind());
  job.set_workload(subject.Title());
  job.set_trials(request.trials());
  job.set_time_seconds(request.time_seconds());
  job.set_priority(request.priority());
  *job.mutable_create_time() = ToTimestamp(now);
  return StoredJob{.job = std::move(job), .request = std::move(request), .alive = now};
}

}  // namespace hone
