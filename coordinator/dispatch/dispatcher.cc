#include "coordinator/dispatch/dispatcher.h"

#include <algorithm>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/base/status.h"
#include "common/rpc/logging.h"
#include "common/rpc/messages.h"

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

int NewestCudaIn(const v1::BatchWork& batch) {
  int version =
      std::max(batch.baseline().kernel().cuda_version(), batch.incumbent().kernel().cuda_version());
  for (const v1::Candidate& candidate : batch.candidates()) {
    version = std::max(version, candidate.kernel().cuda_version());
  }
  return version;
}

}  // namespace

absl::StatusOr<int64_t> Dispatcher::Join(const v1::Hello& hello, WorkerLink& link, absl::Time now) {
  HONE_RETURN_IF_ERROR(CheckHello(hello));
  Worker worker;
  worker.info = std::make_shared<v1::WorkerInfo>(hello.info());
  worker.link = &link;
  worker.join_time = now;
  if (hello.info().kind() == v1::WORKER_KIND_RUNNER) {
    HONE_ASSIGN_OR_RETURN(worker.target, ParseTarget(hello.info().target()));
    if (options_.calibrates) worker.health.state = Health::State::kCalibrating;
  }
  const std::lock_guard lock(mutex_);
  if (stopped_) return absl::UnavailableError("the coordinator is stopping");
  Log(Severity::kInfo, worker.target ? "runner joined" : "builder joined",
      {{"worker", hello.info().name()}, {"target", hello.info().target()}});
  v1::CoordinatorMessage welcome;
  welcome.mutable_welcome()->set_heartbeat_seconds(absl::ToDoubleSeconds(2 * kTick));
  link.Send(std::move(welcome));
  worker.id = ++last_id_;
  workers_.emplace(last_id_, std::move(worker));
  CopyRunnerTargets();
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
  ++ticks_;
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

int64_t Dispatcher::ticks() const {
  const std::lock_guard lock(mutex_);
  return ticks_;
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
    const Health& health = worker.health;
    entry.set_health(worker.draining ? "draining" : health.Word());
    entry.set_health_reason(health.reason);
    entry.set_excluded(health.state == Health::State::kNoisy
                           ? !MatchOf({.target = worker.target}).workers.contains(id)
                           : health.state != Health::State::kOk);
    entry.set_calibration_seconds(health.last.seconds);
    entry.set_calibration_noise(health.last.noise);
    if (health.last.time != absl::Time()) {
      *entry.mutable_calibration_time() = ToTimestamp(health.last.time);
    }
    entry.set_leases(static_cast<int>(worker.leases.size()));
    entry.set_leases_done(worker.leases_done);
    *entry.mutable_join_time() = ToTimestamp(worker.join_time);
  }
  return list;
}

std::vector<Target> Dispatcher::RunnerTargets(const std::string& name) const {
  const std::lock_guard lock(name.empty() ? targets_mutex_ : mutex_);
  return name.empty() ? runner_targets_ : TargetsOf(name);
}

void Dispatcher::CopyRunnerTargets() {
  std::vector<Target> targets = TargetsOf("");
  const std::lock_guard lock(targets_mutex_);
  runner_targets_.swap(targets);
}

std::vector<Target> Dispatcher::TargetsOf(const std::string& runner_name) const {
  std::vector<Target> targets;
  for (const auto& [id, worker] : workers_) {
    if (worker.target && (runner_name.empty() || runner_name == worker.info->name()) &&
        std::ranges::count(targets, *worker.target) == 0) {
      targets.push_back(*worker.target);
    }
  }
  return targets;
}

std::map<int64_t, std::shared_ptr<const v1::WorkerInfo>> Dispatcher::RunnersOf(
    const Target& target) const {
  const std::lock_guard lock(mutex_);
  std::map<int64_t, std::shared_ptr<const v1::WorkerInfo>> runners;
  for (const auto& [id, worker] : workers_) {
    if (!worker.draining && worker.target == target) runners.emplace(id, worker.info);
  }
  return runners;
}

