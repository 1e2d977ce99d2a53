#pragma once

// A real coordinator and its gRPC server, for tests that add fake workers.

#include <grpcpp/create_channel.h>
#include <gtest/gtest.h>

#include <list>
#include <mutex>
#include <set>

#include "common/rpc/channel.h"
#include "common/rpc/logging.h"
#include "coordinator/service/server.h"
#include "hone/v1/tuning.grpc.pb.h"
#include "hone/v1/worker.grpc.pb.h"
#include "tests/coordinator/service/fakes.h"
#include "tests/coordinator/store/scratch.h"
#include "tests/support/status_matchers.h"

namespace hone {

using absl::StatusCode;
using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::SizeIs;
using testing::UnorderedElementsAre;
using Stub = v1::Tuning::Stub;

inline constexpr const char* kZen = "cpu:znver3:threads=2";
inline constexpr const char* kOld = "cpu:x86-64:threads=2";

inline void Eventually(const std::function<bool()>& condition) {
  const absl::Time deadline = absl::Now() + absl::Minutes(1);
  for (; !condition(); absl::SleepFor(absl::Milliseconds(2))) HONE_CHECK(absl::Now() < deadline);
}

// Holds a worker at one kernel until its lease is cancelled.
inline Fault StallAt(int stalling_knob, std::atomic<bool>* stalled = nullptr) {
  return [=](int knob, const Reporter& reporter) {
    if (knob != stalling_knob) return v1::OUTCOME_OK;
    if (stalled != nullptr) *stalled = true;
    Eventually([&] { return reporter.Cancelled(); });
    return v1::OUTCOME_TIMEOUT;
  };
}

inline Fault FailAt(int failing_knob, v1::Outcome outcome) {
  return [=](int knob, const Reporter&) { return knob == failing_knob ? outcome : v1::OUTCOME_OK; };
}

inline v1::WorkloadSpec Doubling(const std::string& output = "Y", int size = 1000) {
  v1::WorkloadSpec spec;
  spec.set_source(
      absl::StrCat("param N = 8\ninput X: f32[N]\noutput ", output, "[i:N] = X[i] * 2\n"));
  (*spec.mutable_params())["N"] = absl::StrCat(size);
  return spec;
}

inline v1::SubmitJobRequest Trials(int trials) {
  v1::SubmitJobRequest request;
  *request.mutable_workload() = Doubling();
  request.set_trials(trials);
  return request;
}

struct Downloaded {
  v1::Origin origin;  // For a model, this is the last task's.
  int checked_kernels = 0;
  std::string data;
};

// A coordinator with its server, and a client of it. Tests tick it by hand.
struct Node {
  Node(CoordinatorOptions options, const std::string& listen, const Access& access)
      : coordinator(Must(Coordinator::Create(std::move(options)))),
        server(Must(Server::Start(listen, access, *coordinator))),
        address(server->address()),
        channel(grpc::CreateChannel(address, grpc::InsecureChannelCredentials())),
        stub(v1::Tuning::NewStub(channel)) {}
  ~Node() { coordinator->Stop(); }

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                             Response*),
                                const std::type_identity_t<Request>& request = {}) {
    grpc::ClientContext context;
    Response response;
    HONE_RETURN_IF_ERROR(FromGrpc((*stub.*method)(&context, request, &response)));
    return response;
  }

  std::string Submit(const v1::SubmitJobRequest& request) {
    return Must(Call(&Stub::SubmitJob, request)).id();
  }

  // The first state that `enough` accepts, or the last.
  v1::Job Watch(const std::string& id,
                const std::function<bool(const v1::Job&)>& enough = HasEnded) {
    grpc::ClientContext context;
    context.set_deadline(absl::ToChronoTime(absl::Now() + absl::Minutes(1)));
    v1::WatchJobRequest request;
    request.set_job_id(id);
    const auto reader = stub->WatchJob(&context, request);
    v1::Job job;
    while (reader->Read(&job) && !enough(job)) {
    }
    EXPECT_TRUE(enough(job)) << job.DebugString();
    context.TryCancel();
    reader->Finish();
    return job;
  }

  v1::Job AwaitTrials(const std::string& id, int trials) {
    return Watch(id, [=](const v1::Job& job) { return job.trials_done() >= trials; });
  }

  v1::Job Run(const v1::SubmitJobRequest& request) { return Watch(Submit(request)); }

  v1::Job Cancel(const std::string& id) {
    v1::CancelJobRequest request;
    request.set_job_id(id);
    return Must(Call(&Stub::CancelJob, request));
  }

  std::vector<v1::Record> Records() {
    std::vector<v1::Record> records;
    v1::ListRecordsRequest request;
    request.set_page_size(7);
    do {
      const v1::ListRecordsResponse page = Must(Call(&Stub::ListRecords, request));
      records.insert(records.end(), page.records().begin(), page.records().end());
      request.set_page_token(page.next_page_token());
    } while (!request.page_token().empty());
    return records;
  }

  std::multiset<int> Knobs() {
    std::multiset<int> knobs;
    for (const v1::Record& record : Records()) knobs.insert(KnobOf(record.schedule()));
    return knobs;
  }

  absl::StatusOr<v1::Record> Best(const std::string& target = "",
                                  const v1::WorkloadSpec& workload = Doubling()) {
    v1::GetBestRequest request;
    *request.mutable_workload() = workload;
    request.set_target(target);
    HONE_ASSIGN_OR_RETURN(const v1::GetBestResponse response, Call(&Stub::GetBest, request));
    return response.records(0);
  }

  absl::StatusOr<v1::ImportRecordsResponse> Import(const std::vector<v1::Record>& records) const {
    grpc::ClientContext context;
    v1::ImportRecordsResponse response;
    const auto writer = stub->ImportRecords(&context, &response);
    for (const v1::Record& record : records) {
      v1::ImportRecordsRequest request;
      *request.add_records() = record;
      writer->Write(request);
    }
    writer->WritesDone();
    HONE_RETURN_IF_ERROR(FromGrpc(writer->Finish()));
    return response;
  }

  absl::StatusOr<Downloaded> Build(v1::KernelRequest kernel = {}) const {
    if (!kernel.has_workload()) *kernel.mutable_workload() = Doubling();
    v1::BuildLibraryRequest request;
    *request.mutable_kernel() = kernel;
    grpc::ClientContext context;
    const auto reader = stub->BuildLibrary(&context, request);
    Downloaded result;
    for (v1::Download part; reader->Read(&part);) {
      if (part.has_origin()) result.origin = part.origin();
      if (part.origin().checked()) ++result.checked_kernels;
      result.data += part.chunk().data();
    }
    HONE_RETURN_IF_ERROR(FromGrpc(reader->Finish()));
    return result;
  }

  int Workers() { return Must(Call(&Stub::ListWorkers)).workers_size(); }

  std::unique_ptr<Coordinator> coordinator;
  std::unique_ptr<Server> server;
  std::string address;
  std::shared_ptr<grpc::Channel> channel;
  std::unique_ptr<Stub> stub;
};

