#pragma once

#include <array>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/target/target.h"
#include "coordinator/dispatch/matching.h"
#include "hone/v1/tuning.pb.h"
#include "hone/v1/worker.pb.h"

namespace hone {

// The connection to one worker. Neither call may block, or call the dispatcher.
class WorkerLink {
 public:
  virtual ~WorkerLink() = default;
  virtual void Send(v1::CoordinatorMessage message) = 0;
  virtual void Close() = 0;
};

// Work that cost this many workers their lease is given up.
inline constexpr int kMaxAttempts = 3;

// What became of a lease: it was given out, it has a result, or it is over.
struct LeaseEvent {
  int64_t lease_id = 0;
  std::shared_ptr<const v1::WorkerInfo> worker;
  v1::Report report;     // A lost lease gets a `finished` report with an error.
  bool excused = false;  // The worker was draining, so what is undone is not the work's fault.
};

class WorkQueue;

// Gives each free slot of a worker the work that fits it and has the best claim: the highest
// priority, then the queue that holds fewest such workers, then the one that has had least of their
// time. It keeps nothing that matters after a restart. Calls may overlap.
class Dispatcher {
 public:
  static constexpr absl::Duration kTick = absl::Seconds(1);
  static constexpr int kSilentTicks = 10;     // A worker without heartbeats expires then.
  static constexpr int kStalledTicks = 3600;  // So does one that reports nothing on a lease.

  struct Options {
    bool is_private = false;  // No further worker can join; see MatchWorkers.
    bool calibrates = false;  // A runner gets no trial before SetHealth has spoken of it.
  };
  struct Counts {
    int waiting_builds = 0;  // Leases that no worker has yet.
    int waiting_batches = 0;
    int64_t leases_given = 0;
    int64_t leases_lost = 0;  // These were lost with their worker.
  };

  Dispatcher() = default;
  explicit Dispatcher(Options options) : options_(options) {}
  const Options& options() const { return options_; }

  // Returns the worker's id. `link` is used until Leave.
  absl::StatusOr<int64_t> Join(const v1::Hello& hello, WorkerLink& link, absl::Time now);
  // Ignores a worker that has left or expired, and a lease that it does not hold.
  void Receive(int64_t worker_id, v1::WorkerMessage message);
  void Leave(int64_t worker_id);

  // Call it every kTick. Expiry counts these calls and not the time, so a coordinator that was
  // itself frozen blames no worker.
  void Tick();
  int64_t ticks() const;

  // Closes every link, and refuses workers from now on.
  void Stop();
  bool stopped() const;

  Counts counts() const;
  std::vector<v1::Worker> ListWorkers() const;
  // Returns the distinct targets of the runners with this name, or of all if it is empty.
  std::vector<Target> RunnerTargets(const std::string& name) const;

  // Returns the runners of exactly this target that are not draining, by id.
  std::map<int64_t, std::shared_ptr<const v1::WorkerInfo>> RunnersOf(const Target& target) const;
  // Ignores runners that have left.
  void SetHealth(const std::map<int64_t, Health>& runners);

 private:
  friend class WorkQueue;

  struct Held {
    WorkQueue* queue;  // It is null once the lease is cancelled.
    std::chrono::steady_clock::time_point start;
    int stalled_ticks = 0;
  };
  struct Worker : WorkerProfile {
    WorkerLink* link = nullptr;
    absl::Time join_time;
    bool draining = false;
    int silent_ticks = 0;
    int64_t leases_done = 0;
    std::map<int64_t, Held> leases;
    std::string inputs_digest;  // A runner is known to hold this real data.

    int free_slots() const {
      return draining ? 0 : info->slots() - static_cast<int>(leases.size());
    }
  };

