#include "coordinator/tuning/task_tuning.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/host/core_lock.h"
#include "common/rpc/messages.h"
#include "coordinator/request/choice.h"
#include "coordinator/request/task_graph.h"

namespace hone {
namespace {

// With no budget of trials, a task is given up when it has had this many and none was good.
constexpr int kHopelessTrials = 64;

absl::Status AllTrialsFailed(const v1::Progress& progress) {
  std::string why = progress.trials_done() == 1
                        ? "the only trial failed"
                        : absl::StrCat("all ", progress.trials_done(), " trials failed");
  for (const v1::FailureCount& failure : progress.failures()) {
    absl::StrAppend(&why, "\n  ", OutcomeText(failure.outcome()), " (", failure.count(),
                    "): ", failure.message());
  }
  return absl::FailedPreconditionError(why);
}

}  // namespace

TaskTuning::TaskTuning(const Environment& env, LiveJob& job, int part, v1::Progress progress,
                       ResolvedWorkload resolved, WorkQueue& queue)
    : env_(env),
      job_(job),
      request_(job.request()),
      part_(part),
      progress_(std::move(progress)),
      resolved_(std::move(resolved)),
      queue_(queue) {
  // The job's own failure may never have been stored, so it is found again.
  if (progress_.end_reason() == kFailedReason) progress_.clear_end_reason();
}

const v1::ScheduleChoice& TaskTuning::choice() const {
  return progress_.has_task() ? progress_.task().schedule() : request_.schedule();
}

absl::Status TaskTuning::Open(const Target& target, int batch_size) {
  target_ = target;
  batch_size_ = batch_size;
  if (measures()) return absl::OkStatus();
  HONE_RETURN_IF_ERROR(job_.Persist([&] { return ReadPast(); }));
  // A template's fault is best told at once, and an interrupted task may owe a confirmation.
  return search_options_.user_template || progress_.trials_done() > 0 ? Start() : absl::OkStatus();
}

absl::Status TaskTuning::ReadPast() {
  search_options_ = {.strategy = request_.search(), .seed = request_.seed()};
  HONE_ASSIGN_OR_RETURN(search_options_.user_template,
                        ChooseTemplate(env_, resolved_, target_, choice()));
  past_ = std::make_unique<PastTrials>(env_, resolved_, progress_.target(), job_.id(),
                                       queue_.staff().compiler, request_.measure_options());
  HONE_ASSIGN_OR_RETURN(search_options_.hints, past_->Load());
  progress_.set_earlier_trials(past_->earlier_trials());
  HONE_ASSIGN_OR_RETURN(const auto best, env_.store.FindBest(resolved_.key, progress_.target()));
  if (best) {
    HONE_ASSIGN_OR_RETURN(*progress_.mutable_best(), resolved_.Present(best->record));
  }
  if (!search_options_.user_template || progress_.has_job_best()) return absl::OkStatus();
  HONE_ASSIGN_OR_RETURN(const std::optional<StoredRecord> earlier,
                        FastestWithin(env_, resolved_, target_, *search_options_.user_template));
  if (earlier) {
    HONE_ASSIGN_OR_RETURN(*progress_.mutable_job_best(), resolved_.Present(earlier->record));
  }
  return absl::OkStatus();
}

absl::Status TaskTuning::Start() {
  HONE_ASSIGN_OR_RETURN(std::string baseline, PlanDefault(env_, resolved_, target_));
  pipeline_ = std::make_unique<Pipeline>(queue_, resolved_, target_,
                                         Pipeline::Options{.baseline = std::move(baseline),
                                                           .measure = request_.measure_options(),
                                                           .seed = request_.seed(),
                                                           .batch_size = batch_size_});
  ledger_ = std::make_unique<Ledger>(env_, resolved_,
                                     Ledger::Owner{.job_id = job_.id(),
                                                   .part = part_,
                                                   .measures = measures(),
                                                   .limits = request_.measure_options()},
                                     *pipeline_, progress_);
  if (measures()) return job_.Persist([&] { return StartMeasurement(); });
  HONE_RETURN_IF_ERROR(job_.Persist([&] { return ledger_->Refresh(); }));
  const CoreLock turn = CoreLock::ForWork();
  HONE_ASSIGN_OR_RETURN(search_,
                        env_.planner.create_search(resolved_.workload, target_, search_options_));
  return absl::OkStatus();
}

absl::Status TaskTuning::StartMeasurement() {
  HONE_ASSIGN_OR_RETURN(const auto best, env_.store.FindBest(resolved_.key, progress_.target()));
  HONE_ASSIGN_OR_RETURN(const Chosen chosen,
                        ChooseSchedule(env_, resolved_, target_, choice(), best));
  Candidate candidate = ledger_->NewCandidate(chosen.schedule);
  if (chosen.record) {
    const v1::Record& record = chosen.record->record;
    HONE_ASSIGN_OR_RETURN(candidate.trial.kernel, env_.store.FindKernel(record.id()));
    candidate.record().set_compiler(record.compiler());
  }
  ledger_->Exempt(chosen.schedule);
  HONE_RETURN_IF_ERROR(ledger_->Refresh());
  pipeline_->Add(std::move(candidate));
  ++in_flight_;
  exhausted_ = true;
  return absl::OkStatus();
}

absl::StatusOr<int> TaskTuning::Propose(int count) {
  if (pipeline_ == nullptr) HONE_RETURN_IF_ERROR(Start());
  if (measures()) return in_flight_;
  HONE_RETURN_IF_ERROR(job_.Persist([&] {
    HONE_RETURN_IF_ERROR(past_->CatchUp());
    return ledger_->Refresh();
  }));
  std::vector<std::string> schedules;
  {
    const CoreLock turn = CoreLock::ForWork();
    schedules = past_->Propose(*search_, count);
  }
  if (past_->stale()) queue_.Wake();  // What was held back may be free, and no event will say so.
  // With results still to come, a search may yet find more.
  const bool barren = schedules.empty() && !past_->awaits_others();
  exhausted_ = barren && in_flight_ == 0;
  if (barren) barren_at_ = progress_.trials_done();
  if (!schedules.empty()) ledger_->Rematch();
  for (std::string& schedule : schedules) {
    pipeline_->Add(ledger_->NewCandidate(std::move(schedule)));
    ++in_flight_;
  }
  return static_cast<int>(schedules.size());
}

void TaskTuning::Submit() {
  if (pipeline_ != nullptr) pipeline_->Submit();
}

absl::StatusOr<bool> TaskTuning::Absorb(std::span<LeaseEvent> events) {
  if (pipeline_ == nullptr) return false;
  const absl::StatusOr<std::vector<Candidate>> results = pipeline_->Take(events);
  if (!results.ok()) Fail(results.status());
  if (!results.ok() || results->empty()) return false;
  const std::string former_best = progress_.best().id();
  HONE_RETURN_IF_ERROR(job_.Persist([&] { return ledger_->Commit(*results); }));
  HONE_RETURN_IF_ERROR(job_.Persist([&] { return ledger_->Refresh(); }));
  if (progress_.best().id() != former_best) gained_at_ = progress_.trials_done();
  for (const Candidate& result : *results) {
    if (result.is_new) --in_flight_;
    const bool telling = result.is_new || !IsCircumstantial(result.record().outcome());
    if (search_ != nullptr && telling) Observe(*search_, result.record());
  }
  return true;
}

const char* TaskTuning::ReasonToStop() const {
  if (exhausted_) return "the space is used up";
  if (request_.trials() > 0) return nullptr;
  if (!has_good_trial() && progress_.trials_done() >= kHopelessTrials) return kFailedReason;
  const bool converged = request_.time_seconds() == 0 && search_ && search_->Converged();
  return converged ? "gains have stopped" : nullptr;
}

bool TaskTuning::WantsTrials() const {
  return !ended() && ReasonToStop() == nullptr && progress_.trials_done() != barren_at_;
}

bool TaskTuning::LacksTime() const {
  const bool timed =
      search_options_.user_template ? progress_.has_job_best() : progress_.has_best();
  return !timed && progress_.trials_done() < kHopelessTrials;
}

TaskStanding TaskTuning::Standing() const {
  const v1::Record& best = progress_.best();
  const v1::Limits& limits = best.limits();
  TaskStanding standing{.weight = progress_.task().weight(),
                        .seconds = RankedSeconds(best),
                        .trials = progress_.earlier_trials() + progress_.trials_done() + in_flight_,
                        .trials_since_gain = progress_.trials_done() - gained_at_};
  if (limits.operations_per_second() > 0 && limits.bytes_per_second() > 0) {
    standing.limit_seconds = std::max(best.operations() / limits.operations_per_second(),
                                      limits.bytes() / limits.bytes_per_second());
  }
  return standing;
}

void TaskTuning::End(const std::string& reason) {
  if (progress_.trials_done() > 0 && !has_good_trial()) return Fail(AllTrialsFailed(progress_));
  progress_.set_end_reason(reason);
  in_flight_ = 0;
  if (search_ == nullptr) return;
  const CoreLock turn = CoreLock::ForWork();
  progress_.set_cost_model_accuracy(search_->ModelAccuracy().value_or(0));
}

void TaskTuning::Fail(const absl::Status& why) {
  progress_.set_end_reason(kFailedReason);
  in_flight_ = 0;
  past_.reset();  // Another task of the job may be waiting for the schedules that it has claimed.
  verdict_ = AboutTask(progress_.task(), why);
}

absl::Status TaskTuning::Save() const {
  HONE_RETURN_IF_ERROR(
      job_.Persist([&] { return env_.store.UpdateProgress(job_.id(), part_, progress_); }));
  Publish();
  return absl::OkStatus();
}

}  // namespace hone
