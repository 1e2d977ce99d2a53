#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "coordinator/queue/subject.h"
#include "coordinator/search/search.h"
#include "coordinator/store/store.h"

namespace hone {

void Observe(Search& search, const v1::Record& record);

// What the store can tell a job's search about one workload on one target. Trials by `compiler`
// count as tried; those by any other are only hints, and are timed again.
class PastTrials {
 public:
  PastTrials(Store& store, const Subject& subject, std::string target, std::string job_id,
             std::string compiler)
      : store_(store),
        subject_(subject),
        job_id_(std::move(job_id)),
        compiler_(std::move(compiler)),
        filter_{.workload_key = subject.key, .target = std::move(target)} {}

  // Reads all trials so far, and returns SearchOptions::hints.
  absl::StatusOr<std::vector<std::string>> Load();
  // Reads those that other jobs have stored since.
  absl::Status CatchUp() { return Read(/*with_own=*/false); }
  // Passes on what has been read.
  void Teach(Search& search);

  int earlier_trials() const { return earlier_trials_; }

 private:
  absl::Status Read(bool with_own);

  Store& store_;
  const Subject& subject_;
  const std::string job_id_;
  const std::string compiler_;
  RecordFilter filter_;
  std::vector<v1::Record> untaught_;
  std::vector<v1::Record> outdated_;  // The fastest of other compilers.
  int earlier_trials_ = 0;
};

}  // namespace hone
