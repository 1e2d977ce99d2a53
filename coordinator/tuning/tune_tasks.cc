#include "coordinator/tuning/tune_tasks.h"

#include <algorithm>
#include <deque>
#include <limits>
#include <map>
#include <set>

#include "common/base/arithmetic.h"
#include "common/base/status.h"
#include "coordinator/request/task_graph.h"
#include "coordinator/tuning/task_search.h"

namespace hone {
namespace {

// Larger batches spend less on turns and round trips; smaller ones let the search learn sooner.
constexpr int kBatchSize = 12;
constexpr int kFirstRound = 4;  // On one machine the first round is small, to have a best soon.
// A user's kernel has no estimate and is slow to compile, so its search gains from smaller batches.
constexpr int kLeastUserBatch = 4;
constexpr int kLargestRound = 20 * kBatchSize;

// The last comparisons are given up if none ends for this long, plus the time of this many calls.
// A job with a budget of time must end even while jobs of higher priority hold the runners.
constexpr absl::Duration kComparisonPatience = absl::Seconds(30);
constexpr double kComparisonCalls = 100;

// Tasks get trials in this order, and within a tier the lowest number goes first.
enum class Tier : uint8_t { kNotYetTimed, kLikelyGain, kWithoutBest };
using Urgency = std::pair<Tier, double>;

// Each task is timed once, the largest first. Then trials go where the model stands to gain most.
Urgency UrgencyOf(const TaskSearch& task) {
  const v1::Progress& progress = task.progress();
  if (task.LacksTime() && task.in_flight() == 0) {
    return {Tier::kNotYetTimed, -progress.task().weight() * progress.operations()};
  }
  if (!progress.has_best()) return {Tier::kWithoutBest, progress.trials_done() + task.in_flight()};
  return {Tier::kLikelyGain, -LikelyGain(task.Standing())};
}

// Shares one target's workers and budget among its tasks. A step looks only at the few tasks that
// have work under way, so its cost does not grow with the size of the model.
class TaskScheduler {
 public:
  TaskScheduler(const JobContext& context, Claims& claims, std::span<const int> parts,
                bool one_machine)
      : context_(context),
        request_(context.job.request()),
        one_machine_(one_machine),
        trials_left_(request_.trials() > 0 ? request_.trials() : std::numeric_limits<int>::max()),
        batch_size_(std::min(LargestBatch(), ((trials_left_ - 1) / Runners()) + 1)) {
    for (const int part : parts) {
      const Task& task = tasks_.emplace_back(Task{TaskSearch(context, claims, part, batch_size_)});
      elapsed_ = std::max(elapsed_, absl::Seconds(task.search.progress().elapsed_seconds()));
    }
  }

  absl::Status Run() {
    absl::Status status = Search();
    if (status.ok()) status = Finish();
    for (const Task& task : tasks_) {
      task.search.Publish();
      status.Update(task.search.failure());
    }
    return status;
  }

 private:
  using Waiting = std::multimap<Urgency, int>;
  struct Task {
    TaskSearch search;
    int trials_counted = 0;                  // This much of the budget is charged to it.
    std::optional<Waiting::iterator> place;  // It is set while the task is in `waiting_`.
  };

  int Runners() const { return std::max(context_.queue.capacity().runners, 1); }

  int LargestBatch() const {
    if (!request_.workload().has_user_kernel()) return kBatchSize;
    return std::clamp(context_.queue.capacity().builds / Runners(), kLeastUserBatch, kBatchSize);
  }

  absl::Duration TimeLeft() const {
    if (request_.time_seconds() == 0 || !start_) return absl::InfiniteDuration();
    return *start_ + absl::Seconds(request_.time_seconds()) - context_.clock();
  }

  bool AwaitsResults() const {
    return std::ranges::any_of(busy_, [&](int i) { return tasks_[i].search.awaits_results(); });
  }

