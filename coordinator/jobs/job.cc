#include "coordinator/jobs/job.h"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "common/base/status.h"
#include "common/rpc/logging.h"
#include "common/rpc/messages.h"
#include "coordinator/jobs/model_timing.h"
#include "coordinator/tuning/tuning.h"

namespace hone {
namespace {

constexpr std::chrono::milliseconds kStoreRetryPeriod(250);
constexpr int kSearchNiceness = 10;

}  // namespace

void UpdateEstimates(v1::Job& job) {
  auto& estimates = *job.mutable_estimates();
  estimates.Clear();
  for (const v1::Progress& progress : job.progress()) {
    if (!progress.has_task()) continue;
    const auto known = std::ranges::find(estimates, progress.target(), &v1::Estimate::target);
    v1::Estimate& sum = known == estimates.end() ? *estimates.Add() : *known;
    sum.set_target(progress.target());
    sum.set_tasks(sum.tasks() + 1);
    const bool within_choice = progress.task().has_schedule();
    if (!(within_choice ? progress.has_job_best() : progress.has_best())) continue;
    const double best = RankedSeconds(within_choice ? progress.job_best() : progress.best());
    // After earlier jobs, this one's first trial is an arbitrary schedule.
    const double first = progress.earlier_trials() == 0 ? progress.first_seconds() : 0;
    sum.set_timed_tasks(sum.timed_tasks() + 1);
    sum.set_seconds(sum.seconds() + (progress.task().weight() * best));
    sum.set_first_seconds(sum.first_seconds() + (progress.task().weight() * std::max(first, best)));
  }
}

LiveJob::LiveJob(const Environment& env, StoredJob stored)
    : env_(env),
      id_(stored.job.id()),
      request_(std::move(stored.request)),
      job_(std::move(stored.job)) {
  std::map<std::string, size_t> targets;
  for (int part = 0; part < job_.progress_size(); ++part) {
    const auto [target, added] = targets.try_emplace(job_.progress(part).target(), parts_.size());
    if (added) {
      parts_.emplace_back();
      queues_.emplace_back(env.dispatcher, request_.priority(), request_.runner());
    }
    parts_[target->second].push_back(part);
  }
  UpdateEstimates(job_);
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
  UpdateEstimates(job_);
  ++version_;
  changed_.notify_all();
}

v1::Job LiveJob::Snapshot() const {
  const std::lock_guard lock(mutex_);
  return job_;
}

absl::Status LiveJob::RunTargets() {
  const bool times_model =
      request_.kind() == v1::JOB_KIND_MEASURE && request_.workload().has_model();
  std::vector<absl::Status> statuses(parts_.size());
  {
    std::vector<std::jthread> threads(parts_.size());
    for (size_t i = 0; i < parts_.size(); ++i) {
      threads[i] = std::jthread([&, i] {
        statuses[i] = times_model ? TimeModel(env_, *this, parts_[i][0], queues_[i])
                                  : TuneTarget(env_, *this, parts_[i], queues_[i]);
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
  // On Linux this lowers one thread and those that it starts. However many searches compute, calls
  // are still answered, and the leader's beat goes on.
  if (!env_.host) std::ignore = nice(kSearchNiceness);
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
