#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "coordinator/request/resolved_workload.h"
#include "coordinator/tuning/claims.h"
#include "coordinator/tuning/job_context.h"

namespace hone {

// Tells `search` of a trial's result. That plans the trial's schedule, so it can be interrupted.
absl::Status Observe(const Planner& planner, Search& search, const v1::Record& record);

// Returns the limit in `options` that a trial with this outcome ran into, or else 0.
double TimeoutSeconds(v1::Outcome outcome, const v1::MeasureOptions& options);

// Finds the best schedules of similar workloads for the tasks of one job. Each query reads all the
// bests of a family, so tasks of about the same size share an answer.
class SimilarSchedules {
 public:
  absl::StatusOr<std::vector<std::string>> Find(Store& store, const StoredSource& source);

 private:
  std::map<std::pair<std::string, int64_t>, std::vector<std::string>> by_family_and_size_;
};

// Brings one task's search the trials of earlier jobs, and of those that run beside it. A trial by
// the present compiler counts as tried, unless it ran out of less time than this job allows. A
// trial by any other compiler, or on other data, is only a hint, and is timed again.
class PastTrials {
 public:
  PastTrials(const JobContext& context, Claims& claims, const ResolvedWorkload& resolved)
      : context_(context),
        resolved_(resolved),
        compiler_(context.queue.capacity().compiler),
        filter_{.workload_key = resolved.key, .target = TargetText(context.target)},
        claimant_(claims, resolved.key, filter_.target) {}

  // Reads all trials so far, and returns SearchOptions::hints.
  absl::StatusOr<std::vector<std::string>> Load(SimilarSchedules& similar);
  // Returns SearchOptions::related, which only a user's kernel has.
  absl::StatusOr<std::vector<std::vector<RelatedTrial>>> LoadRelated() const;
  // Reads those that other searches have stored since. Two tasks of one job may share a workload.
  absl::Status CatchUp();

  // Tells `search` what has been read, and returns up to `count` of its proposals that no other
  // search is trying. Call CatchUp first.
  absl::StatusOr<std::vector<std::string>> Propose(Search& search, int count);
  // Returns whether proposals were held back because another search is trying them. Propose gives
  // them later if that search ends without them.
  bool awaits_others() const { return !held_back_.empty(); }
  // Returns whether another search has ended since CatchUp. Propose gives nothing until the next.
  bool stale() const { return claimant_.Stale(); }

  int earlier_trials() const { return earlier_trials_; }

 private:
  bool CountsAsTried(const v1::Record& record) const;

  const JobContext& context_;
  const ResolvedWorkload& resolved_;
  const std::string compiler_;
  RecordFilter filter_;
  Claims::Claimant claimant_;
  std::set<std::string> held_back_;
  std::vector<v1::Record> unobserved_;
  std::vector<v1::Record> outdated_;  // These are the fastest trials that are only hints.
  int earlier_trials_ = 0;
};

}  // namespace hone