  // Brings the budget, `waiting_` and `busy_` up to date after anything has happened to a task, and
  // ends the task if it has a reason of its own.
  absl::Status Update(int index) {
    Task& task = tasks_[index];
    TaskSearch& search = task.search;
    if (!search.ended() && !search.awaits_results() && search.ReasonToStop() != nullptr) {
      HONE_RETURN_IF_ERROR(search.End(search.ReasonToStop()));
    }
    const int trials = search.progress().trials_done() + search.in_flight();
    trials_left_ -= trials - std::exchange(task.trials_counted, trials);
    has_good_trial_ |= search.progress().first_seconds() > 0;
    if (task.place) waiting_.erase(*std::exchange(task.place, std::nullopt));
    if (search.WantsTrials()) task.place = waiting_.emplace(UrgencyOf(search), index);
    if (search.trials() != nullptr && search.trials()->pipeline().busy()) {
      busy_.insert(index);
    } else {
      busy_.erase(index);
    }
    return absl::OkStatus();
  }

  absl::Status Search() {
    SimilarSchedules similar;
    for (int i = 0; i < tasks_.size(); ++i) {
      TaskSearch& search = tasks_[i].search;
      HONE_RETURN_IF_ERROR(context_.job.stop_status());
      if (!search.ended())
        HONE_RETURN_IF_ERROR(AboutTask(search.progress().task(), search.Open(similar)));
      search.Publish();
      HONE_RETURN_IF_ERROR(Update(i));
    }
    for (;;) {
      HONE_RETURN_IF_ERROR(context_.job.stop_status());
      HONE_RETURN_IF_ERROR(Refill());
      // However short the time, a job waits for one good trial among those that it has begun.
      const absl::Duration left = TimeLeft();
      const bool time_is_up = left <= absl::ZeroDuration();
      if (time_is_up && has_good_trial_) return absl::OkStatus();
      if (!AwaitsResults() && (time_is_up || trials_left_ <= 0 || waiting_.empty())) {
        return absl::OkStatus();
      }
      HONE_RETURN_IF_ERROR(Step(time_is_up ? absl::InfiniteDuration() : left).status());
    }
  }

  // Keeps a batch going for each runner. In a cluster one more is built meanwhile; on one machine
  // that would only take turns with the timing, and be proposed from older results.
  int FreeBatches() const {
    int64_t batches = Runners() + (one_machine_ ? 0 : 1);
    for (const int i : busy_) batches -= CeilDiv(tasks_[i].search.in_flight(), batch_size_);
    return static_cast<int>(batches);
  }

  absl::Status Refill() {
    const int first_round =
        std::max((one_machine_ ? kFirstRound : batch_size_) / static_cast<int>(tasks_.size()), 1);
    std::vector<int> passed_over;
    int batches = std::min(FreeBatches(), kLargestRound / batch_size_);
    while (batches > 0 && trials_left_ > 0 && !waiting_.empty() &&
           TimeLeft() > absl::ZeroDuration()) {
      const int index = waiting_.begin()->second;
      Task& task = tasks_[index];
      const absl::StatusOr<int> started = task.search.Propose(
          std::min(trials_left_, task.trials_counted == 0 ? first_round : batch_size_));
      HONE_RETURN_IF_ERROR(AboutTask(task.search.progress().task(), started.status()));
      if (*started > 0) {
        --batches;
        HONE_RETURN_IF_ERROR(Update(index));
      } else {
        waiting_.erase(*std::exchange(task.place, std::nullopt));  // Another may use its turn.
        passed_over.push_back(index);
      }
    }
    for (const int index : passed_over) HONE_RETURN_IF_ERROR(Update(index));
    return absl::OkStatus();
  }

