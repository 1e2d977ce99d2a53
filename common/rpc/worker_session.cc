#include "common/rpc/worker_session.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <random>
#include <thread>

#include "common/base/status.h"
#include "common/rpc/channel.h"
#include "common/rpc/logging.h"
#include "common/rpc/messages.h"
#include "common/rpc/signals.h"
#include "hone/v1/worker.grpc.pb.h"

namespace hone {
namespace {

constexpr absl::Duration kFirstBackOff = absl::Milliseconds(20);
constexpr absl::Duration kLongestBackOff = absl::Seconds(2);
constexpr std::chrono::seconds kGoodbyeTimeout(2);

}  // namespace

namespace session {

// One stream to the coordinator.
class Connection {
 public:
  explicit Connection(const std::shared_ptr<grpc::Channel>& channel)
      : stream_(v1::Workers::NewStub(channel)->Work(&context_)) {}

  // A write that fails shows as the end of reading.
  void Write(const v1::WorkerMessage& message) {
    const std::lock_guard lock(write_mutex_);
    stream_->Write(message);
  }
  void EndWrites() {
    const std::lock_guard lock(write_mutex_);
    stream_->WritesDone();
  }
  bool Read(v1::CoordinatorMessage& message) { return stream_->Read(&message); }
  void Break() { context_.TryCancel(); }
  absl::Status Finish() { return FromGrpc(stream_->Finish()); }

 private:
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::WorkerMessage, v1::CoordinatorMessage>> stream_;
  std::mutex write_mutex_;
};

class HeldLease : public Reporter {
 public:
  HeldLease(v1::Lease lease, Connection& connection)
      : lease_(std::move(lease)), connection_(connection) {}

  void Send(v1::Report report) override {
    if (lease_.has_batch()) return Write(std::move(report));
    last_ = std::move(report);  // Any other lease has one result, which Do sends.
  }
  bool Cancelled() const override { return cancelled_; }
  void Cancel() { cancelled_ = true; }

  void Do(const LeaseHandler& handler) {
    if (!Cancelled()) {
      if (const absl::Status status = handler(lease_, *this); !status.ok()) {
        *last_.mutable_error() = ToError(status);
      }
    }
    last_.set_finished(true);
    Write(std::move(last_));
  }

 private:
  void Write(v1::Report report) {
    v1::WorkerMessage message;
    report.set_lease_id(lease_.id());
    *message.mutable_report() = std::move(report);
    connection_.Write(message);
  }

  const v1::Lease lease_;
  Connection& connection_;
  v1::Report last_;
  std::atomic<bool> cancelled_ = false;
};

}  // namespace session

namespace {

using session::Connection;
using session::HeldLease;

bool IsPermanent(const absl::Status& status) {
  return absl::IsInvalidArgument(status) || absl::IsFailedPrecondition(status) ||
         absl::IsUnauthenticated(status) || absl::IsPermissionDenied(status) ||
         absl::IsUnimplemented(status);
}

}  // namespace

class WorkerSession::Body {
 public:
  Body(std::string server, v1::WorkerInfo info, LeaseHandler handler)
      : server_(std::move(server)), info_(std::move(info)), handler_(std::move(handler)) {
    std::array<char, 256> host{};
    gethostname(host.data(), host.size() - 1);
    info_.set_host(host.data());
    info_.set_hone_version(std::string(HoneVersion()));
    if (info_.name().empty()) info_.set_name(info_.host());
  }

  absl::Status Run() {
    std::vector<std::jthread> slots(info_.slots());
    for (std::jthread& slot : slots) {
      slot = std::jthread([this](const std::stop_token& stop) { DoLeases(stop); });
    }
    std::minstd_rand random(getpid());
    std::uniform_real_distribution jitter(0.5, 1.0);
    for (;;) {
      absl::Status status = Serve();
      std::unique_lock lock(mutex_);
      if (draining_) return absl::OkStatus();
      if (IsPermanent(status)) return status;
      Log(back_off_ == kFirstBackOff ? Severity::kWarning : Severity::kDebug,
          "not connected; trying again", {{"reason", status.message()}});
      if (changed_.wait_for(lock, absl::ToChronoMilliseconds(back_off_ * jitter(random)),
                            [this] { return draining_; })) {
        return absl::OkStatus();
      }
      back_off_ = std::min(back_off_ * 2, kLongestBackOff);
    }
  }

  void Drain() {
    const std::lock_guard lock(mutex_);
    draining_ = true;
    changed_.notify_all();
  }

