#include "coordinator/tuning/tuning.h"

#include <algorithm>
#include <deque>
#include <limits>
#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "common/base/arithmetic.h"
#include "common/base/status.h"
#include "coordinator/jobs/staffing.h"
#include "coordinator/request/task_graph.h"
#include "coordinator/tuning/task_tuning.h"

namespace hone {
namespace {

// Larger batches spend less on turns and round trips; smaller ones let the search learn sooner.
constexpr int kBatchSize = 12;
constexpr int kFirstRound = 4;  // Small, so that there soon is a best.
constexpr int kLargestRound = 20 * kBatchSize;
constexpr const char* kTimeIsUp = "the time is up";

// Shares one target's workers and budget among its tasks.
class Tuning {
 public:
  Tuning(const Environment& env, LiveJob& job, WorkQueue& queue)
      : env_(env), job_(job), request_(job.request()), queue_(queue) {}

  absl::Status Run(std::span<const int> parts) {
    const v1::Job job = job_.Snapshot();
    for (const int part : parts) {
      const v1::Progress& progress = job.progress(part);
      HONE_ASSIGN_OR_RETURN(
          ResolvedWorkload resolved,
          ResolvedWorkload::Create(progress.has_task() ? progress.task().workload()
                                                       : request_.workload()));
      tasks_.emplace_back(env_, job_, part, progress, std::move(resolved), queue_);
      elapsed_before_ = std::max(elapsed_before_, absl::Seconds(progress.elapsed_seconds()));
    }
    if (Open().empty()) return absl::OkStatus();
    absl::Status status = Tune();
    queue_.CancelAll();
    if (absl::IsAborted(status)) return status;
    for (TaskTuning* task : Open()) {
      // The job's state tells of a cancel. Should that never be stored, the next leader goes on.
      if (!absl::IsCancelled(status)) task->Fail(status);
      HONE_RETURN_IF_ERROR(Close(*task));
    }
    for (const TaskTuning& task : tasks_) status.Update(task.verdict());
    return status;
  }

 private:
  std::vector<TaskTuning*> Open() {
    std::vector<TaskTuning*> open;
    for (TaskTuning& task : tasks_) {
      if (!task.ended()) open.push_back(&task);
    }
    return open;
  }

  absl::Status Tune() {
    HONE_ASSIGN_OR_RETURN(const Target target,
                          AwaitWorkers(env_, job_, tasks_[0].progress().target(), queue_,
                                       [&](const std::string& text, const std::string& missing) {
                                         return OnStaff(text, missing);
                                       }));
    HONE_RETURN_IF_ERROR(job_.MarkRunning());
    const int runners = std::max(queue_.staff().runners, 1);
    batch_size_ = std::min(kBatchSize, ((TrialBudget() - 1) / runners) + 1);
    for (TaskTuning* task : Open()) {
      HONE_RETURN_IF_ERROR(job_.stop_status());
      HONE_RETURN_IF_ERROR(AboutTask(task->progress().task(), task->Open(target, batch_size_)));
      task->Publish();
    }
    for (;;) {
      HONE_RETURN_IF_ERROR(job_.stop_status());
      HONE_RETURN_IF_ERROR(Refill());
      for (TaskTuning* task : Open()) {
        const char* reason = EndReason(*task);
        if (reason == nullptr) continue;
        task->End(reason);
        HONE_RETURN_IF_ERROR(Close(*task));
      }
      if (Open().empty()) return absl::OkStatus();
      HONE_RETURN_IF_ERROR(Step());
    }
  }

  absl::Status OnStaff(const std::string& target, const std::string& missing) {
    for (TaskTuning& task : tasks_) {
      v1::Progress& progress = task.progress();
      progress.set_target(target);
      if (progress.has_task()) progress.mutable_task()->set_target(target);
      if (missing == progress.waiting_for() || task.ended()) continue;
      progress.set_waiting_for(missing);
      HONE_RETURN_IF_ERROR(task.Save());
    }
    return absl::OkStatus();
  }

  int TrialBudget() const {
    if (request_.kind() == v1::JOB_KIND_MEASURE) return 1;
    return request_.trials() > 0 ? request_.trials() : std::numeric_limits<int>::max();
  }

  int TrialsLeft() const {
    int left = TrialBudget();
    for (const TaskTuning& task : tasks_) left -= task.progress().trials_done() + task.in_flight();
    return left;
  }

  absl::Duration TimeLeft() const {
    if (request_.time_seconds() == 0 || !start_) return absl::InfiniteDuration();
    return *start_ + absl::Seconds(request_.time_seconds()) - env_.clock();
  }

  bool HasGoodTrial() const { return std::ranges::any_of(tasks_, &TaskTuning::has_good_trial); }

