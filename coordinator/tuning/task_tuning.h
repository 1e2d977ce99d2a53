#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "coordinator/jobs/job.h"
#include "coordinator/model/budget.h"
#include "coordinator/tuning/ledger.h"
#include "coordinator/tuning/past_trials.h"

namespace hone {

// A job's search of one task on one target, or its one measurement. Whoever owns it decides when it
// has trials, and how many. For one thread at a time.
class TaskTuning {
 public:
  // `part` is the position of `progress` in the job.
  TaskTuning(const Environment& env, LiveJob& job, int part, v1::Progress progress,
             ResolvedWorkload resolved, WorkQueue& queue);

  // Reads what the store knows of the task. It comes before the calls below.
  absl::Status Open(const Target& target, int batch_size);

  // Starts up to `count` trials, and returns how many.
  absl::StatusOr<int> Propose(int count);
  // Gives the workers what is ready for them.
  void Submit();
  // Commits the results among `events`, and returns whether there were any.
  absl::StatusOr<bool> Absorb(std::span<LeaseEvent> events);

  // Why it is to have no more trials whatever the job's budget; null if there is no such reason.
  const char* ReasonToStop() const;
  bool WantsTrials() const;
  // Whether it has yet to give a time, and is still likely to.
  bool LacksTime() const;
  TaskStanding Standing() const;

  void End(const std::string& reason);
  void Fail(const absl::Status& why);
  bool ended() const { return !progress_.end_reason().empty(); }
  // Once it has ended: why it failed, if it did.
  const absl::Status& verdict() const { return verdict_; }

  int in_flight() const { return in_flight_; }  // New trials, proposed and not yet committed.
  bool idle() const { return in_flight_ == 0 && (!ledger_ || ledger_->challenges() == 0); }
  bool has_run() const { return pipeline_ && pipeline_->started(); }
  bool has_good_trial() const { return progress_.first_seconds() > 0; }

  v1::Progress& progress() { return progress_; }
  const v1::Progress& progress() const { return progress_; }
  void Publish() const { job_.Publish(part_, progress_); }
  absl::Status Save() const;

 private:
  bool measures() const { return request_.kind() == v1::JOB_KIND_MEASURE; }
  const v1::ScheduleChoice& choice() const;
  absl::Status ReadPast();
  absl::Status Start();
  absl::Status StartMeasurement();

  const Environment& env_;
  LiveJob& job_;
  const v1::SubmitJobRequest& request_;
  const int part_;
  v1::Progress progress_;
  const ResolvedWorkload resolved_;
  WorkQueue& queue_;

  Target target_;
  int batch_size_ = 1;
  SearchOptions search_options_;
  std::unique_ptr<PastTrials> past_;    // Null for a measurement, as is the search.
  std::unique_ptr<Pipeline> pipeline_;  // These three are made for its first trial.
  std::unique_ptr<Ledger> ledger_;
  std::unique_ptr<Search> search_;

  int in_flight_ = 0;
  int barren_at_ = -1;  // How many trials were done when the search last had nothing,
  int gained_at_ = 0;   // and when the best last moved.
  bool exhausted_ = false;
  absl::Status verdict_;
};

}  // namespace hone
