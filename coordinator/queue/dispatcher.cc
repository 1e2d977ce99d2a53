#include "coordinator/queue/dispatcher.h"

#include <algorithm>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/base/status.h"
#include "common/rpc/logging.h"
#include "common/rpc/messages.h"
#include "coordinator/queue/targets.h"

namespace hone {
namespace {

constexpr int kMaxSlots = 4096;

absl::Status CheckHello(const v1::Hello& hello) {
  if (hello.protocol_version() != v1::PROTOCOL_VERSION_CURRENT) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "this worker speaks protocol %d and the coordinator (hone %s) speaks %d; run the same "
        "release on both",
        hello.protocol_version(), std::string(HoneVersion()), v1::PROTOCOL_VERSION_CURRENT));
  }
  const v1::WorkerInfo& info = hello.info();
  if ((info.kind() != v1::WORKER_KIND_BUILDER && info.kind() != v1::WORKER_KIND_RUNNER) ||
      info.slots() < 1 || info.slots() > kMaxSlots) {
    return absl::InvalidArgumentError(
        absl::StrCat("a worker is a builder or a runner with 1 to ", kMaxSlots, " slots"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<int64_t> Dispatcher::Join(const v1::Hello& hello, WorkerLink& link, absl::Time now) {
  HONE_RETURN_IF_ERROR(CheckHello(hello));
  Worker worker{
      .info = std::make_shared<v1::WorkerInfo>(hello.info()), .link = &link, .join_time = now};
  if (hello.info().kind() == v1::WORKER_KIND_RUNNER) {
    HONE_ASSIGN_OR_RETURN(worker.target, ParseTarget(hello.info().target()));
  }
  const std::lock_guard lock(mutex_);
  if (stopped_) return absl::UnavailableError("the coordinator is stopping");
  Log(Severity::kInfo, worker.target ? "runner joined" : "builder joined",
      {{"worker", hello.info().name()}, {"target", hello.info().target()}});
  v1::CoordinatorMessage welcome;
  welcome.mutable_welcome()->set_heartbeat_seconds(absl::ToDoubleSeconds(2 * kTick));
  link.Send(std::move(welcome));
  Feed(workers_.emplace(++last_id_, std::move(worker)).first->second);
  WorkersChanged();
  return last_id_;
}

void Dispatcher::Receive(int64_t worker_id, v1::WorkerMessage message) {
  const std::lock_guard lock(mutex_);
  const auto found = workers_.find(worker_id);
  if (found == workers_.end()) return;
  Worker& worker = found->second;
  worker.silent_ticks = 0;
  if (message.has_drain()) {
    worker.draining = true;
    WorkersChanged();
  } else if (message.has_report()) {
    Deliver(worker, std::move(*message.mutable_report()));
    Feed(worker);
  }
}

void Dispatcher::Leave(int64_t worker_id) {
  const std::lock_guard lock(mutex_);
  if (workers_.contains(worker_id)) Remove(worker_id, "left");
}

void Dispatcher::Tick() {
  const std::lock_guard lock(mutex_);
  for (auto next = workers_.begin(); next != workers_.end();) {
    auto& [id, worker] = *next++;
    bool expired = ++worker.silent_ticks > kSilentTicks;
    for (auto& [lease_id, held] : worker.leases) expired |= ++held.stalled_ticks > kStalledTicks;
    if (!expired) continue;
    worker.link->Close();
    Remove(id, "fell silent");
  }
  for (WorkQueue* queue : queues_) queue->Notify();
}

void Dispatcher::Stop() {
  const std::lock_guard lock(mutex_);
  stopped_ = true;
  for (auto& [id, worker] : workers_) worker.draining = true;
  while (!workers_.empty()) {
    workers_.begin()->second.link->Close();
    Remove(workers_.begin()->first, "was dismissed");
  }
  WorkersChanged();
}

bool Dispatcher::stopped() const {
  const std::lock_guard lock(mutex_);
  return stopped_;
}

Dispatcher::Counts Dispatcher::counts() const {
  const std::lock_guard lock(mutex_);
  Counts counts{.leases_given = leases_given_, .leases_lost = leases_lost_};
  for (WorkQueue* queue : queues_) {
    counts.waiting_builds += static_cast<int>(queue->lane(/*of_runners=*/false).pending.size());
    counts.waiting_batches += static_cast<int>(queue->lane(/*of_runners=*/true).pending.size());
  }
  return counts;
}

std::vector<v1::Worker> Dispatcher::ListWorkers() const {
  const std::lock_guard lock(mutex_);
  std::vector<v1::Worker> list;
  for (const auto& [id, worker] : workers_) {
    v1::Worker& entry = list.emplace_back();
    *entry.mutable_info() = *worker.info;
    entry.set_health(worker.draining ? "draining" : "ok");
    entry.set_leases(static_cast<int>(worker.leases.size()));
    entry.set_leases_done(worker.leases_done);
    *entry.mutable_join_time() = ToTimestamp(worker.join_time);
  }
  return list;
}

std::vector<Target> Dispatcher::RunnerTargets(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  std::vector<Target> targets;
  for (const auto& [id, worker] : workers_) {
    if (worker.target && (name.empty() || name == worker.info->name()) &&
        std::ranges::count(targets, *worker.target) == 0) {
      targets.push_back(*worker.target);
    }
  }
  return targets;
}

bool Dispatcher::Fits(const Worker& worker, const WorkQueue& queue) {
  if (worker.draining || !queue.target_) return false;
  if (!worker.target) {
    return std::ranges::count(worker.info->devices(), DeviceText(queue.target_->device)) > 0;
  }
  return (queue.runner_.empty() || queue.runner_ == worker.info->name()) &&
         CanTime(*worker.target, *queue.target_);
}

void Dispatcher::Assign(Worker& worker, WorkQueue& queue) {
  WorkQueue::Lane& lane = queue.lane(worker.target.has_value());
  v1::CoordinatorMessage message;
  *message.mutable_lease() = std::move(lane.pending.front());
  lane.pending.pop_front();
  ++lane.held;
  ++leases_given_;
  const int64_t id = message.lease().id();
  worker.leases[id] = {.queue = &queue, .start = std::chrono::steady_clock::now()};
  worker.link->Send(std::move(message));
  queue.events_.push_back({.lease_id = id, .worker = worker.info});
  queue.Notify();
}

void Dispatcher::Deliver(Worker& worker, v1::Report report) {
  const auto found = worker.leases.find(report.lease_id());
  if (found == worker.leases.end()) return;
  const Held held = found->second;
  found->second.stalled_ticks = 0;
  if (report.finished()) {
    worker.leases.erase(found);
    ++worker.leases_done;
  }
  if (held.queue == nullptr) return;
  if (report.finished()) {
    WorkQueue::Lane& lane = held.queue->lane(worker.target.has_value());
    --lane.held;
    lane.used += std::chrono::steady_clock::now() - held.start;
  }
  held.queue->events_.push_back({.lease_id = report.lease_id(),
                                 .worker = worker.info,
                                 .report = std::move(report),
                                 .excused = worker.draining});
  held.queue->Notify();
}

void Dispatcher::Feed(Worker& worker) {
  const bool is_runner = worker.target.has_value();
  const auto claim = [is_runner](WorkQueue* queue) {
    const WorkQueue::Lane& lane = queue->lane(is_runner);
    return std::tuple(-int64_t{queue->priority_}, lane.held, lane.used);
  };
  while (worker.free_slots() > 0) {
    WorkQueue* first = nullptr;
    for (WorkQueue* queue : queues_) {
      if (!queue->lane(is_runner).pending.empty() &&
          (first == nullptr || claim(queue) < claim(first)) && Fits(worker, *queue)) {
        first = queue;
      }
    }
    if (first == nullptr) return;
    Assign(worker, *first);
  }
}

// No other queue has work for a slot that is free, or it would have been given it.
void Dispatcher::Offer(WorkQueue& queue, bool to_runner) {
  Worker* idlest = nullptr;
  for (auto& [id, worker] : workers_) {
    if (worker.target.has_value() == to_runner &&
        worker.free_slots() > (idlest == nullptr ? 0 : idlest->free_slots()) &&
        Fits(worker, queue)) {
      idlest = &worker;
    }
  }
  if (idlest != nullptr) Assign(*idlest, queue);
}

void Dispatcher::Remove(int64_t worker_id, const char* reason) {
  Worker& worker = workers_.at(worker_id);
  const std::string what =
      absl::StrCat(worker.target ? "runner '" : "builder '", worker.info->name(), "' ", reason);
  Log(worker.leases.empty() || worker.draining ? Severity::kInfo : Severity::kWarning,
      "worker gone", {{"reason", what}, {"leases", worker.leases.size()}});
  leases_lost_ += std::ssize(worker.leases);
  while (!worker.leases.empty()) {
    v1::Report lost;
    lost.set_lease_id(worker.leases.begin()->first);
    lost.set_finished(true);
    *lost.mutable_error() = ToError(absl::UnavailableError(what));
    Deliver(worker, std::move(lost));
  }
  workers_.erase(worker_id);
  WorkersChanged();
}

void Dispatcher::WorkersChanged() {
  for (WorkQueue* queue : queues_) {
    queue->staff_.reset();
    queue->Notify();
  }
}

WorkQueue::WorkQueue(Dispatcher& dispatcher, int priority, std::string runner)
    : dispatcher_(dispatcher), priority_(priority), runner_(std::move(runner)) {
  const std::lock_guard lock(dispatcher_.mutex_);
  // A newcomer starts level with the busy queue that has had least, not with a debt owed to it.
  for (const bool of_runners : {false, true}) {
    auto& used = lane(of_runners).used;
    for (WorkQueue* other : dispatcher_.queues_) {
      const Lane& theirs = other->lane(of_runners);
      if (theirs.held == 0 && theirs.pending.empty()) continue;
      used = used.count() == 0 ? theirs.used : std::min(used, theirs.used);
    }
  }
  dispatcher_.queues_.push_back(this);
}

WorkQueue::~WorkQueue() {
  CancelAll();
  const std::lock_guard lock(dispatcher_.mutex_);
  std::erase(dispatcher_.queues_, this);
}

void WorkQueue::SetTarget(const Target& target) {
  const std::lock_guard lock(dispatcher_.mutex_);
  target_ = target;
  target_text_ = TargetText(target);
  staff_.reset();
}

int64_t WorkQueue::Submit(v1::Lease lease) {
  const std::lock_guard lock(dispatcher_.mutex_);
  const int64_t id = ++dispatcher_.last_id_;
  const bool to_runner = lease.has_batch();
  lease.set_id(id);
  lease.set_target(target_text_);
  lane(to_runner).pending.push_back(std::move(lease));
  if (lane(to_runner).pending.size() == 1) dispatcher_.Offer(*this, to_runner);
  return id;
}

bool WorkQueue::Withdraw(int64_t lease_id) {
  const std::lock_guard lock(dispatcher_.mutex_);
  return std::erase_if(lane(/*of_runners=*/true).pending,
                       [lease_id](const v1::Lease& lease) { return lease.id() == lease_id; }) > 0;
}

void WorkQueue::CancelAll() {
  const std::lock_guard lock(dispatcher_.mutex_);
  for (auto& [worker_id, worker] : dispatcher_.workers_) {
    for (auto& [lease_id, held] : worker.leases) {
      if (held.queue != this) continue;
      held.queue = nullptr;
      v1::CoordinatorMessage message;
      message.set_cancel_lease_id(lease_id);
      worker.link->Send(std::move(message));
    }
  }
  lanes_ = {};
  events_.clear();
}

std::vector<LeaseEvent> WorkQueue::Wait(absl::Duration timeout) {
  std::unique_lock lock(dispatcher_.mutex_);
  wake_.wait_for(lock, absl::ToChronoMicroseconds(std::min(timeout, absl::Hours(1))),
                 [this] { return woken_; });
  woken_ = false;
  return std::exchange(events_, {});
}

void WorkQueue::Wake() {
  const std::lock_guard lock(dispatcher_.mutex_);
  Notify();
}

void WorkQueue::Notify() {
  woken_ = true;
  wake_.notify_one();
}

Staff WorkQueue::staff() {
  const std::lock_guard lock(dispatcher_.mutex_);
  if (staff_) return *staff_;
  Staff& staff = staff_.emplace();
  for (const auto& [id, worker] : dispatcher_.workers_) {
    if (!Dispatcher::Fits(worker, *this)) continue;
    ++(worker.target ? staff.runners : staff.builders);
    if (!worker.target) staff.compiler = worker.info->compiler();
  }
  return staff;
}

std::string WorkQueue::MissingBuilder() {
  if (!target_ || staff().builders > 0) return "";
  return absl::StrCat("a builder for ", DeviceText(target_->device));
}

std::string WorkQueue::MissingRunner() {
  if (staff().runners > 0) return "";
  return absl::StrCat(runner_.empty() ? "a runner" : absl::StrCat("runner '", runner_, "'"),
                      target_ ? " for " : "", target_text_);
}

}  // namespace hone
