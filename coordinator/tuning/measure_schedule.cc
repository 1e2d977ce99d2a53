#include "coordinator/tuning/measure_schedule.h"

#include "common/base/status.h"
#include "coordinator/request/choice.h"
#include "coordinator/request/targets.h"
#include "coordinator/tuning/task_trials.h"

namespace hone {
namespace {

// Returns the record that a library would ship, if there is one.
absl::StatusOr<std::optional<StoredRecord>> ShippedRecord(const ScheduleChooser& chooser) {
  HONE_ASSIGN_OR_RETURN(std::optional<StoredRecord> best,
                        FindServingBest(chooser.store, chooser.resolved.key, chooser.target));
  if (!best || chooser.resolved.IsDamaged(best->record)) return std::nullopt;
  HONE_ASSIGN_OR_RETURN(const bool outrun, chooser.DefaultOutruns(*best));
  return outrun ? std::nullopt : best;
}

absl::Status TimeOnce(const JobContext& context, int part, v1::Progress& progress) {
  JobHandle& job = context.job;
  HONE_ASSIGN_OR_RETURN(const auto resolved, ResolvedWorkload::Create(job.request().workload()));
  const ScheduleChooser chooser{context.store, context.planner, resolved, context.target};
  ChosenSchedule chosen;
  HONE_RETURN_IF_ERROR(job.Persist([&]() -> absl::Status {
    HONE_ASSIGN_OR_RETURN(const auto best, ShippedRecord(chooser));
    HONE_ASSIGN_OR_RETURN(chosen, chooser.ChooseSchedule(job.request().schedule(), best));
    return absl::OkStatus();
  }));
  HONE_ASSIGN_OR_RETURN(const auto trials,
                        TaskTrials::Start(context, resolved, progress,
                                          {.part = part, .measured_schedule = chosen.schedule}));
  HONE_RETURN_IF_ERROR(
      trials->Try(chosen.schedule, chosen.record ? chosen.record->record.id() : ""));
  const absl::Time start = context.clock();
  while (trials->awaits_results()) {
    HONE_RETURN_IF_ERROR(job.stop_status());
    HONE_RETURN_IF_ERROR(trials->pipeline().status());
    trials->Submit();
    std::vector<LeaseEvent> events = context.queue.Wait(absl::InfiniteDuration());
    progress.set_elapsed_seconds(absl::ToDoubleSeconds(context.clock() - start));
    progress.set_waiting_for(context.queue.MissingWorkers());
    HONE_RETURN_IF_ERROR(trials->Absorb(events).status());
    job.Publish(part, progress);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status MeasureSchedule(const JobContext& context, int part) {
  v1::Progress progress = context.job.progress(part);
  // An earlier coordinator may have stored the trial, but not the job's end.
  if (progress.trials_done() == 0) HONE_RETURN_IF_ERROR(TimeOnce(context, part, progress));
  HONE_RETURN_IF_ERROR(RequireGoodTrial(progress));
  progress.set_end_reason(kTrialsAreDoneReason);
  return context.job.Save(part, progress);
}

}  // namespace hone
