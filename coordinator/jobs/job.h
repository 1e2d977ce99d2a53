#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "coordinator/request/environment.h"

namespace hone {

// Progress::end_reason of what could not be done.
inline constexpr const char* kFailedReason = "failed";

// Works out Job::estimates from its progress.
void UpdateEstimates(v1::Job& job);

// A stored job that this coordinator runs, with a thread for each target. Calls may overlap.
class LiveJob {
 public:
  // Goes on from where `stored` says that the job was.
  LiveJob(const Environment& env, StoredJob stored);
  ~LiveJob();

  void Cancel();
  // Stops it, and leaves it in the store for the next leader to go on with.
  void Suspend();
  // Waits for its threads. For one thread only.
  void Join();

  v1::Job Snapshot() const;

  // The job if its version is not `seen`, which is updated; else nothing, after `timeout`.
  // Unavailable once it is suspended.
  absl::StatusOr<std::optional<v1::Job>> Await(int64_t& seen, absl::Duration timeout);

  // Whether its threads have nothing left to do.
  bool over() const { return over_; }

  // For the threads of its targets.

  const std::string& id() const { return id_; }
  const v1::SubmitJobRequest& request() const { return request_; }
  // Cancelled after Cancel, Aborted after Suspend.
  absl::Status stop_status() const;
  // Repeats `step` for as long as the store is away and the job is not suspended.
  absl::Status Persist(absl::FunctionRef<absl::Status()> step);
  absl::Status MarkRunning();
  void Publish(int part, const v1::Progress& progress);

 private:
  void Run();
  absl::Status RunTargets();
  void Stop(bool& flag);

  const Environment& env_;
  const std::string id_;
  const v1::SubmitJobRequest request_;
  std::vector<std::vector<int>> parts_;  // For each target, positions in Job::progress.
  std::deque<WorkQueue> queues_;         // For each target.

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  v1::Job job_;
  int64_t version_ = 1;
  bool cancelled_ = false;
  bool suspended_ = false;

  std::atomic<bool> over_ = false;
  std::thread thread_;
};

}  // namespace hone