  const char* EndReason(const TaskTuning& task) const {
    // However short the time, a job waits for one good trial among those that it has begun.
    const bool time_is_up = TimeLeft() <= absl::ZeroDuration();
    if (time_is_up && HasGoodTrial()) return kTimeIsUp;
    if (!task.idle()) return nullptr;
    if (TrialsLeft() <= 0) return "all trials are done";
    return time_is_up ? kTimeIsUp : task.ReasonToStop();
  }

  // Each task is timed once, the largest first. Then trials go where the model stands to gain most.
  static std::pair<int, double> Claim(const TaskTuning& task, int planned) {
    const v1::Progress& progress = task.progress();
    const int pending = task.in_flight() + planned;
    if (task.LacksTime() && pending == 0) {
      return {2, progress.task().weight() * progress.operations()};
    }
    if (!progress.has_best()) return {0, -(progress.trials_done() + pending)};
    TaskStanding standing = task.Standing();
    standing.trials += planned;
    return {1, LikelyGain(standing)};
  }

  // Keeps a batch going for each runner. In a cluster one more is built meanwhile; on one machine
  // that would only take turns with the timing, and be proposed from older results.
  std::map<TaskTuning*, int> ShareOut(const std::vector<TaskTuning*>& willing) {
    int64_t batches = std::max(queue_.staff().runners, 1) + (env_.host ? 0 : 1);
    for (const TaskTuning& task : tasks_) batches -= CeilDiv(task.in_flight(), batch_size_);
    const int first_round =
        std::max((env_.host ? kFirstRound : batch_size_) / static_cast<int>(tasks_.size()), 1);
    std::map<TaskTuning*, int> planned;
    for (int left = std::min(TrialsLeft(), kLargestRound); left > 0 && batches > 0; --batches) {
      TaskTuning* task = std::ranges::max(willing, {}, [&](TaskTuning* rival) {
        return Claim(*rival, planned.contains(rival) ? planned.at(rival) : 0);
      });
      const bool first = task->progress().trials_done() + task->in_flight() + planned[task] == 0;
      const int count = std::min(left, first ? first_round : batch_size_);
      planned[task] += count;
      left -= count;
    }
    return planned;
  }

  absl::Status Refill() {
    std::vector<TaskTuning*> willing = Open();
    std::erase_if(willing, [](const TaskTuning* task) { return !task->WantsTrials(); });
    for (bool again = true; again && !willing.empty() && TimeLeft() > absl::ZeroDuration();) {
      again = false;
      for (const auto& [task, count] : ShareOut(willing)) {
        const absl::StatusOr<int> started = task->Propose(count);
        HONE_RETURN_IF_ERROR(AboutTask(task->progress().task(), started.status()));
        if (*started > 0) continue;
        std::erase(willing, task);  // Another may use its turn.
        again = true;
      }
    }
    return absl::OkStatus();
  }

  absl::Status Step() {
    const std::vector<TaskTuning*> open = Open();
    for (TaskTuning* task : open) task->Submit();
    const absl::Duration left = TimeLeft();
    std::vector<LeaseEvent> events = queue_.Wait(
        left > absl::ZeroDuration() || HasGoodTrial() ? left : absl::InfiniteDuration());
    const absl::Time now = env_.clock();
    const std::string missing = MissingWorkers(queue_);
    const bool due = now - published_ >= Dispatcher::kTick;
    if (due) published_ = now;
    for (TaskTuning* task : open) {
      UpdateElapsed(*task);  // It is stored with the results.
      HONE_ASSIGN_OR_RETURN(const bool has_news, task->Absorb(events));
      if (!start_ && task->has_run()) start_ = now - elapsed_before_;
      if (task->ended()) {
        HONE_RETURN_IF_ERROR(Close(*task));
      } else if (has_news || due || missing != task->progress().waiting_for()) {
        task->progress().set_waiting_for(missing);
        task->Publish();
      }
    }
    return absl::OkStatus();
  }

  void UpdateElapsed(TaskTuning& task) const {
    if (start_) task.progress().set_elapsed_seconds(absl::ToDoubleSeconds(env_.clock() - *start_));
  }

  absl::Status Close(TaskTuning& task) const {
    task.progress().clear_waiting_for();
    UpdateElapsed(task);
    return task.Save();
  }

  const Environment& env_;
  LiveJob& job_;
  const v1::SubmitJobRequest& request_;
  WorkQueue& queue_;

  std::deque<TaskTuning> tasks_;
  int batch_size_ = 1;
  absl::Duration elapsed_before_;  // Under an earlier coordinator.
  std::optional<absl::Time> start_;
  absl::Time published_ = absl::InfinitePast();
};

}  // namespace

absl::Status TuneTarget(const Environment& env, LiveJob& job, std::span<const int> parts,
                        WorkQueue& queue) {
  return Tuning(env, job, queue).Run(parts);
}

}  // namespace hone