inline std::multiset<int> UpTo(int last) {
  std::multiset<int> knobs;
  for (int knob = 1; knob <= last; ++knob) knobs.insert(knob);
  return knobs;
}

// A worker that speaks the protocol by hand, and sends no heartbeats.
struct RawWorker {
  RawWorker(const Node& node, const v1::WorkerInfo& info,
            int version = v1::PROTOCOL_VERSION_CURRENT)
      : stream(v1::Workers::NewStub(node.channel)->Work(&context)) {
    v1::WorkerMessage hello;
    hello.mutable_hello()->set_protocol_version(version);
    *hello.mutable_hello()->mutable_info() = info;
    stream->Write(hello);
  }
  ~RawWorker() { context.TryCancel(); }

  v1::Lease NextLease() const {
    v1::CoordinatorMessage message;
    while (!message.has_lease()) HONE_CHECK(stream->Read(&message));
    return message.lease();
  }

  grpc::ClientContext context;
  std::unique_ptr<grpc::ClientReaderWriter<v1::WorkerMessage, v1::CoordinatorMessage>> stream;
};

class ServiceTest : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    static std::once_flag once;
    std::call_once(once, [] {
      setenv("SPDLOG_LEVEL", "off", /*replace=*/0);
      SetUpLogging("test");
    });
  }

  ServiceTest() {
    setenv("HONE_LOCK_DIR", folder_.path().c_str(), 1);  // Before any thread reads it.
    node_ = NewNode({});
  }

  struct NodeOptions {
    std::string database = "hone.db";
    std::string listen = "127.0.0.1:0";
    const char* host = nullptr;
    Access access;
    int calibration_ticks = 0;
    Planner planner = FakePlanner();
  };
  std::unique_ptr<Node> NewNode(const NodeOptions& node) {
    CoordinatorOptions options{.database = folder_.path() + "/" + node.database,
                               .planner = node.planner,
                               .clock = [this] { return absl::FromUnixSeconds(seconds_); }};
    options.calibration_period = node.calibration_ticks * Dispatcher::kTick;
    if (node.host != nullptr) options.host = Must(ParseTarget(node.host));
    return std::make_unique<Node>(std::move(options), node.listen, node.access);
  }

  void Join(const v1::WorkerInfo& info, LeaseHandler handler) {
    const int before = node_->Workers();
    workers_.emplace_back(node_->address, info, std::move(handler));
    Eventually([&] { return node_->Workers() > before; });
  }
  void JoinBoth(Fault runner_fault = nullptr, Fault builder_fault = nullptr) {
    Join(BuilderInfo(), FakeBuilder(std::move(builder_fault)));
    Join(RunnerInfo(kZen), FakeRunner(std::move(runner_fault)));
  }
  void DismissWorkers() {
    workers_.clear();
    Eventually([&] { return node_->Workers() == 0; });
  }
  // Moves the records of `trials` trials to a new database, which has no workers.
  void TuneAndMove(int trials) {
    JoinBoth();
    node_->Run(Trials(trials));
    const std::vector<v1::Record> records = node_->Records();
    workers_.clear();
    node_ = NewNode({.database = "other.db"});
    ASSERT_EQ(Must(node_->Import(records)).imported(), trials);
  }

  ScratchFolder folder_;
  std::atomic<int64_t> seconds_ = 1'700'000'000;
  std::unique_ptr<Node> node_;
  std::list<FakeWorker> workers_;
};

}  // namespace hone
