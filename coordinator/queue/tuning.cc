#include "coordinator/queue/tuning.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/host/core_lock.h"
#include "common/rpc/messages.h"
#include "coordinator/queue/choice.h"
#include "coordinator/queue/ledger.h"
#include "coordinator/queue/past_trials.h"
#include "coordinator/queue/pipeline.h"
#include "coordinator/queue/targets.h"

namespace hone {
namespace {

// Larger batches spend less on turns and round trips; smaller ones let the search learn sooner.
constexpr int kBatchSize = 12;
constexpr int kFirstRound = 4;  // Small, so that there soon is a best.
constexpr int kLargestRound = 20 * kBatchSize;
// With no budget of trials, a job gives up when it has had this many and none was good.
constexpr int kHopelessTrials = 64;
constexpr const char* kFailed = "failed";

class Tuning {
 public:
  Tuning(const Environment& env, LiveJob& job, const Subject& subject, int part,
         v1::Progress progress, WorkQueue& queue)
      : env_(env),
        job_(job),
        request_(job.request()),
        subject_(subject),
        part_(part),
        queue_(queue),
        progress_(std::move(progress)) {}

  absl::Status Run() {
    if (!progress_.end_reason().empty() && progress_.end_reason() != kFailed) {
      return absl::OkStatus();
    }
    progress_.clear_end_reason();
    absl::Status status = Tune();
    queue_.CancelAll();
    if (absl::IsAborted(status)) return status;
    progress_.clear_waiting_for();
    UpdateElapsed();
    if (status.ok() && search_ != nullptr) {
      const CoreLock turn = CoreLock::ForWork();
      progress_.set_cost_model_accuracy(search_->ModelAccuracy().value_or(0));
    }
    if (absl::IsCancelled(status)) {
      // The job's state says so. Should that never be stored, the next leader goes on.
      progress_.clear_end_reason();
    } else if (!status.ok()) {
      progress_.set_end_reason(kFailed);
    }
    HONE_RETURN_IF_ERROR(Save());
    return status;
  }

 private:
  bool measures() const { return request_.kind() == v1::JOB_KIND_MEASURE; }
  bool has_good_trial() const { return progress_.first_seconds() > 0; }

  absl::Status Tune() {
    HONE_ASSIGN_OR_RETURN(const Target target, AwaitWorkers());
    HONE_RETURN_IF_ERROR(job_.MarkRunning());
    HONE_RETURN_IF_ERROR(Prepare(target));
    HONE_RETURN_IF_ERROR(
        job_.Persist([&] { return measures() ? StartMeasuring(target) : StartSearching(target); }));
    for (;;) {
      HONE_RETURN_IF_ERROR(job_.stop_status());
      HONE_RETURN_IF_ERROR(Refill());
      progress_.set_end_reason(EndReason());
      if (!progress_.end_reason().empty()) return Verdict();
      HONE_RETURN_IF_ERROR(Step());
    }
  }

  absl::StatusOr<Target> AwaitWorkers() {
    std::optional<Target> target;
    for (;; queue_.Wait(absl::InfiniteDuration())) {
      HONE_RETURN_IF_ERROR(job_.stop_status());
      if (env_.host && !env_.dispatcher.RunnerTargets("").empty() &&
          env_.dispatcher.RunnerTargets(request_.runner()).empty()) {
        return absl::InvalidArgumentError(absl::StrCat("there is no runner '", request_.runner(),
                                                       "' on this machine; is --server missing?"));
      }
      if (!target) {
        HONE_ASSIGN_OR_RETURN(target, ResolveTarget(progress_.target(), request_.target_options(),
                                                    env_.Machines(request_.runner())));
      }
      if (target) {
        progress_.set_target(TargetText(*target));
        queue_.SetTarget(*target);
      }
      const std::string missing =
          target ? Missing() : absl::StrCat(queue_.MissingRunner(), " for ", progress_.target());
      if (missing != progress_.waiting_for()) {
        progress_.set_waiting_for(missing);
        HONE_RETURN_IF_ERROR(Save());
      }
      if (target && missing.empty()) return *target;
    }
  }

  std::string Missing() {
    std::vector<std::string> missing = {queue_.MissingBuilder(), queue_.MissingRunner()};
    std::erase(missing, "");
    return absl::StrJoin(missing, " and ");
  }

