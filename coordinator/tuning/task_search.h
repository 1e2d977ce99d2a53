#pragma once

#include <memory>
#include <span>
#include <string>

#include "coordinator/model/budget.h"
#include "coordinator/tuning/past_trials.h"
#include "coordinator/tuning/task_trials.h"

namespace hone {

// A job's search of one task on one target. Its owner decides when it has trials, and how many. It
// is for one thread.
//
// If a worker refuses the task or it cannot be planned, the task fails and the call succeeds, so
// that the job's other tasks go on.
class TaskSearch {
 public:
  // `part` is the task's position in the job's progress.
  TaskSearch(const JobContext& context, Claims& claims, int part, int batch_size)
      : context_(context),
        claims_(claims),
        part_(part),
        batch_size_(batch_size),
        progress_(context.job.progress(part)) {}

  // Reads what the store knows of the task. Call it before Propose. A fault in the task's template
  // fails the call.
  absl::Status Open(SimilarSchedules& similar);

  // Starts up to `count` trials, and returns how many.
  absl::StatusOr<int> Propose(int count);

  // Commits the results among `events`, and returns whether there were any.
  absl::StatusOr<bool> Absorb(std::span<LeaseEvent> events);

  // Returns why the task is to have no more trials whatever the job's budget, or else null.
  const char* ReasonToStop() const;
  bool WantsTrials() const;
  // Returns whether the task has yet to give a time, and is still likely to.
  bool LacksTime() const;
  TaskStanding Standing() const;

  // Ends the task and stores that. It ends as failed if it has had trials and none was good.
  absl::Status End(const std::string& reason);
  bool ended() const { return !progress_.end_reason().empty(); }
  // Returns why the task failed, if it did.
  const absl::Status& failure() const { return failure_; }

  // Returns null before the task's first trial, and after it has failed.
  TaskTrials* trials() const { return trials_.get(); }
  int in_flight() const { return trials_ ? trials_->in_flight() : 0; }
  bool awaits_results() const { return trials_ && trials_->awaits_results(); }

  v1::Progress& progress() { return progress_; }
  const v1::Progress& progress() const { return progress_; }
  void Publish() const { context_.job.Publish(part_, progress_); }
  absl::Status Save() const { return context_.job.Save(part_, progress_); }

 private:
  absl::Status ReadPast(SimilarSchedules& similar);
  absl::Status Start();
  absl::StatusOr<int> StartTrials(int count);
  absl::Status Fail(const absl::Status& why);

  const JobContext& context_;
  Claims& claims_;
  const int part_;
  const int batch_size_;
  v1::Progress progress_;

  ResolvedWorkload resolved_;
  // The limit for f32 multiply-adds does not bind a task that its level of arithmetic can rewrite.
  bool can_pass_compute_limit_ = false;
  SearchOptions search_options_;
  std::unique_ptr<PastTrials> past_;
  // These two take planning, and so are made only when the task gets its first trial.
  std::unique_ptr<TaskTrials> trials_;
  std::unique_ptr<Search> search_;

  int trials_at_empty_proposal_ = -1;
  int trials_at_last_gain_ = 0;
  bool exhausted_ = false;
  absl::Status failure_;
};

}  // namespace hone
