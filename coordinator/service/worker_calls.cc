#include "coordinator/service/worker_calls.h"

#include <deque>
#include <mutex>
#include <optional>

#include "common/base/status.h"
#include "common/rpc/channel.h"

namespace hone {
namespace {

// A tag of the completion queue: what to do when an operation has ended, and whether it did well.
using Continuation = std::function<void(bool ok)>;

}  // namespace

// One stream, which owns itself. It always has a read under way until it ends. Send and Close are
// for any thread, and the rest runs on the queue's.
class WorkerCalls::Call : public WorkerLink {
 public:
  static void Await(WorkerCalls& calls) {
    auto* call = new Call(calls);
    calls.service_.RequestWork(&call->context_, &call->stream_, calls.queue_.get(),
                               calls.queue_.get(), &call->accepted_);
  }

  void Send(v1::CoordinatorMessage message) override {
    const std::lock_guard lock(mutex_);
    outbox_.push_back(std::move(message));
    if (outbox_.size() == 1) stream_.Write(outbox_.front(), &written_);
  }

  void Close() override { context_.TryCancel(); }

 private:
  explicit Call(WorkerCalls& calls) : calls_(calls) {}

  void OnAccepted(bool ok) {
    if (!ok) return Destroy();
    Await(calls_);
    absl::StatusOr<std::shared_ptr<Tenure>> tenure = calls_.admit_(context_);
    if (!tenure.ok()) return End(tenure.status());
    tenure_ = *std::move(tenure);
    stream_.Read(&incoming_, &read_);
  }

  void OnRead(bool ok) {
    if (!worker_id_) {
      if (const absl::Status joined = Join(ok); !joined.ok()) return End(joined);
    } else if (ok) {
      tenure_->dispatcher.Receive(*worker_id_, std::exchange(incoming_, {}));
    } else {
      tenure_->dispatcher.Leave(*worker_id_);
      return End(absl::OkStatus());
    }
    stream_.Read(&incoming_, &read_);
  }

  absl::Status Join(bool has_message) {
    if (!has_message || !incoming_.has_hello()) {
      return absl::InvalidArgumentError("a worker's first message is Hello");
    }
    HONE_ASSIGN_OR_RETURN(worker_id_,
                          tenure_->dispatcher.Join(incoming_.hello(), *this, tenure_->clock()));
    tenure_->calibrator.Notice(incoming_.hello().info());
    return absl::OkStatus();
  }

  // A write that fails shows as the end of reading.
  void OnWritten() {
    const std::lock_guard lock(mutex_);
    outbox_.pop_front();
    if (ending_) {
      stream_.Finish(*ending_, &finished_);
    } else if (!outbox_.empty()) {
      stream_.Write(outbox_.front(), &written_);
    }
  }

  // The dispatcher sends no more.
  void End(const absl::Status& status) {
    const std::lock_guard lock(mutex_);
    ending_ = ToGrpc(status);
    if (outbox_.empty()) stream_.Finish(*ending_, &finished_);
  }

  void Destroy() { delete this; }

  WorkerCalls& calls_;
  grpc::ServerContext context_;
  grpc::ServerAsyncReaderWriter<v1::CoordinatorMessage, v1::WorkerMessage> stream_{&context_};
  Continuation accepted_ = [this](bool ok) { OnAccepted(ok); };
  Continuation read_ = [this](bool ok) { OnRead(ok); };
  Continuation written_ = [this](bool /*ok*/) { OnWritten(); };
  Continuation finished_ = [this](bool /*ok*/) { Destroy(); };

  std::shared_ptr<Tenure> tenure_;
  std::optional<int64_t> worker_id_;
  v1::WorkerMessage incoming_;

  std::mutex mutex_;
  std::deque<v1::CoordinatorMessage> outbox_;  // The first is being written.
  std::optional<grpc::Status> ending_;
};

WorkerCalls::WorkerCalls(grpc::ServerBuilder& builder, Admit admit)
    : admit_(std::move(admit)), queue_(builder.RegisterService(&service_).AddCompletionQueue()) {}

void WorkerCalls::Start() {
  Call::Await(*this);
  thread_ = std::thread([this] { Serve(); });
}

void WorkerCalls::Stop() {
  queue_->Shutdown();
  thread_.joinable() ? thread_.join() : Serve();
}

void WorkerCalls::Serve() {
  void* tag = nullptr;
  for (bool ok = false; queue_->Next(&tag, &ok);) {
    // A copy, since it may destroy the call that holds it.
    const Continuation next = *static_cast<Continuation*>(tag);
    next(ok);
  }
}

}  // namespace hone
