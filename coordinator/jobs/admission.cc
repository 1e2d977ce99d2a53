#include "coordinator/jobs/admission.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/rpc/messages.h"
#include "coordinator/request/choice.h"
#include "coordinator/request/ids.h"
#include "coordinator/request/targets.h"
#include "coordinator/request/task_graph.h"

namespace hone {
namespace {

constexpr int kMaxTargets = 16;
constexpr size_t kMaxNameBytes = 1'024;
constexpr size_t kMaxRequestBytes = 3 << 20;
constexpr size_t kMaxModelRequestBytes = 8 << 20;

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
  size_t bytes = request.ByteSizeLong();
  for (const auto& [name, data] : request.inputs()) bytes -= data.elements().size();
  for (const auto& [name, value, most] :
       {range("the size of a request, in bytes,", bytes,
              request.workload().has_model() ? kMaxModelRequestBytes : kMaxRequestBytes),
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

// Returns canonical text if the target can be told already, and otherwise the text as given.
absl::StatusOr<std::string> AdmitTarget(const JobServices& services,
                                        const v1::SubmitJobRequest& request,
                                        const TaskGraph::Task& part) {
  const Machines& machines = services.machines;
  const v1::ScheduleChoice& choice = part.task.schedule();
  HONE_ASSIGN_OR_RETURN(std::string text,
                        TargetOfChoice(services.store, part.resolved, choice, part.task.target()));
  if (text.empty()) text = "cpu";
  HONE_ASSIGN_OR_RETURN(
      const std::optional<Target> target,
      machines.Resolve(text, OptionsFor(request.workload(), text, request.target_options()),
                       request.runner()));
  if (target) text = TargetText(*target);
  const std::optional<Target>& own =
      text.starts_with("cuda") && machines.host_gpu ? machines.host_gpu : machines.host;
  if (own && !(target && CanTime(*own, *target))) {
    const bool gpu_unasked = text.starts_with("cuda") && !machines.host_gpu;
    return absl::InvalidArgumentError(
        absl::StrCat("cannot time kernels for ", text, " on this machine, which is ",
                     TargetText(*own), gpu_unasked ? "; add --target cuda for its GPU, or" : ";",
                     " use --server with a cluster that has such a runner"));
  }
  // A detached job has nobody to tell of a wrong choice later.
  if (!target) return text;
  const ScheduleChooser chooser{services.store, services.planner, part.resolved, *target};
  HONE_RETURN_IF_ERROR(chooser.CheckLevel(choice));
  if (part.resolved.workload.user_kernel) {
    HONE_ASSIGN_OR_RETURN(const auto given, chooser.ChooseTemplate(choice));
    HONE_RETURN_IF_ERROR(
        services.planner.PlanDefault(part.resolved.workload, *target, given).status());
  } else if (choice.has_text() || !choice.knobs().empty()) {
    HONE_RETURN_IF_ERROR(chooser.ChooseTemplate(choice).status());
  }
  return text;
}

// Returns the work for one of the request's targets: a Progress for each task, or one for a model's
// timing.
absl::StatusOr<std::vector<v1::Progress>> AdmitTasks(const JobServices& services,
                                                     const v1::SubmitJobRequest& request,
                                                     const TaskGraph& graph) {
  std::vector<v1::Progress> parts;
  for (const TaskGraph::Task& part : graph.tasks) {
    const absl::StatusOr<std::string> target = AdmitTarget(services, request, part);
    HONE_RETURN_IF_ERROR(AboutTask(part.task, target.status()));
    v1::Progress& progress = parts.emplace_back();
    progress.set_workload_key(part.resolved.key);
    progress.set_target(*target);
    progress.set_operations(part.task.operations());
    if (graph.is_model()) (*progress.mutable_task() = part.task).set_target(*target);
  }
  if (request.kind() != v1::JOB_KIND_MEASURE || !graph.is_model()) return parts;
  if (std::ranges::count(parts, parts[0].target(), &v1::Progress::target) < std::ssize(parts)) {
    return absl::InvalidArgumentError(
        "a runner times one target, and this model is placed on several; "
        "`hone run --time-layers` times it on this machine");
  }
  parts.resize(1);
  parts[0].set_workload_key(graph.key);
  parts[0].set_operations(graph.operations);
  parts[0].clear_task();
  return parts;
}

}  // namespace

absl::StatusOr<Admission> AdmitJob(const JobServices& services, v1::SubmitJobRequest request) {
  HONE_RETURN_IF_ERROR(CheckLimits(request));
  if (request.targets().empty()) request.add_targets();
  if (request.kind() == v1::JOB_KIND_UNSPECIFIED) request.set_kind(v1::JOB_KIND_TUNE);
  if (!request.has_seed()) request.set_seed(RandomBits());

  v1::Job job;
  std::vector<StoredSource> sources;
  std::set<std::string> admitted;  // Two of the targets may be one, or share a placed task.
  TaskGraph graph;
  for (const std::string& given : request.targets()) {
    HONE_ASSIGN_OR_RETURN(graph, TaskGraph::Create(services.store, services.planner,
                                                   services.machines, {request, given}));
    *request.mutable_workload() = graph.spec;
    HONE_RETURN_IF_ERROR(graph.CheckInputs(request.inputs()));
    HONE_ASSIGN_OR_RETURN(const std::vector<v1::Progress> parts,
                          AdmitTasks(services, request, graph));
    for (const v1::Progress& part : parts) {
      const std::string identity =
          absl::StrCat(part.workload_key(), part.target(), " ", part.task().workload().name());
      if (admitted.insert(identity).second) *job.add_progress() = part;
    }
    for (const TaskGraph::Task& part : graph.tasks) sources.push_back(part.resolved.source);
  }
  if (!services.machines.is_private() && !request.search().empty()) {
    // Only the strategy's name is in question, so any target of the right device will do.
    const std::string& text = job.progress(0).target();
    const Target target =
        ParseTarget(text).value_or(text == "cuda" ? *ParseTarget("cuda:sm_80") : HostTarget());
    HONE_RETURN_IF_ERROR(
        services.planner
            .PlanSearch(graph.tasks[0].resolved.workload, target, {.strategy = request.search()})
            .status());
  }
  const absl::Time now = services.clock();
  job.set_id(RandomId(10));
  job.set_state(v1::JOB_STATE_QUEUED);
  job.set_owner(request.owner());
  job.set_kind(request.kind());
  job.set_workload(graph.title);
  job.set_trials(request.trials());
  job.set_time_seconds(request.time_seconds());
  job.set_priority(request.priority());
  *job.mutable_create_time() = ToTimestamp(now);
  return Admission{{.job = std::move(job), .request = std::move(request), .alive = now},
                   std::move(sources)};
}

}  // namespace hone
