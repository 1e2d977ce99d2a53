#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "coordinator/request/targets.h"
#include "coordinator/tuning/claims.h"
#include "coordinator/tuning/job_context.h"

namespace hone {

// What the jobs of one coordinator share.
struct JobServices {
  Store& store;
  Dispatcher& dispatcher;
  const Planner& planner;
  const Machines& machines;
  const Clock& clock;
};

// A stored job that this coordinator runs, with a thread for each target. Calls may overlap.
class LiveJob final : private JobHandle {
 public:
  // Goes on from where `stored` says that the job was. If it is `cancelled`, it only stores its
  // end.
  LiveJob(const JobServices& services, Claims& claims, StoredJob stored, bool cancelled);
  ~LiveJob() override;

  void Cancel();
  // Stops the job, and leaves it in the store for the next leader to go on with.
  void Suspend();
  // Waits for the job's threads. Only one thread may call it.
  void Join();

  // Returns the job as it stands, with its totals.
  v1::Job Snapshot() const;

  // Returns a snapshot if the job's version is not `seen`, and updates `seen`. Returns nothing if
  // the job does not change within `timeout`, and Unavailable once it is suspended.
  absl::StatusOr<std::optional<v1::Job>> Await(int64_t& seen, absl::Duration timeout);

  // Returns whether the job's threads have nothing left to do.
  bool over() const { return over_; }

 private:
  struct TargetWork {
    TargetWork(Dispatcher& dispatcher, const v1::SubmitJobRequest& request)
        : queue(dispatcher, request.priority(), request.runner()) {}

    WorkQueue queue;
    std::vector<int> parts;  // These are positions in Job.progress.
  };

  const std::string& id() const override { return id_; }
  const v1::SubmitJobRequest& request() const override { return request_; }
  absl::Status stop_status() const override;
  absl::Status Persist(absl::FunctionRef<absl::Status()> step) override;
  v1::Progress progress(int part) const override;
  void Publish(int part, const v1::Progress& progress) override;
  absl::Status Save(int part, const v1::Progress& progress) override;

  void Run();
  absl::Status RunTargets();
  absl::Status RunTarget(TargetWork& work);
  absl::Status StartTarget(TargetWork& work);
  absl::StatusOr<Target> AwaitWorkers(TargetWork& work);
  absl::Status MarkRunning();
  absl::Status AddMathHint(const TargetWork& work, const Target& target);
  void End(const absl::Status& status);
  void Stop(std::atomic<bool>& flag);
  // Waits before a write is tried again, and returns false if the job is suspended meanwhile.
  bool WaitToRetry();

  const JobServices& services_;
  Claims& claims_;
  const std::string id_;
  const std::shared_ptr<const v1::Inputs> inputs_;
  const v1::SubmitJobRequest request_;  // Its inputs have been moved out.
  std::deque<TargetWork> targets_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  v1::Job job_;
  int64_t version_ = 1;
  // These two change under the mutex. Planning polls them without it.
  std::atomic<bool> cancelled_;
  std::atomic<bool> suspended_ = false;

  std::atomic<bool> gave_up_on_store_ = false;
  std::atomic<bool> over_ = false;
  std::thread thread_;
};

}  // namespace hone
