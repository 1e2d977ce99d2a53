// The other ends of a coordinator's connections, for the load benchmark.
//
//   simulation workers SERVER TARGET COUNT   half builders and half runners, until it is killed
//   simulation lookups SERVER TARGET KEY...  prints the seconds that GetBest takes for each key
//
// Each worker has a connection of its own, sends what a real one sends, and waits in place of
// working. One thread does them all, to leave the cores to what is being measured.

#include <cstdio>
#include <deque>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/status.h"
#include "common/rpc/channel.h"
#include "hone/v1/tuning.grpc.pb.h"
#include "hone/v1/worker.grpc.pb.h"

namespace hone {
namespace {

// About as for a small matrix product.
constexpr absl::Duration kBuildTime = absl::Milliseconds(50);
constexpr absl::Duration kTrialTime = absl::Milliseconds(25);
constexpr size_t kObjectBytes = 6 << 10;
constexpr size_t kSharedObjectBytes = 8 << 10;
constexpr int kSamples = 6;

std::vector<v1::Report> Build(const v1::Lease& lease) {
  v1::Report report;
  v1::Kernel& kernel = *report.mutable_kernel();
  kernel.set_symbol(absl::StrCat(std::hash<std::string>()(lease.compile().schedule())));
  kernel.mutable_object()->resize(kObjectBytes);
  kernel.mutable_shared_object()->resize(kSharedObjectBytes);
  return {std::move(report)};
}

// From 1 to 2 ms, and the same on every runner.
double SecondsOf(const v1::Candidate& candidate) {
  constexpr size_t kSteps = 1'000'000;
  const size_t step = std::hash<std::string>()(candidate.kernel().symbol()) % kSteps;
  return 1e-3 * (1 + (static_cast<double>(step) / kSteps));
}

std::vector<v1::Report> Measure(const v1::BatchWork& batch) {
  std::vector<v1::Report> reports;
  const v1::Candidate* best = batch.has_incumbent() ? &batch.incumbent() : nullptr;
  for (const v1::Candidate& candidate : batch.candidates()) {
    v1::Measurement& measurement = *reports.emplace_back().mutable_measurement();
    measurement.set_candidate_id(candidate.id());
    measurement.set_outcome(v1::OUTCOME_OK);
    measurement.set_seconds(SecondsOf(candidate));
    measurement.mutable_samples()->Resize(kSamples, SecondsOf(candidate));
    if (best != nullptr) {
      measurement.set_reference_id(best->id());
      measurement.set_ratio(SecondsOf(candidate) / SecondsOf(*best));
    }
    measurement.set_confirmed(measurement.ratio() < 1);
    if (measurement.confirmed()) best = &candidate;
  }
  reports.emplace_back();  // A batch's end comes by itself.
  return reports;
}

using Action = std::function<void()>;

// Runs the actions that are the queue's tags, and those of alarms.
struct Loop {
  void After(absl::Duration delay, Action action) {
    alarms.emplace(absl::Now() + delay, std::move(action));
  }

  absl::Status Run() {
    for (;;) {
      while (!alarms.empty() && alarms.begin()->first <= absl::Now()) {
        alarms.extract(alarms.begin()).mapped()();
      }
      const absl::Time next = alarms.empty() ? absl::InfiniteFuture() : alarms.begin()->first;
      void* tag = nullptr;
      bool ok = false;
      if (queue.AsyncNext(&tag, &ok, absl::ToChronoTime(next)) !=
          grpc::CompletionQueue::GOT_EVENT) {
        continue;
      }
      if (!ok) return absl::UnavailableError("a worker has lost its connection");
      (*static_cast<Action*>(tag))();
    }
  }

  grpc::CompletionQueue queue;
  std::multimap<absl::Time, Action> alarms;
};

class SimulatedWorker {
 public:
  SimulatedWorker(Loop& loop, const std::shared_ptr<grpc::Channel>& channel, v1::WorkerInfo info)
      : loop_(loop),
        stream_(v1::Workers::NewStub(channel)->AsyncWork(&context_, &loop.queue, &started_)) {
    v1::Hello& hello = *outbox_.emplace_back().mutable_hello();
    hello.set_protocol_version(v1::PROTOCOL_VERSION_CURRENT);
    *hello.mutable_info() = std::move(info);
  }

