#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "coordinator/request/resolved_workload.h"
#include "coordinator/tuning/job_context.h"
#include "coordinator/tuning/pipeline.h"
#include "coordinator/tuning/tournament.h"

namespace hone {

// Runs one task's trials. It sends candidates through a Pipeline, has a Tournament judge the
// results, and commits them together with the progress that counts them. It is for one thread.
class TaskTrials {
 public:
  struct Options {
    int part = 0;  // This is the position of `progress` in the job.
    int batch_size = 1;
    std::optional<std::string> measured_schedule;  // This is as for Tournament.
  };

  // Plans the baseline and reads the best. `progress` changes only to count what is committed.
  static absl::StatusOr<std::unique_ptr<TaskTrials>> Start(const JobContext& context,
                                                           const ResolvedWorkload& resolved,
                                                           v1::Progress& progress, Options options);

  // Starts a new trial. If `same_as` is a record's id, that record's kernel is used if it is kept.
  absl::Status Try(std::string schedule, const std::string& same_as = "");

  // Sends a former best to meet the present one, if one is owed that.
  void Rematch();

  // Sends the job's first good trial to be timed against the best, which gives Progress.gain.
  absl::Status CompareWithFirst();

  // Sends hone's own kernel for the formula of a user's kernel likewise, for Progress.generated.
  absl::Status CompareWithGenerated();
  // Reads the best, which another job may have moved, and sends out the challenges that are due.
  absl::Status Refresh();

  // Gives the workers what is ready for them. Call it before each WorkQueue::Wait.
  void Submit() { pipeline_.Submit(); }

  // Commits the results that are among `events`, and returns them.
  absl::StatusOr<std::vector<Candidate>> Absorb(std::span<LeaseEvent> events);

  // Forgets all that is under way. Call it after WorkQueue::CancelAll.
  void Abandon();

  // Returns how many new trials have started and are not yet committed.
  int in_flight() const { return in_flight_; }
  bool awaits_results() const {
    return in_flight_ > 0 || awaits_generated_ || tournament_.open_challenges() > 0;
  }
  const Pipeline& pipeline() const { return pipeline_; }

 private:
  TaskTrials(const JobContext& context, const ResolvedWorkload& resolved, v1::Progress& progress,
             const Options& options, std::string baseline);

  // Returns null if the record's kernel is not kept, or is that of another compiler.
  absl::StatusOr<std::shared_ptr<const v1::Kernel>> FindKernel(const std::string& record_id) const;
  absl::Status ReadBest();
  absl::Status Count(const Candidate& result, v1::Progress& progress) const;

  const JobContext& context_;
  const ResolvedWorkload& resolved_;
  v1::Progress& progress_;
  const int part_;
  const v1::Purpose purpose_;
  Pipeline pipeline_;
  Tournament tournament_;
  int in_flight_ = 0;
  bool awaits_generated_ = false;
};

// Adds `more` to the count of its kind of failure.
void AddFailures(const v1::FailureCount& more,
                 google::protobuf::RepeatedPtrField<v1::FailureCount>& failures);

// Returns why a task has failed if it has had trials and none was good, and otherwise OK.
absl::Status RequireGoodTrial(const v1::Progress& progress);

}  // namespace hone
