#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/request/environment.h"
#include "coordinator/request/resolved_workload.h"
#include "coordinator/tuning/pipeline.h"
#include "coordinator/tuning/rematches.h"

namespace hone {

// A job's dealings with the store for one target: it commits results together with the progress
// that counts them, and keeps the pipeline's incumbent in step with the stored best. A call that
// fails with Unavailable is safe to make again. For one thread at a time.
class Ledger {
 public:
  struct Owner {
    std::string job_id;
    int part = 0;  // Which of the job's Progress.
    bool measures = false;
    v1::MeasureOptions limits;
  };

  // `progress` has the target, and is changed only to count what is committed.
  Ledger(const Environment& env, const ResolvedWorkload& resolved, Owner owner, Pipeline& pipeline,
         v1::Progress& progress)
      : env_(env),
        resolved_(resolved),
        owner_(std::move(owner)),
        pipeline_(pipeline),
        progress_(progress) {}

  Candidate NewCandidate(std::string schedule) const;

  // Refresh follows it. A circumstantial failure changes no record that is already stored.
  absl::Status Commit(const std::vector<Candidate>& results);

  // Reads the best, which another job may have moved. Winners that beat only a former best go back
  // into the pipeline to meet this one; so does the fastest record, if there is no best or it
  // ranks clearly ahead of the best.
  absl::Status Refresh();

  // Sends a former best to meet the present one, if one is owed that and no challenge is open.
  void Rematch();

  // Keeps the best out of the pipeline while `schedule` is the best's, so that nothing is timed
  // against itself.
  void Exempt(std::string schedule) { exempt_ = std::move(schedule); }

  // Confirmations that are in the pipeline.
  int challenges() const { return challenges_; }

 private:
  Trial ToTrial(const Candidate& result) const;
  std::optional<Candidate> BestCondemnedBy(const Candidate& result) const;
  absl::Status Count(const Candidate& result, const v1::Record& record,
                     v1::Progress& progress) const;
  absl::Status Adopt(const std::optional<StoredRecord>& best);
  void Challenge(Candidate candidate);
  void SendBack(Candidate candidate);

  const Environment& env_;
  const ResolvedWorkload& resolved_;
  const Owner owner_;
  Pipeline& pipeline_;
  v1::Progress& progress_;

  std::string exempt_;
  std::optional<StoredRecord> best_;
  std::shared_ptr<const v1::Kernel> best_kernel_;  // Null if none is stored.
  Rematches rematches_;
  std::vector<Candidate> winners_;  // Committed, and not yet compared with the stored best.
  bool seek_heir_ = true;           // At the start, and when a best has proved bad.
  int challenges_ = 0;
};

}  // namespace hone
