#include "coordinator/jobs/jobs.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/status.h"
#include "common/rpc/logging.h"
#include "common/rpc/messages.h"
#include "coordinator/jobs/admission.h"
#include "coordinator/jobs/holder.h"
#include "coordinator/jobs/totals.h"
#include "coordinator/request/paging.h"

namespace hone {
namespace {

constexpr int kMaxRunningJobs = 1'000;
constexpr int kTicksPerRound = 10;
// A private coordinator that is out of sight is taken for dead after this long without a sign.
constexpr absl::Duration kAbandonedAfter = absl::Minutes(1);
constexpr absl::Duration kCancelTimeout = absl::Seconds(15);
// A message has all of a job's tasks, and every trial changes the job. A watcher pauses in
// proportion to the message's size, or a large model's tuning would take quadratic time.
constexpr absl::Duration kPauseForEachTask = absl::Milliseconds(1);

}  // namespace

absl::StatusOr<v1::Job> Jobs::Submit(v1::SubmitJobRequest request) {
  HONE_ASSIGN_OR_RETURN(Admission admitted, AdmitJob(services_, std::move(request)));
  StoredJob& stored = admitted.job;
  stored.holder = holder_;
  const std::lock_guard lock(start_mutex_);
  if (running() >= kMaxRunningJobs) {
    HONE_ASSIGN_OR_RETURN(const std::optional<std::string> earlier,
                          services_.store.FindJobId(stored.request.request_id()));
    if (earlier) return Get(*earlier);
    return absl::ResourceExhaustedError(absl::StrCat(
        kMaxRunningJobs, " jobs are unfinished; wait for some to end, or cancel them"));
  }
  HONE_ASSIGN_OR_RETURN(const std::string id, services_.store.AddJob(stored, admitted.sources));
  if (id != stored.job.id()) return Get(id);
  v1::Job job = stored.job;
  AddTotals(job);
  Start(std::move(stored), /*cancelled=*/false);
  return job;
}

absl::StatusOr<v1::Job> Jobs::Get(const std::string& id) {
  if (id.empty()) return absl::InvalidArgumentError("no job id was given");
  HONE_ASSIGN_OR_RETURN(std::optional<StoredJob> stored, services_.store.FindJob(id));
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
      HONE_ASSIGN_OR_RETURN(job, live->Await(seen, kCallerPollInterval));
    } else {
      if (!first) absl::SleepFor(kCallerPollInterval);
      if (services_.dispatcher.stopped())
        return absl::UnavailableError("the coordinator is stopping");
      HONE_ASSIGN_OR_RETURN(job, Get(id));
      const std::string before = std::exchange(last_read, job->SerializeAsString());
      if (before == last_read) continue;
    }
    if (!job) continue;
    caller.send(*job);
    if (HasEnded(*job)) return absl::OkStatus();
    absl::SleepFor(kPauseForEachTask * (job->progress_size() - 1));
  }
  return absl::CancelledError("the caller has gone");
}

absl::StatusOr<v1::Job> Jobs::Cancel(const std::string& id) {
  const std::shared_ptr<LiveJob> live = FindLive(id);
  if (live == nullptr) {
    HONE_ASSIGN_OR_RETURN(const std::optional<StoredJob> found, services_.store.FindJob(id));
    if (!found || HasEnded(found->job)) return Get(id);
  }
  // The cancel is stored first, so that it holds even if this coordinator dies before the job ends.
  const absl::Status stored = services_.store.RequestCancel(id);
  if (live != nullptr) live->Cancel();
  HONE_RETURN_IF_ERROR(stored);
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
  std::vector<std::string> skipped;
  HONE_ASSIGN_OR_RETURN(std::vector<StoredJob> jobs,
                        services_.store.ListJobs(page.token, page.size + 1, &skipped));
  v1::ListJobsResponse response;
  response.mutable_warnings()->Add(skipped.begin(), skipped.end());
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
  HONE_ASSIGN_OR_RETURN(std::vector<StoredJob> jobs, services_.store.UnfinishedJobs(holder_));
  HONE_ASSIGN_OR_RETURN(const auto cancelled, services_.store.CancelRequests(holder_));
  for (StoredJob& stored : jobs) {
    const bool is_cancelled = std::ranges::count(cancelled, stored.job.id()) > 0;
    Start(std::move(stored), is_cancelled);
  }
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
      HONE_RETURN_IF_ERROR(services_.store.MarkAlive(holder_, services_.clock()));
    }
  }
  if (running() == 0) return absl::OkStatus();
  HONE_ASSIGN_OR_RETURN(const std::vector<std::string> ids,
                        services_.store.CancelRequests(holder_));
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

void Jobs::Start(StoredJob stored, bool cancelled) {
  const std::lock_guard lock(mutex_);
  const std::string id = stored.job.id();
  if (stopped_ || live_.contains(id)) return;
  Log(Severity::kInfo, "job started",
      {{"job", id}, {"workload", stored.job.workload()}, {"owner", stored.job.owner()}});
  live_.emplace(id, std::make_shared<LiveJob>(services_, claims_, std::move(stored), cancelled));
}

v1::Job Jobs::AsItStands(StoredJob stored) {
  v1::Job& job = stored.job;
  AddTotals(job);
  if (HasEnded(job)) return job;
  if (const std::shared_ptr<LiveJob> live = FindLive(job.id())) return live->Snapshot();
  if (!stored.holder.empty() &&
      (IsKnownDead(stored.holder) || services_.clock() - stored.alive > kAbandonedAfter)) {
    job.set_state(v1::JOB_STATE_CANCELLED);
    *job.mutable_error() = ToError(absl::CancelledError("the command that ran it was killed"));
  }
  return job;
}

}  // namespace hone