  absl::Status Prepare(const Target& target) {
    HONE_ASSIGN_OR_RETURN(std::string baseline, PlanDefault(env_, subject_, target));
    const int runners = std::max(queue_.staff().runners, 1);
    batch_size_ = std::min(kBatchSize, ((TrialBudget() - 1) / runners) + 1);
    pipeline_ = std::make_unique<Pipeline>(queue_, subject_, target,
                                           Pipeline::Options{.baseline = std::move(baseline),
                                                             .measure = request_.measure_options(),
                                                             .seed = request_.seed(),
                                                             .batch_size = batch_size_});
    ledger_ = std::make_unique<Ledger>(env_, subject_,
                                       Ledger::Owner{.job_id = job_.id(),
                                                     .part = part_,
                                                     .measures = measures(),
                                                     .limits = request_.measure_options()},
                                       *pipeline_, progress_);
    return absl::OkStatus();
  }

  absl::Status StartMeasuring(const Target& target) {
    exhausted_ = true;
    if (progress_.trials_done() > 0) return absl::OkStatus();
    HONE_ASSIGN_OR_RETURN(const auto best, env_.store.FindBest(subject_.key, progress_.target()));
    HONE_ASSIGN_OR_RETURN(const Chosen chosen,
                          ChooseSchedule(env_, subject_, target, request_.schedule(), best));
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
    return absl::OkStatus();
  }

  absl::Status StartSearching(const Target& target) {
    SearchOptions options{.strategy = request_.search(), .seed = request_.seed()};
    HONE_ASSIGN_OR_RETURN(options.user_template,
                          ChooseTemplate(env_, subject_, target, request_.schedule()));
    past_ = std::make_unique<PastTrials>(env_, subject_, progress_.target(), job_.id(),
                                         queue_.staff().compiler, request_.measure_options());
    HONE_ASSIGN_OR_RETURN(options.hints, past_->Load());
    if (options.user_template && !progress_.has_job_best()) {
      HONE_ASSIGN_OR_RETURN(const std::optional<StoredRecord> earlier,
                            FastestWithin(env_, subject_, target, *options.user_template));
      if (earlier) {
        HONE_ASSIGN_OR_RETURN(*progress_.mutable_job_best(), subject_.Present(earlier->record));
      }
    }
    progress_.set_earlier_trials(past_->earlier_trials());
    HONE_RETURN_IF_ERROR(ledger_->Refresh());
    const CoreLock turn = CoreLock::ForWork();
    HONE_ASSIGN_OR_RETURN(search_, env_.planner.create_search(subject_.workload, target, options));
    return absl::OkStatus();
  }

  int TrialBudget() const {
    if (measures()) return 1;
    return request_.trials() > 0 ? request_.trials() : std::numeric_limits<int>::max();
  }

  absl::Duration TimeLeft() const {
    if (request_.time_seconds() == 0 || !start_) return absl::InfiniteDuration();
    return *start_ + absl::Seconds(request_.time_seconds()) - env_.clock();
  }

  // Why to propose no more, if there is a reason.
  const char* ReasonToStop() const {
    if (progress_.trials_done() + in_flight_ >= TrialBudget()) return "all trials are done";
    if (exhausted_) return "the space is used up";
    if (TimeLeft() <= absl::ZeroDuration()) return "the time is up";
    if (request_.trials() > 0) return nullptr;
    if (!has_good_trial() && progress_.trials_done() >= kHopelessTrials) return kFailed;
    return request_.time_seconds() == 0 && search_->Converged() ? "gains have stopped" : nullptr;
  }

  std::string EndReason() const {
    // However short the time, a job waits for one good trial among those that it has begun.
    if (TimeLeft() <= absl::ZeroDuration() && has_good_trial()) return "the time is up";
    const char* reason = ReasonToStop();
    return reason != nullptr && in_flight_ == 0 && ledger_->challenges() == 0 ? reason : "";
  }

  absl::Status Verdict() const {
    if (progress_.trials_done() == 0 || has_good_trial()) return absl::OkStatus();
    std::string why = progress_.trials_done() == 1
                          ? "the only trial failed"
                          : absl::StrCat("all ", progress_.trials_done(), " trials failed");
    for (const v1::FailureCount& failure : progress_.failures()) {
      absl::StrAppend(&why, "\n  ", OutcomeText(failure.outcome()), " (", failure.count(),
                      "): ", failure.message());
    }
    return absl::FailedPreconditionError(why);
  }

