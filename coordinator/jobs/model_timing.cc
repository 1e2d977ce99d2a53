#include "coordinator/jobs/model_timing.h"

#include "common/base/status.h"
#include "common/rpc/messages.h"
#include "coordinator/dispatch/batches.h"
#include "coordinator/library/assembly.h"
#include "coordinator/request/ids.h"

namespace hone {
namespace {

absl::StatusOr<v1::Kernel> JoinKernels(const JobContext& context, Dispatcher& dispatcher,
                                       const Machines& machines, const KeepWaiting& keep_waiting) {
  const v1::SubmitJobRequest& request = context.job.request();
  v1::KernelRequest wanted;
  *wanted.mutable_workload() = request.workload();
  wanted.set_target(TargetText(context.target));
  *wanted.mutable_schedule() = request.schedule();
  *wanted.mutable_model_options() = request.model_options();
  // Admission has seen that all placements mean this target.
  for (auto& placement : *wanted.mutable_model_options()->mutable_placements()) {
    placement.set_target(wanted.target());
  }
  HONE_ASSIGN_OR_RETURN(Selection selection,
                        Selection::Create(context.store, context.planner, machines, wanted));
  Assembly assembly(context.store, context.planner, dispatcher, request.priority(), keep_waiting,
                    selection);
  v1::Lease lease;
  HONE_ASSIGN_OR_RETURN(*lease.mutable_join(), assembly.Build());
  HONE_ASSIGN_OR_RETURN(v1::Report report, assembly.Ask(std::move(lease)));
  return std::move(*report.mutable_kernel());
}

absl::StatusOr<v1::Record> TimeKernel(const JobContext& context, const v1::Kernel& kernel,
                                      const KeepWaiting& keep_waiting) {
  const v1::SubmitJobRequest& request = context.job.request();
  v1::Record record;
  record.set_id(RandomId(16));
  v1::Lease lease;
  *lease.mutable_workload() = request.workload();
  *lease.mutable_options() = request.measure_options();
  lease.mutable_batch()->set_seed(request.seed());
  *lease.mutable_batch()->add_candidates() =
      BatchMember(record.id(), kernel, context.target, v1::PURPOSE_TIME);
  HONE_ASSIGN_OR_RETURN(const auto ends, RunLeases(context.queue, {lease}, keep_waiting));
  HONE_RETURN_IF_ERROR(LeaseStatus(ends[0].report));
  SetMeasurement(ends[0].report.measurement(), *ends[0].worker, record);
  record.set_job_id(context.job.id());
  record.set_target(TargetText(context.target));
  record.set_hone_version(std::string(HoneVersion()));
  record.set_compiler(kernel.compiler());
  *record.mutable_create_time() = ToTimestamp(context.clock());
  return record;
}

}  // namespace

absl::Status TimeModel(const JobContext& context, Dispatcher& dispatcher, const Machines& machines,
                       int part) {
  JobHandle& job = context.job;
  v1::Progress progress = job.progress(part);
  const KeepWaiting keep_waiting = [&](const std::string& missing) {
    if (missing != progress.waiting_for()) {
      progress.set_waiting_for(missing);
      job.Publish(part, progress);
    }
    return job.stop_status();
  };
  absl::StatusOr<v1::Kernel> kernel;
  HONE_RETURN_IF_ERROR(job.Persist([&] {
    return (kernel = JoinKernels(context, dispatcher, machines, keep_waiting)).status();
  }));
  HONE_ASSIGN_OR_RETURN(v1::Record record, TimeKernel(context, *kernel, keep_waiting));
  record.set_workload_key(progress.workload_key());
  record.set_operations(progress.operations());
  const bool good = record.outcome() == v1::OUTCOME_OK;
  *progress.mutable_job_best() = record;
  progress.set_trials_done(1);
  progress.set_end_reason(good ? kTrialsAreDoneReason : kFailedReason);
  progress.clear_waiting_for();
  HONE_RETURN_IF_ERROR(job.Save(part, progress));
  if (good) return absl::OkStatus();
  return absl::FailedPreconditionError(OutcomeText(record.outcome()) + ": " + record.message());
}

}  // namespace hone
