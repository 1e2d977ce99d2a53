#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "coordinator/request/environment.h"
#include "coordinator/request/resolved_workload.h"

namespace hone {

void Observe(Search& search, const v1::Record& record);

// The limit in `options` that `outcome` is the passing of, or else 0.
double TimeoutSeconds(v1::Outcome outcome, const v1::MeasureOptions& options);

// What earlier jobs, and those that run beside it, mean to a job's search of one workload on one
// target. Trials by `compiler` count as tried, unless they ran out of less time than `limits` give;
// those by any other are only hints, and are timed again.
class PastTrials {
 public:
  PastTrials(const Environment& env, const ResolvedWorkload& resolved, const std::string& target,
             std::string job_id, std::string compiler, v1::MeasureOptions limits)
      : store_(env.store),
        resolved_(resolved),
        job_id_(std::move(job_id)),
        compiler_(std::move(compiler)),
        limits_(std::move(limits)),
        filter_{.workload_key = resolved.key, .target = target},
        claimant_(env.claims, resolved.key, target) {}

  // Reads all trials so far, and returns SearchOptions::hints.
  absl::StatusOr<std::vector<std::string>> Load();
  // Reads those that other searches have stored since. Two tasks of one job may share a workload.
  absl::Status CatchUp();
  // Passes on what has been read.
  void Teach(Search& search);

  // Teaches, and then gives up to `count` of the search's proposals that no other is trying.
  // Call CatchUp first.
  std::vector<std::string> Propose(Search& search, int count);
  // Whether proposals were held back that Propose will give if the other ends without them.
  bool awaits_others() const { return !held_back_.empty(); }
  // Whether another search has ended since CatchUp. Propose gives nothing until the next.
  bool stale() const { return claimant_.Stale(); }

  int earlier_trials() const { return earlier_trials_; }

 private:
  bool CountsAsTried(const v1::Record& record) const;

  Store& store_;
  const ResolvedWorkload& resolved_;
  const std::string job_id_;
  const std::string compiler_;
  const v1::MeasureOptions limits_;
  RecordFilter filter_;
  Claims::Claimant claimant_;
  std::set<std::string> held_back_;
  std::vector<v1::Record> untaught_;
  std::vector<v1::Record> outdated_;  // The fastest of other compilers.
  int earlier_trials_ = 0;
};

}  // namespace hone
