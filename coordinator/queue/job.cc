#include "coordinator/queue/job.h"

#include "common/base/status.h"
#include "common/rpc/logging.h"
#include "common/rpc/messages.h"
#include "coordinator/queue/subject.h"
#include "coordinator/queue/tuning.h"

namespace hone {
namespace {

constexpr std::chrono::milliseconds kStoreRetryPeriod(250);

}  // namespace

LiveJob::LiveJob(const Environment& env, StoredJob stored)
    : env_(env),
      id_(stored.job.id()),
      request_(std::move(stored.request)),
      job_(std::move(stored.job)) {
  for (int part = 0; part < job_.progress_size(); ++part) {
    queues_.emplace_back(env.dispatcher, request_.priority(), request_.runner());
  }
  thread_ = std::thread([this] { Run(); });
}

LiveJob::~LiveJob() {
  Suspend();
  Join();
}

void LiveJob::Join() {
  if (thread_.joinable()) thread_.join();
}

void LiveJob::Cancel() { Stop(cancelled_); }

void LiveJob::Suspend() { Stop(suspended_); }

void LiveJob::Stop(bool& flag) {
  {
    const std::lock_guard lock(mutex_);
    flag = true;
    changed_.notify_all();
  }
  for (WorkQueue& queue : queues_) queue.Wake();
}

absl::StatusOr<std::optional<v1::Job>> LiveJob::Await(int64_t& seen, absl::Duration timeout) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, absl::ToChronoMilliseconds(timeout),
                    [&] { return version_ != seen || suspended_; });
  if (suspended_ && !HasEnded(job_)) return absl::UnavailableError("the coordinator is stopping");
  if (std::exchange(seen, version_) == version_) return std::nullopt;
  return job_;
}

absl::Status LiveJob::stop_status() const {
  const std::lock_guard lock(mutex_);
  if (cancelled_) return absl::CancelledError("cancelled");
  return suspended_ ? absl::AbortedError("suspended") : absl::OkStatus();
}

absl::Status LiveJob::Persist(absl::FunctionRef<absl::Status()> step) {
  for (bool first = true;; first = false) {
    absl::Status status = step();
    if (!absl::IsUnavailable(status)) return status;
    if (first) {
      Log(Severity::kWarning, "waiting for the database",
          {{"job", id_}, {"reason", status.message()}});
    }
    std::unique_lock lock(mutex_);
    if (changed_.wait_for(lock, kStoreRetryPeriod, [this] { return suspended_; })) {
      return absl::AbortedError("suspended");
    }
  }
}

absl::Status LiveJob::MarkRunning() {
  v1::Job job = Snapshot();
  if (job.state() == v1::JOB_STATE_RUNNING) return absl::OkStatus();
  job.set_state(v1::JOB_STATE_RUNNING);
  HONE_RETURN_IF_ERROR(Persist([&] { return env_.store.UpdateJob(job); }));
  const std::lock_guard lock(mutex_);
  job_.set_state(v1::JOB_STATE_RUNNING);
  return absl::OkStatus();
}

void LiveJob::Publish(int part, const v1::Progress& progress) {
  const std::lock_guard lock(mutex_);
  v1::Progress& shown = *job_.mutable_progress(part);
  job_.set_trials_done(job_.trials_done() + progress.trials_done() - shown.trials_done());
  shown = progress;
  ++version_;
  changed_.notify_all();
}

v1::Job LiveJob::Snapshot() const {
  const std::lock_guard lock(mutex_);
  return job_;
}

absl::Status LiveJob::RunTargets() {
  HONE_ASSIGN_OR_RETURN(const Subject subject, Subject::Create(request_.workload()));
  const v1::Job job = Snapshot();
  std::vector<absl::Status> statuses(job.progress_size());
  {
    std::vector<std::jthread> threads(job.progress_size());
    for (int part = 0; part < job.progress_size(); ++part) {
      threads[part] = std::jthread([&, part] {
        statuses[part] = TuneTarget(env_, *this, subject, part, job.progress(part), queues_[part]);
      });
    }
  }
  absl::Status first;
  for (const absl::Status& status : statuses) {
    if (absl::IsAborted(status)) return status;
    first.Update(status);
  }
  return first;
}

void LiveJob::Run() {
  absl::Status status = RunTargets();
  v1::Job job = Snapshot();
  const auto end = [&] {
    job.set_state(status.ok() ? v1::JOB_STATE_DONE : v1::JOB_STATE_CANCELLED);
    *job.mutable_end_time() = ToTimestamp(env_.clock());
    if (status.ok() || absl::IsCancelled(status)) return;
    job.set_state(v1::JOB_STATE_FAILED);
    *job.mutable_error() = ToError(status);
  };
  if (!absl::IsAborted(status)) {
    end();
    const absl::Status saved = Persist([&] { return env_.store.UpdateJob(job); });
    if (!saved.ok()) {
      status = saved;
      end();
    }
  }
  const std::lock_guard lock(mutex_);
  if (absl::IsAborted(status)) {
    suspended_ = true;
  } else {
    Log(Severity::kInfo, "job ended",
        {{"job", id_},
         {"state", v1::JobState_Name(job.state())},
         {"trials", job.trials_done()},
         {"error", job.error().message()}});
    job_ = std::move(job);
    ++version_;
  }
  over_ = true;
  changed_.notify_all();
}

}  // namespace hone
