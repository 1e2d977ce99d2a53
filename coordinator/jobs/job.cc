#include "coordinator/jobs/job.h"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/interruption.h"
#include "common/base/status.h"
#include "common/rpc/logging.h"
#include "common/rpc/messages.h"
#include "common/workload/user_kernel.h"
#include "coordinator/jobs/model_timing.h"
#include "coordinator/jobs/totals.h"
#include "coordinator/library/math_hint.h"
#include "coordinator/request/inputs.h"
#include "coordinator/request/task_graph.h"
#include "coordinator/tuning/measure_schedule.h"
#include "coordinator/tuning/tune_tasks.h"

namespace hone {
namespace {

constexpr std::chrono::milliseconds kStoreRetryPeriod(250);
// A command with a private coordinator waits this long for its database, and then fails.
constexpr absl::Duration kPrivateStorePatience = absl::Seconds(20);
constexpr int kSearchNiceness = 7;
// Linux may leave even a low-priority thread on its core until the next clock tick, 4 ms away, and
// a look-up waits for a core several times. So a cluster's searches offer their cores this often.
constexpr std::chrono::microseconds kYieldPeriod(400);

}  // namespace

LiveJob::LiveJob(const JobServices& services, Claims& claims, StoredJob stored, bool cancelled)
    : services_(services),
      claims_(claims),
      id_(stored.job.id()),
      inputs_(InputsForRunners(std::exchange(*stored.request.mutable_inputs(), {}))),
      request_(std::move(stored.request)),
      job_(std::move(stored.job)),
      cancelled_(cancelled) {
  const v1::WorkloadSpec& spec = request_.workload();
  const std::string language =
      spec.has_user_kernel() ? LanguageName(static_cast<Language>(spec.user_kernel().language()))
                             : "";
  std::map<std::string, TargetWork*> by_target;
  for (int part = 0; part < job_.progress_size(); ++part) {
    v1::Progress& progress = *job_.mutable_progress(part);
    // A task's failure was stored but the job's was not, so the cause has to be found again.
    if (progress.end_reason() == kFailedReason) progress.clear_end_reason();
    TargetWork*& work = by_target[progress.target()];
    if (work == nullptr) work = &targets_.emplace_back(services.dispatcher, request_);
    work->queue.SetWorkload(language, inputs_);
    work->parts.push_back(part);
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

void LiveJob::Stop(std::atomic<bool>& flag) {
  {
    const std::lock_guard lock(mutex_);
    flag = true;
    changed_.notify_all();
  }
  for (TargetWork& work : targets_) work.queue.Wake();
}

v1::Job LiveJob::Snapshot() const {
  std::unique_lock lock(mutex_);
  v1::Job job = job_;
  lock.unlock();
  AddTotals(job);
  return job;
}

absl::StatusOr<std::optional<v1::Job>> LiveJob::Await(int64_t& seen, absl::Duration timeout) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, absl::ToChronoMilliseconds(timeout),
                    [&] { return version_ != seen || suspended_; });
  if (suspended_ && !HasEnded(job_)) return absl::UnavailableError("the coordinator is stopping");
  if (std::exchange(seen, version_) == version_) return std::nullopt;
  lock.unlock();
  return Snapshot();
}

absl::Status LiveJob::stop_status() const {
  if (cancelled_) return absl::CancelledError("cancelled");
  return suspended_ ? absl::AbortedError("suspended") : absl::OkStatus();
}

absl::Status LiveJob::Persist(absl::FunctionRef<absl::Status()> step) {
  const absl::Time deadline = absl::Now() + kPrivateStorePatience;
  for (bool first = true;; first = false) {
    absl::Status status = step();
    if (!absl::IsUnavailable(status)) return status;
    if (services_.machines.is_private() &&
        (gave_up_on_store_ || cancelled_ || absl::Now() > deadline)) {
      gave_up_on_store_ = true;
      return absl::InternalError(status.message());  // An outer Persist must not try again.
    }
    if (first) {
      Log(Severity::kWarning, "waiting for the database",
          {{"job", id_}, {"reason", status.message()}});
    }
    if (!WaitToRetry()) return absl::AbortedError("suspended");
  }
}

bool LiveJob::WaitToRetry() {
  std::unique_lock lock(mutex_);
  return !changed_.wait_for(lock, kStoreRetryPeriod, [this] { return suspended_.load(); });
}

v1::Progress LiveJob::progress(int part) const {
  const std::lock_guard lock(mutex_);
  return job_.progress(part);
}

void LiveJob::Publish(int part, const v1::Progress& progress) {
  const std::lock_guard lock(mutex_);
  v1::Progress& shown = *job_.mutable_progress(part);
  job_.set_trials_done(job_.trials_done() + progress.trials_done() - shown.trials_done());
  shown = progress;
  ++version_;
  changed_.notify_all();
}

absl::Status LiveJob::Save(int part, const v1::Progress& progress) {
  HONE_RETURN_IF_ERROR(
      Persist([&] { return services_.store.UpdateProgress(id_, part, progress); }));
  Publish(part, progress);
  return absl::OkStatus();
}

absl::Status LiveJob::MarkRunning() {
  v1::Job job = Snapshot();
  if (job.state() == v1::JOB_STATE_RUNNING) return absl::OkStatus();
  job.set_state(v1::JOB_STATE_RUNNING);
  HONE_RETURN_IF_ERROR(Persist([&] { return services_.store.UpdateJob(job); }));
  const std::lock_guard lock(mutex_);
  job_.set_state(v1::JOB_STATE_RUNNING);
  return absl::OkStatus();
}

// The hint is stored with the job's end. A job that a later coordinator resumes works it out again.
absl::Status LiveJob::AddMathHint(const TargetWork& work, const Target& target) {
  if (target.math != Math::kIeee) return absl::OkStatus();
  std::deque<TaskGraph::Task> parts;
  std::vector<HintedTask> tasks;
  for (const int part : work.parts) {
    auto& [task, resolved] = parts.emplace_back(TaskGraph::Task{progress(part).task()});
    const bool of_model = task.has_workload();
    HONE_ASSIGN_OR_RETURN(
        resolved, ResolvedWorkload::Create(of_model ? task.workload() : request_.workload()));
    tasks.push_back({resolved.workload, target, of_model ? task.schedule() : request_.schedule(),
                     of_model ? task.weight() : 1});
  }
  std::string hint = MathHint(services_.planner, tasks);
  if (hint.empty()) return absl::OkStatus();
  if (targets_.size() > 1) hint = absl::StrCat("on ", TargetText(target), ", ", hint);
  const std::lock_guard lock(mutex_);
  if (std::ranges::count(job_.hints(), hint) == 0) job_.add_hints(std::move(hint));
  return absl::OkStatus();
}

// Waits until the cluster says which target is meant and has workers for it. Meanwhile the job's
// progress says what is missing.
absl::StatusOr<Target> LiveJob::AwaitWorkers(TargetWork& work) {
  const Machines& machines = services_.machines;
  std::string text = progress(work.parts[0]).target();
  const auto options = OptionsFor(request_.workload(), text, request_.target_options());
  std::optional<Target> target;
  for (std::string shown;; work.queue.Wait(absl::InfiniteDuration())) {
    HONE_RETURN_IF_ERROR(stop_status());
    if (machines.is_private() && !machines.runner_targets("").empty() &&
        machines.runner_targets(request_.runner()).empty()) {
      return absl::InvalidArgumentError(absl::StrCat("there is no runner '", request_.runner(),
                                                     "' on this machine; is --server missing?"));
    }
    if (!target) {
      HONE_ASSIGN_OR_RETURN(target, machines.Resolve(text, options, request_.runner()));
      if (target) work.queue.SetTarget(*target);
      if (target) text = TargetText(*target);
    }
    const std::string missing = target ? work.queue.MissingWorkers()
                                       : absl::StrCat(work.queue.MissingRunner(), " for ", text);
    if (std::exchange(shown, text + missing) == text + missing) continue;
    for (const int part : work.parts) {
      v1::Progress now = progress(part);
      now.set_target(text);
      if (now.has_task()) now.mutable_task()->set_target(text);
      if (now.end_reason().empty() && now.waiting_for() != missing) {
        now.set_waiting_for(missing);
        HONE_RETURN_IF_ERROR(Save(part, now));
      }
      Publish(part, now);
    }
    if (target && missing.empty()) return *target;
  }
}

absl::Status LiveJob::StartTarget(TargetWork& work) {
  const auto poll = [this] {
    if (!services_.machines.is_private()) std::this_thread::yield();
    return stop_status();
  };
  const InterruptionScope scope(poll, kYieldPeriod);
  HONE_ASSIGN_OR_RETURN(Target target, AwaitWorkers(work));
  HONE_RETURN_IF_ERROR(MarkRunning());
  const JobContext context{.job = *this,
                           .store = services_.store,
                           .planner = services_.planner,
                           .clock = services_.clock,
                           .queue = work.queue,
                           .target = std::move(target)};
  if (request_.kind() != v1::JOB_KIND_MEASURE) {
    HONE_RETURN_IF_ERROR(AddMathHint(work, context.target));
    return TuneTasks(context, claims_, work.parts, services_.machines.is_private());
  }
  if (!request_.workload().has_model()) return MeasureSchedule(context, work.parts[0]);
  return TimeModel(context, services_.dispatcher, services_.machines, work.parts[0]);
}

absl::Status LiveJob::RunTarget(TargetWork& work) {
  const auto is_open = [this](int part) { return progress(part).end_reason().empty(); };
  if (std::ranges::none_of(work.parts, is_open)) return absl::OkStatus();
  absl::Status status = StartTarget(work);
  work.queue.CancelAll();
  if (absl::IsAborted(status)) return status;
  for (const int part : work.parts) {
    if (!is_open(part)) continue;
    v1::Progress last = progress(part);
    last.clear_waiting_for();
    if (!absl::IsCancelled(status)) last.set_end_reason(kFailedReason);
    HONE_RETURN_IF_ERROR(Save(part, last));
  }
  return status;
}

absl::Status LiveJob::RunTargets() {
  std::vector<absl::Status> statuses(targets_.size());
  {
    std::vector<std::jthread> threads(targets_.size());
    for (size_t i = 0; i < targets_.size(); ++i) {
      threads[i] = std::jthread([&, i] { statuses[i] = RunTarget(targets_[i]); });
    }
  }
  absl::Status first;
  for (const absl::Status& status : statuses) {
    if (absl::IsAborted(status)) return status;
    first.Update(status);
  }
  return first;
}

void LiveJob::End(const absl::Status& status) {
  v1::Job job = Snapshot();
  *job.mutable_end_time() = ToTimestamp(services_.clock());
  job.set_state(status.ok() ? v1::JOB_STATE_DONE : v1::JOB_STATE_CANCELLED);
  const auto fail = [&](const absl::Status& why) {
    job.set_state(v1::JOB_STATE_FAILED);
    *job.mutable_error() = ToError(why);
  };
  if (!status.ok() && !absl::IsCancelled(status)) fail(status);
  for (;;) {
    const absl::Status stored =
        Persist([&] { return services_.store.UpdateJob(job, inputs_ ? &request_ : nullptr); });
    if (stored.ok()) break;
    if (services_.machines.is_private()) {
      fail(stored);
      break;
    }
    // A cluster's job shows no end that is not stored, since the next leader would go on with it.
    if (absl::IsAborted(stored) || !WaitToRetry()) return;
  }
  Log(Severity::kInfo, "job ended",
      {{"job", id_},
       {"state", v1::JobState_Name(job.state())},
       {"trials", job.trials_done()},
       {"error", job.error().message()}});
  const std::lock_guard lock(mutex_);
  job_ = std::move(job);
  ++version_;
}

void LiveJob::Run() {
  // On Linux this lowers one thread and those that it starts. However many searches compute, calls
  // are still answered, and the leader's beat goes on.
  if (!services_.machines.is_private()) std::ignore = nice(kSearchNiceness);
  if (const absl::Status status = RunTargets(); !absl::IsAborted(status)) End(status);
  const std::lock_guard lock(mutex_);
  if (!HasEnded(job_)) suspended_ = true;
  over_ = true;
  changed_.notify_all();
}

}  // namespace hone