 private:
  absl::Status Serve() {
    HONE_ASSIGN_OR_RETURN(const auto channel, Connect(server_));
    Connection connection(channel);
    v1::WorkerMessage hello;
    hello.mutable_hello()->set_protocol_version(v1::PROTOCOL_VERSION_CURRENT);
    *hello.mutable_hello()->mutable_info() = info_;
    connection.Write(hello);
    v1::CoordinatorMessage message;
    if (connection.Read(message)) {
      Log(Severity::kInfo, "joined", {{"server", server_}, {"name", info_.name()}});
      back_off_ = kFirstBackOff;
      const std::chrono::duration<double> period(message.welcome().heartbeat_seconds());
      const std::jthread keeper(
          [&](const std::stop_token& stop) { KeepAlive(connection, period, stop); });
      while (connection.Read(message)) Receive(message, connection);
      CancelAllAndWait();
    }
    return connection.Finish();
  }

  void Receive(v1::CoordinatorMessage& message, Connection& connection) {
    const std::lock_guard lock(mutex_);
    if (message.has_lease() && !draining_) {
      const int64_t id = message.lease().id();
      if (held_.try_emplace(id, std::move(*message.mutable_lease()), connection).second) {
        unstarted_.push_back(id);
        leased_.notify_one();
      }
    } else if (const auto held = held_.find(message.cancel_lease_id()); held != held_.end()) {
      held->second.Cancel();
    }
  }

  // Sends heartbeats until the stream ends, and says goodbye when asked to drain.
  void KeepAlive(Connection& connection, std::chrono::duration<double> period,
                 const std::stop_token& stop) {
    v1::WorkerMessage message;
    const auto beat_until = [&](const auto& done) {
      message.mutable_heartbeat();
      for (;; connection.Write(message)) {
        std::unique_lock lock(mutex_);
        if (changed_.wait_for(lock, stop, period, done) || stop.stop_requested()) return;
      }
    };
    beat_until([this] { return draining_; });
    if (stop.stop_requested()) return;
    message.mutable_drain();
    connection.Write(message);
    CancelAll();
    beat_until([this] { return held_.empty(); });
    connection.EndWrites();
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, stop, kGoodbyeTimeout, [] { return false; });
    if (!stop.stop_requested()) connection.Break();
  }

  void CancelAll() {
    const std::lock_guard lock(mutex_);
    for (auto& [id, lease] : held_) lease.Cancel();
  }

  void CancelAllAndWait() {
    CancelAll();
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return held_.empty(); });
  }

  void DoLeases(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (leased_.wait(lock, stop, [this] { return !unstarted_.empty(); })) {
      const auto held = held_.find(unstarted_.front());
      unstarted_.pop_front();
      lock.unlock();
      held->second.Do(handler_);
      lock.lock();
      held_.erase(held);
      changed_.notify_all();
    }
  }

  const std::string server_;
  v1::WorkerInfo info_;
  const LeaseHandler handler_;
  absl::Duration back_off_ = kFirstBackOff;

  std::mutex mutex_;
  std::condition_variable_any changed_;  // `draining_` or `held_`.
  std::condition_variable_any leased_;
  bool draining_ = false;
  std::map<int64_t, HeldLease> held_;
  std::deque<int64_t> unstarted_;
};

WorkerSession::WorkerSession(std::string server, v1::WorkerInfo info, LeaseHandler handler)
    : body_(std::make_unique<Body>(std::move(server), std::move(info), std::move(handler))) {}

WorkerSession::~WorkerSession() = default;

absl::Status WorkerSession::Run() { return body_->Run(); }

void WorkerSession::Drain() { body_->Drain(); }

int RunWorker(std::string server, v1::WorkerInfo info, LeaseHandler handler) {
  return RunSessions(server, {{std::move(info), std::move(handler)}});
}

int RunSessions(const std::string& server, std::vector<WorkerSetup> workers) {
  std::deque<WorkerSession> sessions;
  for (auto& [info, handler] : workers) {
    sessions.emplace_back(server, std::move(info), std::move(handler));
  }
  const auto drain = [&] {
    for (WorkerSession& session : sessions) session.Drain();
  };
  const StopSignals signals(drain);
  std::vector<absl::Status> ends(sessions.size());
  std::vector<std::jthread> threads;
  for (size_t i = 0; i < sessions.size(); ++i) {
    threads.emplace_back([&, i] {
      ends[i] = sessions[i].Run();
      drain();
    });
  }
  threads.clear();
  absl::Status status;
  for (const absl::Status& end : ends) status.Update(end);
  if (status.ok()) return 0;
  Log(Severity::kError, "cannot join", {{"reason", status.message()}});
  return absl::IsInvalidArgument(status) ? 2 : 1;
}

}  // namespace hone
