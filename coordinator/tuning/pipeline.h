#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "coordinator/dispatch/dispatcher.h"
#include "coordinator/request/resolved_workload.h"
#include "coordinator/tuning/candidate.h"

namespace hone {

// Takes candidates through builders and, in batches, through runners. Each comes out exactly once,
// with an outcome, whichever workers are lost meanwhile. It is for one thread.
class Pipeline {
 public:
  struct Options {
    // Candidates are checked against this schedule's kernel. It is of the workload's OfBaseline. If
    // a generated one fails, the plain schedule takes its place.
    std::string baseline;
    v1::MeasureOptions measure;
    uint64_t seed = 0;
    int batch_size = 1;
  };

  // Several pipelines may share a queue.
  Pipeline(WorkQueue& queue, const ResolvedWorkload& resolved, Target target, Options options);
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  void Add(Candidate candidate);

  // Sets the best that candidates are to meet from now on, and builds its kernel if it has none. If
  // it proves bad, it comes out of Take like a candidate that is not new, perhaps more than once.
  void SetIncumbent(const std::optional<Trial>& best);

  // Gives out the batches that are ready. Call it before each WorkQueue::Wait.
  void Submit();

  // Uses those of `events` that are about its leases, and returns the candidates that have ended.
  std::vector<Candidate> Take(std::span<LeaseEvent> events);

  // Forgets all candidates. Call it after WorkQueue::CancelAll.
  void Abandon();

  // Returns a worker's refusal, or FailedPrecondition if there is no baseline. After either, the
  // remaining candidates never come out.
  const absl::Status& status() const { return status_; }

  // Returns whether it has work, or an error, that Submit or Take must attend to.
  bool busy() const {
    return !builds_.empty() || !ready_.empty() || !batches_.empty() || !status_.ok();
  }

  // Returns whether a runner has had a batch.
  bool started() const { return started_; }

 private:
  enum class Role : uint8_t { kCandidate, kBaseline, kIncumbent };
  struct Build {
    Role role;
    Candidate candidate;
  };
  struct Batch {
    std::deque<Candidate> unreported;
    std::shared_ptr<const v1::Kernel> baseline;
    std::optional<Candidate> incumbent;
    bool has_result = false;
    bool baseline_failed = false;
  };

  v1::Lease NewLease(const ResolvedWorkload& workload) const;
  void BuildReferences();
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

  std::shared_ptr<const v1::Kernel> baseline_;  // It is null until it is built.
  bool baseline_is_plain_ = false;
  std::optional<Candidate> incumbent_;
  bool building_baseline_ = false;
  bool building_incumbent_ = false;

  std::map<int64_t, Build> builds_;  // The keys are leases, here and in `batches_`.
  std::deque<Candidate> ready_;
  std::map<int64_t, Batch> batches_;
  std::vector<Candidate> ended_;
  bool started_ = false;
  absl::Status status_;
};

}  // namespace hone
