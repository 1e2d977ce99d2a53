#pragma once

#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/tuning/candidate.h"

namespace hone {

// Decides, for one job's trials of one workload on one target, how they rank and which of them must
// meet the best. Results go in and challenges come out; it reads no store and no clock.
//
// A kernel becomes the best only by beating the present best in alternation. Several jobs and
// runners work at once, so the store moves its pointer only if that still names the record that
// was beaten. The caller stores what Judge returns, and reports the pointer to SetBest.
class Tournament {
 public:
  // A job that only measures one schedule gives it as `measured_schedule`. `inputs_digest` is that
  // of the job's real data, if it has any.
  explicit Tournament(std::string job_id, std::optional<std::string> measured_schedule = {},
                      std::string inputs_digest = "")
      : job_id_(std::move(job_id)),
        measured_schedule_(std::move(measured_schedule)),
        inputs_digest_(std::move(inputs_digest)),
        wants_fastest_(!measured_schedule_) {}

  // Ranks `results`, marks each winner with the record that it beat, and returns what to store.
  std::vector<Candidate> Judge(std::vector<Candidate> results);

  // `best` has its kernel, unless that has to be built again.
  void SetBest(std::optional<Trial> best);
  const std::optional<Trial>& best() const { return best_; }

  // Returns what candidates are timed against. That is the best, except when the best's own
  // schedule is being measured, since nothing is timed against itself.
  std::optional<Trial> Incumbent() const;

  // Returns whether TakeChallenges needs the stored record that ranks fastest. It does at the start
  // of a search, and after a stored record has failed.
  bool wants_fastest() const { return wants_fastest_; }

  // Returns the records that must meet the best: winners that only beat a former best, and
  // `fastest` if there is no best or it ranks clearly ahead of the best.
  std::vector<Candidate> TakeChallenges(const std::optional<StoredRecord>& fastest);

  // On a shared machine, which of two kernels is faster can change from second to second, so a
  // chain of true wins can end at a slower kernel than it began with. This returns a former best
  // that was once timed faster than the present one has ever been. Each rematch uses up 2% of that
  // lead: a former best timed at 100 us meets a best timed at 105 us three times.
  std::optional<Candidate> TakeRematch();

  // Returns `trial` as a challenge that is timed at full length against the best.
  Candidate Compare(Trial trial);

  // Returns how many challenges were given out and have not come back to Judge.
  int open_challenges() const { return open_challenges_; }
  void ForgetChallenges() { open_challenges_ = 0; }

 private:
  struct FormerBest {
    Trial trial;
    double least_seconds = 0;
    double handicap = 1;  // It grows with each rematch.
  };

  bool MeasuresBest() const {
    return best_ && best_->stored.record.schedule() == measured_schedule_;
  }
  // Such a best still has to be beaten, but its stored time says nothing about this job's data.
  bool BestIsOfOtherData() const {
    return best_ && best_->stored.record.inputs_digest() != inputs_digest_;
  }
  void Rank(Candidate& result);
  bool CondemnsBest(const Candidate& result) const;
  Candidate Challenge(Candidate candidate);

  const std::string job_id_;
  const std::optional<std::string> measured_schedule_;
  const std::string inputs_digest_;
  bool wants_fastest_;

  std::optional<Trial> best_;
  // These are the ranked times, by id, of the records that a runner may use as its reference.
  std::map<std::string, double> reference_seconds_;
  // This is the least time that any best or winner has really taken.
  double least_seconds_ = std::numeric_limits<double>::infinity();
  std::map<std::string, FormerBest> former_bests_;  // The present best is among them.
  std::vector<Candidate> winners_;                  // These came since the last TakeChallenges.
  int open_challenges_ = 0;
};

}  // namespace hone