void Dispatcher::SetHealth(const std::map<int64_t, Health>& runners) {
  const std::lock_guard lock(mutex_);
  bool changed = false;
  for (const auto& [id, health] : runners) {
    const auto found = workers_.find(id);
    if (found == workers_.end()) continue;
    Worker& runner = found->second;
    const Health before = std::exchange(runner.health, health);
    changed |= health.state == Health::State::kNoisy && health.last.noise != before.last.noise;
    if (before.state == health.state) continue;
    changed = true;
    Log(health.state == Health::State::kOk ? Severity::kInfo : Severity::kWarning, "runner health",
        {{"worker", runner.info->name()}, {"health", health.Word()}, {"reason", health.reason}});
  }
  if (changed) WorkersChanged();
}

Match Dispatcher::MatchOf(const Demand& demand) const {
  std::vector<const WorkerProfile*> profiles;
  for (const auto& [id, worker] : workers_) {
    if (!worker.draining) profiles.push_back(&worker);
  }
  return MatchWorkers(demand, profiles, options_.is_private);
}

const Match& Dispatcher::MatchOf(WorkQueue& queue) const {
  if (!queue.match_) queue.match_ = MatchOf(queue.demand_);
  return *queue.match_;
}

void Dispatcher::AssignNext(Worker& worker, WorkQueue& queue) {
  std::deque<v1::Lease>& pending = queue.lane(worker.target.has_value()).pending;
  Assign(worker, queue, std::move(pending.front()));
  pending.pop_front();
}

void Dispatcher::Assign(Worker& worker, WorkQueue& queue, v1::Lease lease) {
  v1::CoordinatorMessage message;
  if (lease.has_batch() && queue.inputs_) {
    v1::Inputs& inputs = *lease.mutable_batch()->mutable_inputs();
    inputs.set_digest(queue.inputs_->digest());
    if (std::exchange(worker.inputs_digest, inputs.digest()) != inputs.digest())
      inputs = *queue.inputs_;
  }
  *message.mutable_lease() = std::move(lease);
  ++queue.lane(worker.target.has_value()).held;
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
  // A runner never sees the data of a lease that is cancelled before it starts.
  if (held.queue == nullptr || report.has_error()) worker.inputs_digest.clear();
  if (held.queue == nullptr) return;
  if (const auto& target = held.queue->demand_.target; report.has_kernel() && target) {
    report.mutable_kernel()->set_compiler(
        KernelCompilerOf(*worker.info, held.queue->demand_.language));
    if (NeedsNvrtc(*target)) report.mutable_kernel()->set_cuda_version(worker.info->cuda_version());
  }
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
  for (WorkQueue* queue : queues_) {
    if (worker.free_slots() == 0) return;
    if (auto reserved = queue->reserved_.extract(worker.id)) {
      Assign(worker, *queue, std::move(reserved.mapped()));
    }
  }
  while (worker.free_slots() > 0) {
    WorkQueue* first = nullptr;
    for (WorkQueue* queue : queues_) {
      if (!queue->lane(is_runner).pending.empty() &&
          (first == nullptr || claim(queue) < claim(first)) &&
          MatchOf(*queue).workers.contains(worker.id)) {
        first = queue;
      }
    }
    if (first == nullptr) return;
    AssignNext(worker, *first);
  }
}

// No other queue has work for a slot that is free, or it would have been given it.
void Dispatcher::Offer(WorkQueue& queue, bool to_runner) {
  Worker* idlest = nullptr;
  for (auto& [id, worker] : workers_) {
    if (worker.target.has_value() == to_runner &&
        worker.free_slots() > (idlest == nullptr ? 0 : idlest->free_slots()) &&
        MatchOf(queue).workers.contains(id)) {
      idlest = &worker;
    }
  }
  if (idlest != nullptr) AssignNext(*idlest, queue);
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
  for (WorkQueue* queue : queues_) queue->reserved_.erase(worker_id);
  workers_.erase(worker_id);
  CopyRunnerTargets();
  WorkersChanged();
}

