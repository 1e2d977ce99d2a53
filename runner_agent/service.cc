#include "runner_agent/service.h"

#include <utility>

#include "common/base/status.h"
#include "common/rpc/messages.h"
#include "common/rpc/worker_session.h"
#include "runner_agent/device/failure.h"
#include "runner_agent/runner.h"
#include "runner_agent/timing/sequential_test.h"

namespace hone {
namespace {

Purpose PurposeOf(v1::Purpose purpose) {
  if (purpose == v1::PURPOSE_MEASURE) return Purpose::kMeasure;
  if (purpose == v1::PURPOSE_COMPARE) return Purpose::kCompare;
  return purpose == v1::PURPOSE_CHECK ? Purpose::kCheck : Purpose::kTrial;
}

BatchEntry EntryOf(const v1::Candidate& candidate) {
  const v1::Kernel& kernel = candidate.kernel();
  const std::string& code =
      kernel.shared_object().empty() ? kernel.object() : kernel.shared_object();
  Kernel loadable{kernel.symbol(), code, kernel.constant_bytes(), kernel.scratch_bytes()};
  loadable.of_user = kernel.of_user();
  loadable.openmp_runtime = kernel.openmp_runtime();
  for (const v1::Kernel::Line& line : kernel.lines()) loadable.lines[line.address()] = line.place();
  for (const v1::Kernel::Rewrite& step : kernel.rewrites()) {
    loadable.rewrites.push_back(
        {step.name(), step.stage(), {step.numbers().begin(), step.numbers().end()}});
  }
  return {candidate.id(), std::make_shared<Kernel>(std::move(loadable)),
          PurposeOf(candidate.purpose())};
}

absl::StatusOr<Batch> BatchOf(const v1::Lease& lease) {
  if (!lease.has_batch()) return absl::FailedPreconditionError("a runner only measures kernels");
  const v1::BatchWork& work = lease.batch();
  Batch batch = {.seed = work.seed(),
                 .options = {.repeats = lease.options().repeats(),
                             .min_seconds = lease.options().min_seconds(),
                             .call_limit = absl::Seconds(lease.options().run_timeout_seconds())},
                 .baseline = EntryOf(work.baseline())};
  HONE_ASSIGN_OR_RETURN(batch.workload, ResolveWorkload(lease.workload()));
  HONE_ASSIGN_OR_RETURN(batch.target, ParseTarget(lease.target()));
  batch.reference_work_limit = work.reference_work_limit();
  if (work.time_limit_seconds() > 0) batch.time_limit = absl::Seconds(work.time_limit_seconds());
  if (work.has_incumbent()) batch.incumbent = EntryOf(work.incumbent());
  for (const v1::Candidate& candidate : work.candidates()) {
    batch.candidates.push_back(EntryOf(candidate));
    batch.is_whole_model = candidate.purpose() == v1::PURPOSE_TIME;
  }
  return batch;
}

// Keeps the real data that the coordinator sent last.
class KeptInputs {
 public:
  absl::Status GiveTo(Batch& batch, const v1::Inputs& inputs) {
    if (inputs.digest().empty()) return absl::OkStatus();
    if (!inputs.tensors().empty()) {
      auto data = std::make_shared<RealData>();
      for (const auto& [name, tensor] : inputs.tensors()) (*data)[name] = tensor.elements();
      data_ = std::move(data);
      digest_ = inputs.digest();
    }
    if (inputs.digest() != digest_)
      return absl::UnavailableError("the runner lacks the job's inputs");
    batch.real = data_;
    batch.real_digest = digest_;
    return absl::OkStatus();
  }

 private:
  std::string digest_;
  std::shared_ptr<const RealData> data_;
};

v1::Outcome OutcomeOf(const absl::Status& status) {
  const std::optional<Failure> failure = FailureOf(status);
  if (!failure) return v1::OUTCOME_OK;
  switch (*failure) {
    case Failure::kLoad:
      return v1::OUTCOME_LOAD_ERROR;
    case Failure::kCrash:
      break;
    case Failure::kTimeout:
      return v1::OUTCOME_TIMEOUT;
    case Failure::kOutOfBounds:
      return v1::OUTCOME_OUT_OF_BOUNDS;
    case Failure::kWrongResult:
      return v1::OUTCOME_WRONG_RESULT;
    case Failure::kForbiddenSyscall:
      return v1::OUTCOME_FORBIDDEN_SYSCALL;
    case Failure::kOutOfMemory:
      return v1::OUTCOME_OUT_OF_MEMORY;
  }
  return v1::OUTCOME_CRASH;
}

v1::Report ReportOf(const Batch& batch, const TrialResult& result) {
  v1::Report report;
  v1::Measurement& measurement = *report.mutable_measurement();
  measurement.set_candidate_id(result.id);
  measurement.set_outcome(OutcomeOf(result.timing.status()));
  measurement.set_message(std::string(result.timing.status().message()));
  if (!result.timing.ok()) return report;
  const Timing& timing = *result.timing;
  measurement.set_seconds(Median(timing.samples));
  measurement.mutable_samples()->Add(timing.samples.begin(), timing.samples.end());
  measurement.set_ratio(timing.ratio);
  measurement.set_reference_id(result.reference_id);
  measurement.set_disturbed(timing.disturbed);
  measurement.set_confirmed(timing.wins);
  const std::vector<TimedPoint> points = TimedPoints(batch.workload);
  for (size_t i = 0; i < timing.at_points.size(); ++i) {
    if (timing.at_points[i] == 0) continue;
    v1::PointTime& time = *measurement.add_points();
    time.mutable_sizes()->Add(points[i].point.begin(), points[i].point.end());
    time.set_point(PointText(points[i].point, batch.workload.sizes));
    time.set_seconds(timing.at_points[i]);
    time.set_operations(CountOperations(AtPoint(batch.workload, points[i].point)));
  }
  if (result.limits) {
    v1::Limits& limits = *measurement.mutable_limits();
    limits.set_operations_per_second(result.limits->operations_per_second);
    limits.set_bytes_per_second(result.limits->bytes_per_second);
    limits.set_bytes(static_cast<double>(ArgumentBytes(batch.workload)));
  }
  return report;
}

WorkerSetup SetUp(NamedBackend device) {
  const Backend& backend = *device.backend;
  v1::WorkerInfo info;
  info.set_kind(v1::WORKER_KIND_RUNNER);
  info.set_name(device.name);
  info.set_slots(1);
  info.set_target(TargetText(backend.target()));
  info.set_description(backend.Description());
  info.set_driver(backend.Driver());
  info.set_cuda_version(backend.cuda_version());
  info.set_memory_bytes(backend.AvailableBytes());

  const auto runner = std::make_shared<Runner>(std::move(device.backend));
  return {std::move(info),
          [runner, inputs = KeptInputs()](const v1::Lease& lease,
                                          Reporter& reporter) mutable -> absl::Status {
            HONE_ASSIGN_OR_RETURN(Batch batch, BatchOf(lease));
            HONE_RETURN_IF_ERROR(inputs.GiveTo(batch, lease.batch().inputs()));
            batch.options.cancelled = [&] { return reporter.Cancelled(); };
            return runner->Run(
                batch, [&](const TrialResult& result) { reporter.Send(ReportOf(batch, result)); });
          }};
}

}  // namespace

int ServeBatches(const std::string& server, std::vector<NamedBackend> devices) {
  std::vector<WorkerSetup> workers;
  for (NamedBackend& device : devices) workers.push_back(SetUp(std::move(device)));
  return RunSessions(server, std::move(workers));
}

}  // namespace hone
