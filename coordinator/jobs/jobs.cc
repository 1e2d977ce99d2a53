#include "coordinator/jobs/jobs.h"

#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/status.h"
#include "common/rpc/logging.h"
#include "common/rpc/messages.h"
#include "coordinator/jobs/admission.h"
#include "coordinator/jobs/holder.h"
#include "coordinator/service/paging.h"

namespace hone {
namespace {

constexpr int kMaxRunningJobs = 1'000;
constexpr int kTicksPerRound = 10;
// A private coordinator that is out of sight is taken for dead after this long without a sign.
constexpr absl::Duration kAbandonedAfter = absl::Minutes(1);
constexpr absl::Duration kCancelTimeout = absl::Seconds(15);

}  // namespace

absl::StatusOr<v1::Job> Jobs::Submit(v1::SubmitJobRequest request) {
  HONE_ASSIGN_OR_RETURN(Admission admitted, AdmitJob(env_, std::move(request)));
  StoredJob& stored = admitted.job;
  stored.holder = holder_;
  const std::lock_guard lock(start_mutex_);
  if (running() >= kMaxRunningJobs) {
    HONE_ASSIGN_OR_RETURN(const std::optional<std::string> earlier,
                          env_.store.FindJobId(stored.request.request_id()));
    if (earlier) return Get(*earlier);
    return absl::ResourceExhaustedError(absl::StrCat(
        kMaxRunningJobs, " jobs are unfinished; wait for some to end, or cancel them"));
  }
  HONE_ASSIGN_OR_RETURN(const std::string id, env_.store.AddJob(stored, admitted.sources));
  if (id != stored.job.id()) return Get(id);
  v1::Job job = stored.job;
  Start(std::move(stored));
  return job;
}

absl::StatusOr<v1::Job> Jobs::Get(const std::string& id) {
  if (id.empty()) return absl::InvalidArgumentError("no job id was given");
  HONE_ASSIGN_OR_RETURN(std::optional<StoredJob> stored, env_.store.FindJob(id));
  if (!stored) return absl::NotFoundError(absl::StrCat("there is no job '", id, "'"));
  return AsItStands(*std::move(stored));
}

absl::Status Jobs::Watch(const std::string& id, const Caller<v1::Job>& caller) {
  std::shared_ptr<LiveJob> live;
  int64_t seen = 0;
  std::string last_read;
  for (bool first = true; !caller.gone(); first = false) {
    if (live == nullptr) live = FindLive(id);
    std::optional<v1::Job> job;
    if (live != nullptr) {
      HONE_ASSIGN_OR_RETURN(job, live->Await(seen, Caller<v1::Job>::kPatience));
    } else {
      if (!first) absl::SleepFor(Caller<v1::Job>::kPatience);
      if (env_.dispatcher.stopped()) return absl::UnavailableError("the coordinator is stopping");
      HONE_ASSIGN_OR_RETURN(job, Get(id));
      const std::string before = std::exchange(last_read, job->SerializeAsString());
      if (before == last_read) continue;
    }
    if (!job) continue;
    caller.send(*job);
    if (HasEnded(*job)) return absl::OkStatus();
  }
  return absl::CancelledError("the caller has gone");
}

absl::StatusOr<v1::Job> Jobs::Cancel(const std::string& id) {
  if (const std::shared_ptr<LiveJob> live = FindLive(id)) {
    live->Cancel();
  } else {
    HONE_ASSIGN_OR_RETURN(std::optional<StoredJob> stored, env_.store.FindJob(id));
    if (!stored || HasEnded(stored->job)) return Get(id);
    HONE_RETURN_IF_ERROR(env_.store.RequestCancel(id));
  }
  v1::Job last;
  const absl::Time deadline = absl::Now() + kCancelTimeout;
  absl::Status status = Watch(id, {.send = [&](const v1::Job& job) { last = job; },
                                   .gone = [&] { return absl::Now() > deadline; }});
  if (status.ok()) return last;
  if (!absl::IsCancelled(status)) return status;
  return absl::DeadlineExceededError(
      absl::StrCat("job ", id, " is to be cancelled, but its coordinator has not ended it yet"));
}

absl::StatusOr<v1::ListJobsResponse> Jobs::List(const v1::ListJobsRequest& request) {
  HONE_ASSIGN_OR_RETURN(const Page page, ReadPage(request, std::numeric_limits<int64_t>::max()));
  HONE_ASSIGN_OR_RETURN(std::vector<StoredJob> jobs,
                        env_.store.ListJobs(page.token, page.size + 1));
  v1::ListJobsResponse response;
  size_t bytes = 0;
  for (int i = 0; i < jobs.size(); ++i) {
    if (i == page.size || bytes > kPageBytes) {
      response.set_next_page_token(absl::StrCat(jobs[i - 1].seq));
      break;
    }
    bytes += (*response.add_jobs() = AsItStands(jobs[i])).ByteSizeLong();
  }
  return response;
}

absl::Status Jobs::Resume() {
  const std::lock_guard lock(start_mutex_);
  HONE_ASSIGN_OR_RETURN(std::vector<StoredJob> jobs, env_.store.UnfinishedJobs(holder_));
  for (StoredJob& stored : jobs) Start(std::move(stored));
  return absl::OkStatus();
}

absl::Status Jobs::Tick() {
  {
    const std::scoped_lock lock(start_mutex_, mutex_);
    std::erase_if(live_, [](const auto& entry) { return entry.second->over(); });
  }
  if (++ticks_ % kTicksPerRound == 0) {
    // A job may have been stored by a commit that seemed to fail.
    if (holder_.empty()) HONE_RETURN_IF_ERROR(Resume());
    if (!holder_.empty() && running() > 0) {
      HONE_RETURN_IF_ERROR(env_.store.MarkAlive(holder_, env_.clock()));
    }
  }
  if (running() == 0) return absl::OkStatus();
  HONE_ASSIGN_OR_RETURN(const std::vector<std::string> ids, env_.store.CancelRequests(holder_));
  for (const std::string& id : ids) {
    if (const std::shared_ptr<LiveJob> live = FindLive(id)) live->Cancel();
  }
  return absl::OkStatus();
}

void Jobs::Stop() {
  std::unique_lock lock(mutex_);
  stopped_ = true;
  const auto live = std::exchange(live_, {});
  lock.unlock();
  for (const auto& [id, job] : live) {
    if (!holder_.empty()) job->Cancel();
    job->Suspend();
  }
  for (const auto& [id, job] : live) job->Join();
}

int Jobs::running() {
  const std::lock_guard lock(mutex_);
  return static_cast<int>(
      std::ranges::count_if(live_, [](const auto& entry) { return !entry.second->over(); }));
}

std::vector<v1::Job> Jobs::Unfinished() {
  const std::lock_guard lock(mutex_);
  std::vector<v1::Job> jobs;
  for (const auto& [id, live] : live_) {
    if (v1::Job job = live->Snapshot(); !HasEnded(job)) jobs.push_back(std::move(job));
  }
  return jobs;
}

std::shared_ptr<LiveJob> Jobs::FindLive(const std::string& id) {
  const std::lock_guard lock(mutex_);
  const auto found = live_.find(id);
  return found == live_.end() ? nullptr : found->second;
}

void Jobs::Start(StoredJob stored) {
  const std::lock_guard lock(mutex_);
  const std::string id = stored.job.id();
  if (stopped_ || live_.contains(id)) return;
  Log(Severity::kInfo, "job started",
      {{"job", id}, {"workload", stored.job.workload()}, {"owner", stored.job.owner()}});
  live_.emplace(id, std::make_shared<LiveJob>(env_, std::move(stored)));
}

v1::Job Jobs::AsItStands(StoredJob stored) {
  v1::Job& job = stored.job;
  UpdateEstimates(job);
  if (HasEnded(job)) return job;
  if (const std::shared_ptr<LiveJob> live = FindLive(job.id())) return live->Snapshot();
  if (!stored.holder.empty() &&
      (IsKnownDead(stored.holder) || env_.clock() - stored.alive > kAbandonedAfter)) {
    job.set_state(v1::JOB_STATE_CANCELLED);
    *job.mutable_error() = ToError(absl::CancelledError("the command that ran it was killed"));
  }
  return job;
}

}  // namespace hone