  // Keeps a batch going for each runner. In a cluster one more is built meanwhile; on one machine
  // that would only take turns with the timing, and be proposed from older results.
  absl::Status Refill() {
    if (ReasonToStop() != nullptr) return absl::OkStatus();
    const int batches = std::max(queue_.staff().runners, 1) + (env_.host ? 0 : 1);
    int count = ((batches * batch_size_) - in_flight_) / batch_size_ * batch_size_;
    if (env_.host && progress_.trials_done() == 0) count = in_flight_ == 0 ? kFirstRound : 0;
    count = std::min({count, kLargestRound, TrialBudget() - progress_.trials_done() - in_flight_});
    if (count <= 0 || progress_.trials_done() == barren_at_) return absl::OkStatus();
    HONE_RETURN_IF_ERROR(job_.Persist([&] {
      HONE_RETURN_IF_ERROR(past_->CatchUp());
      return ledger_->Refresh();
    }));
    std::vector<std::string> schedules;
    {
      const CoreLock turn = CoreLock::ForWork();
      schedules = past_->Propose(*search_, count);
    }
    // With results still to come, a search may yet find more.
    const bool barren = schedules.empty() && !past_->awaits_others();
    exhausted_ = barren && in_flight_ == 0;
    if (barren) barren_at_ = progress_.trials_done();
    for (std::string& schedule : schedules) {
      pipeline_->Add(ledger_->NewCandidate(std::move(schedule)));
      ++in_flight_;
    }
    return absl::OkStatus();
  }

  absl::Status Step() {
    const absl::Duration left = TimeLeft();
    HONE_ASSIGN_OR_RETURN(const std::vector<Candidate> results,
                          pipeline_->Advance(left > absl::ZeroDuration() || has_good_trial()
                                                 ? left
                                                 : absl::InfiniteDuration()));
    const absl::Time now = env_.clock();
    if (!start_ && pipeline_->started()) start_ = now - absl::Seconds(progress_.elapsed_seconds());
    UpdateElapsed();
    if (!results.empty()) {
      HONE_RETURN_IF_ERROR(job_.Persist([&] { return ledger_->Commit(results); }));
      HONE_RETURN_IF_ERROR(job_.Persist([&] { return ledger_->Refresh(); }));
    }
    for (const Candidate& result : results) {
      if (result.is_new) --in_flight_;
      if (search_ != nullptr) Observe(*search_, result.record());
    }
    const std::string missing = Missing();
    if (!results.empty() || missing != progress_.waiting_for() ||
        now - published_ >= Dispatcher::kTick) {
      progress_.set_waiting_for(missing);
      published_ = now;
      job_.Publish(part_, progress_);
    }
    return absl::OkStatus();
  }

  void UpdateElapsed() {
    if (start_) progress_.set_elapsed_seconds(absl::ToDoubleSeconds(env_.clock() - *start_));
  }

  absl::Status Save() {
    HONE_RETURN_IF_ERROR(
        job_.Persist([&] { return env_.store.UpdateProgress(job_.id(), part_, progress_); }));
    job_.Publish(part_, progress_);
    return absl::OkStatus();
  }

  const Environment& env_;
  LiveJob& job_;
  const v1::SubmitJobRequest& request_;
  const Subject& subject_;
  const int part_;
  WorkQueue& queue_;
  v1::Progress progress_;

  std::unique_ptr<Pipeline> pipeline_;
  std::unique_ptr<Ledger> ledger_;
  std::unique_ptr<PastTrials> past_;  // Null for a measurement, as is the search.
  std::unique_ptr<Search> search_;
  int batch_size_ = 1;
  int in_flight_ = 0;   // New trials that are proposed and not yet committed.
  int barren_at_ = -1;  // How many trials were done when the search last had nothing.
  bool exhausted_ = false;
  std::optional<absl::Time> start_;
  absl::Time published_ = absl::InfinitePast();
};

}  // namespace

absl::Status TuneTarget(const Environment& env, LiveJob& job, const Subject& subject, int part,
                        v1::Progress progress, WorkQueue& queue) {
  return Tuning(env, job, subject, part, std::move(progress), queue).Run();
}

}  // namespace hone
