#include "coordinator/jobs/model_timing.h"

#include <algorithm>

#include "common/base/status.h"
#include "common/rpc/messages.h"
#include "coordinator/jobs/staffing.h"
#include "coordinator/library/assembly.h"
#include "coordinator/request/ids.h"
#include "coordinator/tuning/pipeline.h"

namespace hone {
namespace {

class ModelTiming {
 public:
  ModelTiming(const Environment& env, LiveJob& job, int part, WorkQueue& queue)
      : env_(env),
        job_(job),
        part_(part),
        queue_(queue),
        progress_(job.Snapshot().progress(part)) {}

  absl::Status Run() {
    if (progress_.has_job_best()) return Verdict();
    HONE_ASSIGN_OR_RETURN(const Target target,
                          AwaitWorkers(env_, job_, progress_.target(), queue_,
                                       [&](const std::string& text, const std::string& missing) {
                                         progress_.set_target(text);
                                         return KeepWaitingFor(missing);
                                       }));
    HONE_RETURN_IF_ERROR(job_.MarkRunning());
    v1::Kernel kernel;
    HONE_RETURN_IF_ERROR(job_.Persist([&] { return Join(kernel); }));
    if (target.device == Device::kCpu) kernel.clear_object();
    HONE_ASSIGN_OR_RETURN(*progress_.mutable_job_best(), Time(kernel));
    progress_.set_trials_done(1);
    progress_.set_end_reason("all trials are done");
    progress_.clear_waiting_for();
    HONE_RETURN_IF_ERROR(
        job_.Persist([&] { return env_.store.UpdateProgress(job_.id(), part_, progress_); }));
    job_.Publish(part_, progress_);
    return Verdict();
  }

 private:
  absl::Status Verdict() const {
    const v1::Record& record = progress_.job_best();
    if (record.outcome() == v1::OUTCOME_OK) return absl::OkStatus();
    return absl::FailedPreconditionError(OutcomeText(record.outcome()) + ": " + record.message());
  }

  absl::Status KeepWaitingFor(const std::string& missing) {
    if (missing != progress_.waiting_for()) {
      progress_.set_waiting_for(missing);
      job_.Publish(part_, progress_);
    }
    return job_.stop_status();
  }

  absl::Status Join(v1::Kernel& kernel) {
    const v1::SubmitJobRequest& request = job_.request();
    v1::KernelRequest wanted;
    *wanted.mutable_workload() = request.workload();
    wanted.set_target(progress_.target());
    *wanted.mutable_schedule() = request.schedule();
    *wanted.mutable_model_options() = request.model_options();
    // Admission has seen that they all mean this target.
    for (auto& placement : *wanted.mutable_model_options()->mutable_placements()) {
      placement.set_target(progress_.target());
    }
    Assembly assembly(env_, request.priority(), keep_waiting_);
    HONE_RETURN_IF_ERROR(assembly.Choose(wanted));
    v1::Lease lease;
    HONE_ASSIGN_OR_RETURN(*lease.mutable_join(), assembly.Build());
    HONE_ASSIGN_OR_RETURN(v1::Report report, assembly.Ask(std::move(lease)));
    kernel = std::move(*report.mutable_kernel());
    return absl::OkStatus();
  }

  absl::StatusOr<v1::Record> Time(const v1::Kernel& kernel) {
    v1::Record record;
    record.set_id(RandomId(16));
    v1::Lease lease;
    *lease.mutable_workload() = job_.request().workload();
    *lease.mutable_options() = job_.request().measure_options();
    lease.mutable_batch()->set_seed(job_.request().seed());
    v1::Candidate& candidate = *lease.mutable_batch()->add_candidates();
    candidate.set_id(record.id());
    *candidate.mutable_kernel() = kernel;
    candidate.set_purpose(v1::PURPOSE_TIME);
    HONE_ASSIGN_OR_RETURN(const std::vector<LeaseEvent> ends,
                          RunLeases(queue_, {lease}, keep_waiting_));
    HONE_RETURN_IF_ERROR(LeaseStatus(ends[0].report));
    SetMeasurement(ends[0].report.measurement(), *ends[0].worker, record);
    record.set_job_id(job_.id());
    record.set_workload_key(progress_.workload_key());
    record.set_target(progress_.target());
    record.set_operations(progress_.operations());
    record.set_hone_version(std::string(HoneVersion()));
    record.set_compiler(kernel.compiler());
    *record.mutable_create_time() = ToTimestamp(env_.clock());
    return record;
  }

  const Environment& env_;
  LiveJob& job_;
  const int part_;
  WorkQueue& queue_;
  v1::Progress progress_;
  const KeepWaiting keep_waiting_ = [this](const std::string& missing) {
    return KeepWaitingFor(missing);
  };
};

}  // namespace

absl::Status TimeModel(const Environment& env, LiveJob& job, int part, WorkQueue& queue) {
  return ModelTiming(env, job, part, queue).Run();
}

}  // namespace hone