  // All of these need `mutex_`.
  Match MatchOf(const Demand& demand) const;
  const Match& MatchOf(WorkQueue& queue) const;
  void Assign(Worker& worker, WorkQueue& queue, v1::Lease lease);
  void AssignNext(Worker& worker, WorkQueue& queue);
  static void Deliver(Worker& worker, v1::Report report);
  void Feed(Worker& worker);
  void Offer(WorkQueue& queue, bool to_runner);
  void Remove(int64_t worker_id, const char* reason);
  void WorkersChanged();
  std::vector<Target> TargetsOf(const std::string& runner_name) const;
  void CopyRunnerTargets();

  const Options options_;
  mutable std::mutex mutex_;
  bool stopped_ = false;
  int64_t ticks_ = 0;
  int64_t last_id_ = 0;
  int64_t leases_given_ = 0;
  int64_t leases_lost_ = 0;
  std::map<int64_t, Worker> workers_;
  std::vector<WorkQueue*> queues_;

  // Look-ups read this copy, so that they never wait for a job's low-priority thread in `mutex_`.
  mutable std::mutex targets_mutex_;
  std::vector<Target> runner_targets_;
};

// One caller's work for one target. Any thread may call Wake, and one at a time the rest. Nothing
// is tried again by itself: the caller submits again what a lease left undone.
class WorkQueue {
 public:
  // If `runner` is not empty, only runners of that name get the batches.
  WorkQueue(Dispatcher& dispatcher, int priority, std::string runner = "");
  WorkQueue(const WorkQueue&) = delete;
  WorkQueue& operator=(const WorkQueue&) = delete;
  ~WorkQueue();

  // Call it before any work is submitted. `any_model` is as in Demand.
  void SetTarget(const Target& target, bool any_model = false);
  // Call this too for a user's kernel, or with real data. `language` is as in Demand, and every
  // batch gets the `inputs`, which may be null.
  void SetWorkload(std::string language, std::shared_ptr<const v1::Inputs> inputs);
  // Returns the digest of those inputs, or nothing if there are none.
  std::string inputs_digest() const { return inputs_ ? inputs_->digest() : ""; }

  // Returns the lease's id, which it fills in along with the target.
  int64_t Submit(v1::Lease lease);
  // As Submit, for one runner whatever its health, and ahead of all its other work. A runner has
  // one such lease at a time. If it leaves before it is given the lease, no event says so.
  int64_t SubmitTo(int64_t runner_id, v1::Lease lease);
  // Takes back a batch if no runner has it yet.
  bool Withdraw(int64_t lease_id);
  // Takes back everything, and tells the workers that have some.
  void CancelAll();

  // Returns the events since the last call. With none, it waits for one, for `timeout`, for Wake,
  // for a tick, or for workers to change.
  std::vector<LeaseEvent> Wait(absl::Duration timeout);
  void Wake();

  // Where many queues want the same runners, this counts only a share of them. The work that is
  // prepared then grows with the runners plus the queues, and not with their product.
  Capacity capacity();
  // These name the kind of worker that is lacking, and are empty if none is.
  std::string MissingBuilder();
  std::string MissingRunner();
  std::string MissingWorkers();

 private:
  friend class Dispatcher;

  // A queue has one lane for builders and one for runners.
  struct Lane {
    std::deque<v1::Lease> pending;
    int held = 0;
    std::chrono::steady_clock::duration used{};

    bool busy() const { return held > 0 || !pending.empty(); }
  };

  Lane& lane(bool of_runners) { return lanes_[of_runners ? 1 : 0]; }
  int64_t Stamp(v1::Lease& lease);
  void Notify();

  Dispatcher& dispatcher_;
  const int priority_;

  // The dispatcher's mutex guards these.
  Demand demand_;
  std::string target_text_;
  std::shared_ptr<const v1::Inputs> inputs_;
  std::array<Lane, 2> lanes_;
  std::map<int64_t, v1::Lease> reserved_;  // The key is the runner's id.
  std::optional<Match> match_;             // It is kept until workers or the demand change.
  std::vector<LeaseEvent> events_;
  bool woken_ = false;
  std::condition_variable wake_;
};

}  // namespace hone