 private:
  void Send(v1::WorkerMessage message) {
    outbox_.push_back(std::move(message));
    if (outbox_.size() == 1) stream_->Write(outbox_.front(), &written_);
  }

  void Beat(absl::Duration period) {
    v1::WorkerMessage message;
    message.mutable_heartbeat();
    Send(std::move(message));
    loop_.After(period, [this, period] { Beat(period); });
  }

  void Work(const v1::Lease& lease) {
    std::vector<v1::Report> reports = lease.has_batch() ? Measure(lease.batch()) : Build(lease);
    reports.back().set_finished(true);
    loop_.After(lease.has_batch() ? lease.batch().candidates_size() * kTrialTime : kBuildTime,
                [this, id = lease.id(), reports = std::move(reports)]() mutable {
                  for (v1::Report& report : reports) {
                    v1::WorkerMessage message;
                    report.set_lease_id(id);
                    *message.mutable_report() = std::move(report);
                    Send(std::move(message));
                  }
                });
  }

  Action started_ = [this] {
    stream_->Write(outbox_.front(), &written_);
    stream_->Read(&incoming_, &read_);
  };
  Action written_ = [this] {
    outbox_.pop_front();
    if (!outbox_.empty()) stream_->Write(outbox_.front(), &written_);
  };
  Action read_ = [this] {
    if (incoming_.has_welcome()) Beat(absl::Seconds(incoming_.welcome().heartbeat_seconds()));
    if (incoming_.has_lease()) Work(incoming_.lease());
    stream_->Read(&incoming_, &read_);
  };

  Loop& loop_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientAsyncReaderWriter<v1::WorkerMessage, v1::CoordinatorMessage>> stream_;
  v1::CoordinatorMessage incoming_;
  std::deque<v1::WorkerMessage> outbox_;  // The first is being written.
};

absl::Status RunWorkers(const std::string& server, const std::string& target, int count) {
  // Streams that are still open cannot be destroyed, and the process ends when this returns.
  Loop& loop = *new Loop;
  auto& workers = *new std::deque<SimulatedWorker>;
  for (int i = 0; i < count; ++i) {
    v1::WorkerInfo info;
    info.set_name(absl::StrCat("simulated-", i));
    info.set_slots(1);
    if (i % 2 == 0) {
      info.set_kind(v1::WORKER_KIND_BUILDER);
      info.add_devices("cpu");
      info.set_compiler("simulated");
    } else {
      info.set_kind(v1::WORKER_KIND_RUNNER);
      info.set_target(target);
    }
    HONE_ASSIGN_OR_RETURN(const auto channel, Connect(server, absl::Minutes(1)));
    workers.emplace_back(loop, channel, std::move(info));
  }
  return loop.Run();
}

absl::Status TimeLookups(const std::string& server, const std::string& target,
                         std::span<const std::string> keys) {
  HONE_ASSIGN_OR_RETURN(const auto channel, Connect(server, absl::Minutes(1)));
  const auto stub = v1::Tuning::NewStub(channel);
  v1::GetBestRequest request;
  request.set_target(target);
  for (const std::string& key : keys) {
    request.set_workload_key(key);
    grpc::ClientContext context;
    v1::GetBestResponse response;
    const absl::Time start = absl::Now();
    HONE_RETURN_IF_ERROR(FromGrpc(stub->GetBest(&context, request, &response)));
    std::printf("%.6f\n", absl::ToDoubleSeconds(absl::Now() - start));
  }
  return absl::OkStatus();
}

absl::Status Simulate(std::span<const std::string> words) {
  if (words.size() >= 4 && words[0] == "lookups") {
    return TimeLookups(words[1], words[2], words.subspan(3));
  }
  int count = 0;
  if (words.size() != 4 || words[0] != "workers" || !absl::SimpleAtoi(words[3], &count)) {
    return absl::InvalidArgumentError("this program is for ./dev bench load to run");
  }
  return RunWorkers(words[1], words[2], count);
}

}  // namespace
}  // namespace hone

int main(int argc, char** argv) {
  const absl::Status status = hone::Simulate(std::vector<std::string>(argv + 1, argv + argc));
  if (!status.ok()) std::fprintf(stderr, "simulation: %s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
}
