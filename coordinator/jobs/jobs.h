#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "coordinator/jobs/job.h"
#include "coordinator/request/caller.h"

namespace hone {

// The store's jobs, as the service's calls see them. It runs those of one holder, and follows the
// others through the store. Calls may overlap.
class Jobs {
 public:
  // `holder` is as in StoredJob.
  Jobs(const JobServices& services, std::string holder)
      : services_(services), holder_(std::move(holder)) {}

  absl::StatusOr<v1::Job> Submit(v1::SubmitJobRequest request);
  absl::StatusOr<v1::Job> Get(const std::string& id);
  absl::Status Watch(const std::string& id, const Caller<v1::Job>& caller);
  absl::StatusOr<v1::Job> Cancel(const std::string& id);
  absl::StatusOr<v1::ListJobsResponse> List(const v1::ListJobsRequest& request);

  // Starts the holder's unfinished jobs that are not running.
  absl::Status Resume();

  // Call it every Dispatcher::kTick: it heeds other processes' cancels, tells them that this one
  // lives, and forgets jobs that have ended.
  absl::Status Tick();

  // Returns once no job runs. A private coordinator's are cancelled, a cluster's suspended.
  void Stop();

  int running();
  // Returns the jobs that this coordinator runs, without reading the store.
  std::vector<v1::Job> Unfinished();

 private:
  std::shared_ptr<LiveJob> FindLive(const std::string& id);
  void Start(StoredJob stored, bool cancelled);
  v1::Job AsItStands(StoredJob stored);

  const JobServices services_;
  Claims claims_;
  const std::string holder_;
  int64_t ticks_ = 0;

  // This is held from reading that a job is unfinished until it is started, and to forget a job.
  std::mutex start_mutex_;
  std::mutex mutex_;
  bool stopped_ = false;
  std::map<std::string, std::shared_ptr<LiveJob>> live_;
};

}  // namespace hone