  // Waits for events, passes them on, and returns whether any task had a result.
  absl::StatusOr<bool> Step(absl::Duration timeout) {
    for (const int i : busy_) tasks_[i].search.trials()->Submit();
    std::vector<LeaseEvent> events = context_.queue.Wait(timeout);
    const absl::Time now = context_.clock();
    if (start_) elapsed_ = now - *start_;
    const bool due = now - published_ >= Dispatcher::kTick;
    if (due) published_ = now;
    bool any_result = false;
    for (const int i : std::vector(busy_.begin(), busy_.end())) {
      TaskSearch& search = tasks_[i].search;
      StampElapsed(search);  // The time is stored with the results.
      HONE_ASSIGN_OR_RETURN(const bool has_result, search.Absorb(events));
      any_result |= has_result;
      if (!start_ && searching_ && search.trials() && search.trials()->pipeline().started()) {
        start_ = now - elapsed_;
      }
      if (has_result || due) search.Publish();
      HONE_RETURN_IF_ERROR(Update(i));
    }
    const std::string missing = context_.queue.MissingWorkers();
    if (std::exchange(missing_, missing) == missing) return any_result;
    for (Task& task : tasks_) {
      if (task.search.ended()) continue;
      task.search.progress().set_waiting_for(missing);
      task.search.Publish();
    }
    return any_result;
  }

  void StampElapsed(TaskSearch& search) const {
    if (!search.ended()) search.progress().set_elapsed_seconds(absl::ToDoubleSeconds(elapsed_));
  }

  absl::Status Finish() {
    const char* reason =
        TimeLeft() <= absl::ZeroDuration() ? "the time is up" : kTrialsAreDoneReason;
    searching_ = false;
    if (start_) elapsed_ = context_.clock() - *std::exchange(start_, std::nullopt);
    context_.queue.CancelAll();
    for (const int i : std::exchange(busy_, {})) tasks_[i].search.trials()->Abandon();
    HONE_RETURN_IF_ERROR(CompareWithFirstTrials());
    for (Task& task : tasks_) {
      StampElapsed(task.search);
      HONE_RETURN_IF_ERROR(task.search.ended() ? task.search.Save() : task.search.End(reason));
    }
    return absl::OkStatus();
  }

  // Times that were taken minutes apart say little on a shared machine. So the gain that a job
  // reports comes from one last alternation of each task's first kernel with its best.
  absl::Status CompareWithFirstTrials() {
    absl::Time last_result = context_.clock();
    absl::Duration patience = kComparisonPatience;
    for (int next = 0;;) {
      HONE_RETURN_IF_ERROR(context_.job.stop_status());
      for (; next < tasks_.size() && std::ssize(busy_) <= Runners(); ++next) {
        const TaskSearch& search = tasks_[next].search;
        if (search.trials() == nullptr) continue;
        // After earlier jobs, this one's first trial is an arbitrary schedule.
        if (search.progress().earlier_trials() == 0) {
          HONE_RETURN_IF_ERROR(search.trials()->CompareWithFirst());
        }
        HONE_RETURN_IF_ERROR(search.trials()->CompareWithGenerated());
        HONE_RETURN_IF_ERROR(Update(next));
        const absl::Duration call = absl::Seconds(search.progress().first_seconds());
        patience = std::max(patience, kComparisonPatience + (kComparisonCalls * call));
      }
      const absl::Duration left = last_result + patience - context_.clock();
      if ((next == tasks_.size() && !AwaitsResults()) || left <= absl::ZeroDuration() ||
          !context_.queue.MissingWorkers().empty()) {
        return absl::OkStatus();
      }
      HONE_ASSIGN_OR_RETURN(const bool any_result, Step(left));
      if (any_result) last_result = context_.clock();
    }
  }

  const JobContext& context_;
  const v1::SubmitJobRequest& request_;
  const bool one_machine_;
  int trials_left_;
  const int batch_size_;

  std::deque<Task> tasks_;
  Waiting waiting_;     // These tasks want trials, and the first is the most urgent.
  std::set<int> busy_;  // These have work in their pipelines.
  bool has_good_trial_ = false;
  bool searching_ = true;

  absl::Duration elapsed_;  // It includes the time under earlier coordinators.
  // The clock runs from a runner's first batch to the end of the search.
  std::optional<absl::Time> start_;
  absl::Time published_ = absl::InfinitePast();
  std::string missing_;
};

}  // namespace

absl::Status TuneTasks(const JobContext& context, Claims& claims, std::span<const int> parts,
                       bool one_machine) {
  return TaskScheduler(context, claims, parts, one_machine).Run();
}

}  // namespace hone