void Dispatcher::WorkersChanged() {
  for (WorkQueue* queue : queues_) {
    queue->match_.reset();
    queue->Notify();
  }
  // Whether a worker fits depends on the others.
  for (auto& [id, worker] : workers_) Feed(worker);
}

WorkQueue::WorkQueue(Dispatcher& dispatcher, int priority, std::string runner)
    : dispatcher_(dispatcher), priority_(priority), demand_{.runner = std::move(runner)} {
  const std::lock_guard lock(dispatcher_.mutex_);
  // A newcomer starts level with the busy queue that has had least, not with a debt owed to it.
  for (const bool of_runners : {false, true}) {
    auto& used = lane(of_runners).used;
    for (WorkQueue* other : dispatcher_.queues_) {
      const Lane& theirs = other->lane(of_runners);
      if (!theirs.busy()) continue;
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

void WorkQueue::SetTarget(const Target& target, bool any_model) {
  const std::lock_guard lock(dispatcher_.mutex_);
  demand_.target = target;
  demand_.any_model = any_model;
  target_text_ = TargetText(target);
  match_.reset();
}

void WorkQueue::SetWorkload(std::string language, std::shared_ptr<const v1::Inputs> inputs) {
  const std::lock_guard lock(dispatcher_.mutex_);
  demand_.language = std::move(language);
  inputs_ = std::move(inputs);
  match_.reset();
}

int64_t WorkQueue::Stamp(v1::Lease& lease) {
  lease.set_id(++dispatcher_.last_id_);
  lease.set_target(target_text_);
  return lease.id();
}

int64_t WorkQueue::Submit(v1::Lease lease) {
  const std::lock_guard lock(dispatcher_.mutex_);
  const int64_t id = Stamp(lease);
  const bool to_runner = lease.has_batch();
  const int cuda_version = std::max(demand_.cuda_version, NewestCudaIn(lease.batch()));
  const bool source_only = lease.has_show() && lease.show().form() != v1::KERNEL_FORM_ASM;
  lane(to_runner).pending.push_back(std::move(lease));
  if (cuda_version != demand_.cuda_version || source_only != demand_.source_only) {
    demand_.cuda_version = cuda_version;
    demand_.source_only = source_only;
    dispatcher_.WorkersChanged();
  } else if (lane(to_runner).pending.size() == 1) {
    dispatcher_.Offer(*this, to_runner);
  }
  return id;
}

int64_t WorkQueue::SubmitTo(int64_t runner_id, v1::Lease lease) {
  const std::lock_guard lock(dispatcher_.mutex_);
  const int64_t id = Stamp(lease);
  if (const auto found = dispatcher_.workers_.find(runner_id);
      found != dispatcher_.workers_.end()) {
    reserved_[runner_id] = std::move(lease);
    dispatcher_.Feed(found->second);
  }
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
  reserved_.clear();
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

Capacity WorkQueue::capacity() {
  const std::lock_guard lock(dispatcher_.mutex_);
  Capacity capacity = dispatcher_.MatchOf(*this).capacity;
  int rivals = 1;
  for (WorkQueue* other : dispatcher_.queues_) {
    if (other != this && other->priority_ >= priority_ && other->target_text_ == target_text_ &&
        other->demand_.runner == demand_.runner &&
        std::ranges::any_of(other->lanes_, &Lane::busy)) {
      ++rivals;
    }
  }
  // It counts twice an even share, since a rival may not use all of its own.
  capacity.runners = std::min(capacity.runners, ((2 * capacity.runners) + rivals - 1) / rivals);
  return capacity;
}

std::string WorkQueue::MissingBuilder() {
  const std::lock_guard lock(dispatcher_.mutex_);
  return dispatcher_.MatchOf(*this).missing_builder;
}

std::string WorkQueue::MissingRunner() {
  const std::lock_guard lock(dispatcher_.mutex_);
  return dispatcher_.MatchOf(*this).missing_runner;
}

std::string WorkQueue::MissingWorkers() {
  const std::string builder = MissingBuilder();
  const std::string runner = MissingRunner();
  return absl::StrCat(builder, builder.empty() || runner.empty() ? "" : " and ", runner);
}

}  // namespace hone
