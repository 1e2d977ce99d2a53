#pragma once

#include <cstdint>
#include <deque>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "coordinator/dispatch/dispatcher.h"
#include "coordinator/request/resolved_workload.h"
#include "coordinator/store/store.h"

namespace hone {

// A schedule on its way to a runner, and then its result.
struct Candidate {
  // On the way in, the record has its id and schedule, and the kernel is there if it is built.
  Trial trial;
  v1::Purpose purpose = v1::PURPOSE_TRIAL;
  bool is_new = true;  // Else its record is already stored.
  int challenges = 0;  // How often it has been sent back to meet a newer best.
  int attempts = 0;    // Leases that were lost over it.

  v1::Record& record() { return trial.stored.record; }
  const v1::Record& record() const { return trial.stored.record; }
};

// Whether a failure may be the machine's or a job's limits', and not the kernel's.
bool IsCircumstantial(v1::Outcome outcome);

// Copies what a runner found.
void SetMeasurement(const v1::Measurement& measurement, const v1::WorkerInfo& runner,
                    v1::Record& record);

// Takes candidates through builders and, in batches, through runners. Each comes out exactly once,
// with an outcome, whichever workers are lost meanwhile. For one thread at a time.
class Pipeline {
 public:
  struct Options {
    // What others are checked against. If its kernel fails, the plain schedule takes its place.
    std::string baseline;
    v1::MeasureOptions measure;
    uint64_t seed = 0;
    int batch_size = 1;
  };

  // Several may share a queue. When one is destroyed, all of that queue's work is cancelled.
  Pipeline(WorkQueue& queue, const ResolvedWorkload& resolved, Target target, Options options);
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;
  ~Pipeline();

  void Add(Candidate candidate);

  // The best that candidates are to meet from now on; `kernel` may be null. If it proves bad, it
  // comes out of Take like a candidate that is not new, perhaps more than once.
  void SetIncumbent(const std::optional<StoredRecord>& best,
                    std::shared_ptr<const v1::Kernel> kernel);

  // Gives out the batches that are ready. It comes before each WorkQueue::Wait.
  void Submit();

  // Uses those of `events` that are about its leases, and returns the candidates that have ended.
  // Fails with a worker's refusal, and with FailedPrecondition if there is no baseline.
  absl::StatusOr<std::vector<Candidate>> Take(std::span<LeaseEvent> events);

  // Whether a runner has had a batch.
  bool started() const { return started_; }

 private:
  enum class Part : uint8_t { kCandidate, kBaseline, kIncumbent };
  struct Build {
    Part part;
    Candidate candidate;
  };
  struct Batch {
    std::deque<Candidate> unreported;
    std::shared_ptr<const v1::Kernel> baseline;
    std::optional<Candidate> incumbent;
    std::map<std::string, double> ranked_seconds;  // Of those that may be a reference.
    bool excused = false;
  };

  v1::Lease NewLease() const;
  void BuildBaseline(const std::string& schedule);
  void SubmitBuild(Build build);
  void TakeBack(Batch& batch);

  void OnBuildEvent(LeaseEvent& event);
  void OnBuilt(Build build);
  void OnBatchEvent(const LeaseEvent& event);
  void OnMeasurement(Batch& batch, const v1::Measurement& measurement,
                     const v1::WorkerInfo& runner);
  void OnBaselineFailure(v1::Outcome outcome, const std::string& message);
  void OnIncumbentFailure(Candidate incumbent);

  WorkQueue& queue_;
  const ResolvedWorkload& resolved_;
  const Target target_;
  const Options options_;

  std::shared_ptr<const v1::Kernel> baseline_;  // Null while it is being built.
  bool baseline_is_plain_ = false;
  std::string best_id_;
  std::optional<Candidate> incumbent_;
  double least_seconds_ = std::numeric_limits<double>::infinity();  // Of all the bests.

  std::map<int64_t, Build> builds_;  // By lease, as are the batches.
  std::deque<Candidate> ready_;
  std::map<int64_t, Batch> batches_;
  std::vector<Candidate> ended_;
  bool started_ = false;
  absl::Status status_;
};

}  // namespace hone
