#include <grpcpp/create_channel.h>
#include <gtest/gtest.h>

#include <list>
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
namespace {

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

constexpr const char* kZen = "cpu:znver3:threads=2";
constexpr const char* kOld = "cpu:x86-64:threads=2";

void Eventually(const std::function<bool()>& condition) {
  const absl::Time deadline = absl::Now() + absl::Minutes(1);
  for (; !condition(); absl::SleepFor(absl::Milliseconds(2))) HONE_CHECK(absl::Now() < deadline);
}

// Holds a worker at one kernel until its lease is cancelled.
Fault StallAt(int stalling_knob, std::atomic<bool>* stalled = nullptr) {
  return [=](int knob, const Reporter& reporter) {
    if (knob != stalling_knob) return v1::OUTCOME_OK;
    if (stalled != nullptr) *stalled = true;
    Eventually([&] { return reporter.Cancelled(); });
    return v1::OUTCOME_TIMEOUT;
  };
}

Fault FailAt(int failing_knob, v1::Outcome outcome) {
  return [=](int knob, const Reporter&) { return knob == failing_knob ? outcome : v1::OUTCOME_OK; };
}

v1::WorkloadSpec Doubling(const std::string& output = "Y", int size = 1000) {
  v1::WorkloadSpec spec;
  spec.set_source(
      absl::StrCat("param N = 8\ninput X: f32[N]\noutput ", output, "[i:N] = X[i] * 2\n"));
  (*spec.mutable_params())["N"] = absl::StrCat(size);
  return spec;
}

v1::SubmitJobRequest Trials(int trials) {
  v1::SubmitJobRequest request;
  *request.mutable_workload() = Doubling();
  request.set_trials(trials);
  return request;
}

struct Downloaded {
  v1::Origin origin;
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
    *kernel.mutable_workload() = Doubling();
    v1::BuildLibraryRequest request;
    *request.mutable_kernel() = kernel;
    grpc::ClientContext context;
    const auto reader = stub->BuildLibrary(&context, request);
    Downloaded result;
    for (v1::Download part; reader->Read(&part);) {
      if (part.has_origin()) result.origin = part.origin();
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

std::multiset<int> UpTo(int last) {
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
    setenv("SPDLOG_LEVEL", "off", /*replace=*/0);
    SetUpLogging("test");
  }

  ServiceTest() { setenv("HONE_LOCK_DIR", folder_.path().c_str(), 1); }

  struct NodeOptions {
    std::string database = "hone.db";
    std::string listen = "127.0.0.1:0";
    const char* host = nullptr;
    Access access;
  };
  std::unique_ptr<Node> NewNode(const NodeOptions& node) {
    CoordinatorOptions options{.database = folder_.path() + "/" + node.database,
                               .planner = FakePlanner(),
                               .clock = [this] { return absl::FromUnixSeconds(seconds_); }};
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
  std::unique_ptr<Node> node_ = NewNode({});
  std::list<FakeWorker> workers_;
};

TEST_F(ServiceTest, AJobDoesExactlyItsTrialsAndASecondRepeatsNone) {
  JoinBoth();
  const v1::Job first = node_->Run(Trials(17));
  EXPECT_EQ(first.state(), v1::JOB_STATE_DONE);
  EXPECT_EQ(first.trials_done(), 17);
  EXPECT_EQ(KnobOf(first.progress(0).best().schedule()), 17);

  const v1::Job second = node_->Run(Trials(13));
  EXPECT_EQ(second.progress(0).earlier_trials(), 17);
  EXPECT_EQ(node_->Knobs(), UpTo(30));
  EXPECT_EQ(KnobOf(Must(node_->Best()).schedule()), kFastest);
  EXPECT_TRUE(Must(node_->Best()).confirmed());
}

TEST_F(ServiceTest, WithNoBudgetAJobRunsUntilGainsStop) {
  JoinBoth();
  const v1::Job job = node_->Run(Trials(0));
  EXPECT_EQ(job.progress(0).end_reason(), "gains have stopped");
  EXPECT_THAT(job.trials_done(), AllOf(testing::Ge(kConvergesAfter), testing::Lt(100)));
}

TEST_F(ServiceTest, TimeCountsFromTheFirstTrialAndEndsAJobInMidBatch) {
  v1::SubmitJobRequest request = Trials(0);
  request.set_time_seconds(30);
  const std::string id = node_->Submit(request);
  seconds_ += 3600;
  JoinBoth(StallAt(18));
  node_->AwaitTrials(id, 12);
  seconds_ += 30;
  node_->coordinator->Tick();
  const v1::Job job = node_->Watch(id);
  EXPECT_EQ(job.state(), v1::JOB_STATE_DONE);
  EXPECT_EQ(job.progress(0).elapsed_seconds(), 30);
  EXPECT_THAT(node_->Knobs(), AllOf(SizeIs(job.trials_done()), Not(Contains(18))));
}

TEST_F(ServiceTest, ACancelledJobKeepsEveryTrialThatWasShownAndHasABest) {
  JoinBoth(StallAt(9));
  const std::string id = node_->Submit(Trials(100));
  const int shown = node_->AwaitTrials(id, 1).trials_done();
  EXPECT_GE(node_->Records().size(), shown);
  const v1::Job job = node_->Cancel(id);
  EXPECT_EQ(job.state(), v1::JOB_STATE_CANCELLED);
  EXPECT_THAT(node_->Records(), SizeIs(job.trials_done()));
  EXPECT_EQ(Must(node_->Best()).id(), job.progress(0).best().id());
  EXPECT_EQ(node_->Cancel(id).state(), v1::JOB_STATE_CANCELLED);
}

TEST_F(ServiceTest, FailuresAreStoredAndCountedByKind) {
  JoinBoth(FailAt(3, v1::OUTCOME_CRASH), FailAt(5, v1::OUTCOME_COMPILE_ERROR));
  const v1::Job job = node_->Run(Trials(6));
  EXPECT_EQ(job.state(), v1::JOB_STATE_DONE);
  EXPECT_THAT(job.progress(0).failures(), SizeIs(2));
  for (const v1::Record& record : node_->Records()) {
    const int knob = KnobOf(record.schedule());
    EXPECT_EQ(record.message(), knob == 3 || knob == 5 ? "planted" : "");
    EXPECT_EQ(record.outcome() == v1::OUTCOME_CRASH, knob == 3);
  }
}

TEST_F(ServiceTest, AJobWhoseTrialsAllFailEndsAndSaysWhy) {
  JoinBoth([](int knob, const Reporter&) {
    return knob == kDefaultKnob ? v1::OUTCOME_OK : v1::OUTCOME_WRONG_RESULT;
  });
  const v1::Job job = node_->Run(Trials(0));
  EXPECT_EQ(job.state(), v1::JOB_STATE_FAILED);
  EXPECT_THAT(job.error().message(), AllOf(HasSubstr("wrong result"), HasSubstr("planted")));
  EXPECT_THAT(node_->Best(), StatusIs(StatusCode::kNotFound, HasSubstr("no record")));
}

TEST_F(ServiceTest, ThePlainScheduleStandsInForADefaultThatFails) {
  JoinBoth(FailAt(kDefaultKnob, v1::OUTCOME_WRONG_RESULT));
  EXPECT_THAT(node_->Run(Trials(30)).progress(0).failures(), IsEmpty());
  EXPECT_EQ(node_->Knobs(), UpTo(30));

  DismissWorkers();
  JoinBoth(FailAt(kPlainKnob, v1::OUTCOME_CRASH), FailAt(kDefaultKnob, v1::OUTCOME_COMPILE_CRASH));
  EXPECT_THAT(node_->Run(Trials(5)).error().message(), HasSubstr("so did the plain one (crash"));
}

TEST_F(ServiceTest, AWorkloadThatTheRunnerRefusesIsBadInput) {
  Join(BuilderInfo(), FakeBuilder());
  Join(RunnerInfo(kZen), [](auto&&...) { return absl::InvalidArgumentError("needs 9 GiB of 4"); });
  const v1::Job job = node_->Run(Trials(5));
  EXPECT_EQ(job.error().code(), static_cast<int>(StatusCode::kInvalidArgument));
  EXPECT_EQ(job.error().message(), "needs 9 GiB of 4");
  EXPECT_THAT(node_->Records(), IsEmpty());
}

TEST_F(ServiceTest, BadRequestsMakeNoJob) {
  JoinBoth();
  const auto refusal = [&](const std::function<void(v1::SubmitJobRequest&)>& spoil) {
    v1::SubmitJobRequest request = Trials(1);
    spoil(request);
    const absl::Status status = node_->Call(&Stub::SubmitJob, request).status();
    EXPECT_EQ(status.code(), StatusCode::kInvalidArgument);
    return std::string(status.message());
  };
  EXPECT_THAT(refusal([](auto& r) { r.set_trials(-1); }), HasSubstr("trials must be"));
  EXPECT_THAT(refusal([](auto& r) { r.set_time_seconds(NAN); }), HasSubstr("time_seconds"));
  EXPECT_THAT(refusal([](auto& r) { r.clear_workload(); }), HasSubstr("no workload"));
  EXPECT_THAT(refusal([](auto& r) { r.add_targets("tpu"); }), HasSubstr("tpu"));
  EXPECT_THAT(refusal([](auto& r) { r.set_search(std::string(4 << 20, 'x')); }), HasSubstr("size"));
  EXPECT_THAT(refusal([](auto& r) { r.mutable_schedule()->set_text("Q: inline"); }),
              HasSubstr("Q"));
  EXPECT_THAT(Must(node_->Call(&Stub::ListJobs)).jobs(), IsEmpty());
}

TEST_F(ServiceTest, OneRequestIdMakesOneJobAndJobsArePagedNewestFirst) {
  v1::SubmitJobRequest request = Trials(1);
  request.set_request_id("once");
  const std::string first = node_->Submit(request);
  EXPECT_EQ(node_->Submit(request), first);
  const std::string second = node_->Submit(Trials(1));

  v1::ListJobsRequest list;
  list.set_page_size(1);
  for (const std::string& id : {second, first}) {
    const v1::ListJobsResponse page = Must(node_->Call(&Stub::ListJobs, list));
    EXPECT_EQ(page.jobs().at(0).id(), id);
    list.set_page_token(page.next_page_token());
  }
  EXPECT_EQ(list.page_token(), "");
}

TEST_F(ServiceTest, EachTargetWaitsForARunnerThatFitsAndGetsItsOwnBest) {
  JoinBoth();
  v1::SubmitJobRequest request = Trials(8);
  request.add_targets("cpu:znver3");
  request.add_targets("cpu:x86-64");
  const std::string id = node_->Submit(request);
  node_->Watch(id, [](const v1::Job& job) {
    return job.trials_done() == 8 && job.progress(1).waiting_for() == "a runner for cpu:x86-64";
  });
  Join(RunnerInfo(kOld, "old"), FakeRunner());
  EXPECT_EQ(node_->Watch(id).trials_done(), 16);
  EXPECT_EQ(Must(node_->Best(kZen)).runner(), "runner");
  EXPECT_EQ(Must(node_->Best(kOld)).runner(), "old");
  EXPECT_THAT(node_->Best("cpu"), StatusIs(StatusCode::kInvalidArgument,
                                           AllOf(HasSubstr("znver3"), HasSubstr("x86-64"))));
}

TEST_F(ServiceTest, LikeRunnersShareAJobAndTheFastestWinsWhoeverTimedIt) {
  JoinBoth();
  for (const char* name : {"b", "c", "d"}) Join(RunnerInfo(kZen, name), FakeRunner());
  node_->Run(Trials(48));
  EXPECT_EQ(node_->Knobs(), UpTo(48));
  EXPECT_EQ(KnobOf(Must(node_->Best()).schedule()), kFastest);
}

TEST_F(ServiceTest, AWinnerOverAFormerBestMeetsTheNewOne) {
  Join(BuilderInfo(), FakeBuilder());
  std::atomic<bool> held = false;
  std::atomic<bool> released = false;
  Join(RunnerInfo(kZen, "slow"), FakeRunner([&](int, const Reporter&) {
         held = true;
         Eventually([&] { return released.load(); });
         return v1::OUTCOME_OK;
       }));
  v1::SubmitJobRequest fastest = Trials(1);
  fastest.mutable_schedule()->set_text("knob F = 20\nY: split i by F");
  const std::string id = node_->Submit(fastest);
  Eventually([&] { return held.load(); });
  Join(RunnerInfo(kZen, "quick"), FakeRunner());
  const v1::Record rival = node_->Run(Trials(1)).progress(0).best();
  released = true;

  const v1::Job job = node_->Watch(id);
  EXPECT_EQ(job.trials_done(), 1);
  EXPECT_EQ(KnobOf(job.progress(0).best().schedule()), kFastest);
  EXPECT_EQ(job.progress(0).best().reference_id(), rival.id());
  workers_.clear();
}

TEST_F(ServiceTest, ASilentWorkerLosesItsLeaseAndItsLateResultIsNeverRecorded) {
  Join(BuilderInfo(), FakeBuilder());
  const RawWorker stalled(*node_, RunnerInfo(kZen, "stalled"));
  const std::string id = node_->Submit(Trials(3));
  const v1::Lease lease = stalled.NextLease();
  for (int tick = 0; tick <= Dispatcher::kSilentTicks; ++tick) node_->coordinator->Tick();

  v1::WorkerMessage late;
  late.mutable_report()->set_lease_id(lease.id());
  v1::Measurement& measurement = *late.mutable_report()->mutable_measurement();
  measurement.set_candidate_id(lease.batch().candidates(0).id());
  measurement.set_outcome(v1::OUTCOME_CRASH);
  stalled.stream->Write(late);
  workers_.emplace_back(node_->address, RunnerInfo(kZen), FakeRunner());
  EXPECT_THAT(node_->Watch(id).progress(0).failures(), IsEmpty());
  EXPECT_EQ(node_->Knobs(), UpTo(3));
}

TEST_F(ServiceTest, ACandidateThatKillsThreeWorkersIsSetAside) {
  Join(BuilderInfo(), FakeBuilder());
  v1::SubmitJobRequest request = Trials(4);
  request.add_targets(kZen);
  const std::string id = node_->Submit(request);
  std::set<std::string> killers;
  for (int attempt = 0; attempt < kMaxAttempts; ++attempt) {
    killers.insert(RawWorker(*node_, RunnerInfo(kZen)).NextLease().batch().candidates(0).id());
    Eventually([&] { return node_->Workers() == 1; });
  }
  Join(RunnerInfo(kZen), FakeRunner());
  EXPECT_EQ(node_->Watch(id).trials_done(), 4);
  EXPECT_THAT(killers, SizeIs(1));
  for (const v1::Record& record : node_->Records()) {
    EXPECT_EQ(record.outcome() == v1::OUTCOME_WORKER_LOST, killers.contains(record.id()));
  }
}

TEST_F(ServiceTest, WorkThatADrainingWorkerLeavesIsNotHeldAgainstIt) {
  Join(BuilderInfo(), FakeBuilder());
  const std::string id = node_->Submit(Trials(4));
  for (int attempt = 0; attempt <= kMaxAttempts; ++attempt) {
    std::atomic<bool> stalled = false;
    const FakeWorker leaving(node_->address, RunnerInfo(kZen), FakeRunner(StallAt(2, &stalled)));
    Eventually([&] { return stalled.load(); });
  }
  workers_.emplace_back(node_->address, RunnerInfo(kZen), FakeRunner());
  EXPECT_THAT(node_->Watch(id).progress(0).failures(), IsEmpty());
  EXPECT_EQ(node_->Knobs(), UpTo(4));
}

TEST_F(ServiceTest, AWorkerOfAnotherProtocolIsToldSo) {
  const RawWorker future(*node_, BuilderInfo(), 99);
  EXPECT_THAT(FromGrpc(future.stream->Finish()),
              StatusIs(StatusCode::kFailedPrecondition, HasSubstr("protocol 99")));
}

TEST_F(ServiceTest, ARestartedCoordinatorResumesItsJobs) {
  const std::string address = "unix:" + folder_.path() + "/socket";
  node_.reset();
  node_ = NewNode({.listen = address});
  std::atomic<bool> stall = true;
  JoinBoth([&](int knob, const Reporter& reporter) {
    return knob == 18 && stall.exchange(false) ? StallAt(18)(knob, reporter) : v1::OUTCOME_OK;
  });
  const std::string id = node_->Submit(Trials(40));
  Eventually([&] { return !stall; });
  node_.reset();
  node_ = NewNode({.listen = address});
  EXPECT_EQ(node_->Watch(id).trials_done(), 40);
  const std::multiset<int> knobs = node_->Knobs();
  EXPECT_THAT(knobs, SizeIs(40));
  EXPECT_THAT(std::set(knobs.begin(), knobs.end()), SizeIs(40));
  workers_.clear();
}

TEST_F(ServiceTest, AStandbyTakesOverFromALeaderThatStandsStill) {
  const std::unique_ptr<Node> standby = NewNode({});
  const std::string id = node_->Submit(Trials(5));
  for (int tick = 0; tick < 2 * Coordinator::kTakeoverTicks; ++tick) {
    node_->coordinator->Tick();
    standby->coordinator->Tick();
  }
  EXPECT_THAT(standby->Best(), StatusIs(StatusCode::kUnavailable, HasSubstr("standing by")));

  for (int tick = 0; tick <= Coordinator::kTakeoverTicks; ++tick) standby->coordinator->Tick();
  EXPECT_THAT(node_->Call(&Stub::SubmitJob, Trials(1)),
              StatusIs(StatusCode::kUnavailable, HasSubstr("taken over")));
  node_->coordinator->Tick();
  const std::string both = node_->address + "," + standby->address;
  workers_.emplace_back(both, BuilderInfo(), FakeBuilder());
  workers_.emplace_back(both, RunnerInfo(kZen), FakeRunner());
  EXPECT_EQ(standby->Watch(id).trials_done(), 5);
  workers_.clear();
}

TEST_F(ServiceTest, PrivateCoordinatorsRunOnlyTheirOwnJobsButSeeAndCancelAll) {
  const std::string clusters = node_->Submit(Trials(1));
  node_.reset();
  node_ = NewNode({.host = kZen});
  const std::unique_ptr<Node> other = NewNode({.host = kZen});
  const std::string others = other->Submit(Trials(1));
  JoinBoth();
  EXPECT_EQ(node_->Run(Trials(20)).trials_done(), 20);
  EXPECT_THAT(node_->Records(), SizeIs(20));

  std::atomic<bool> cancelled = false;
  const std::jthread ticker([&] {
    Eventually([&] {
      other->coordinator->Tick();
      return cancelled.load();
    });
  });
  EXPECT_EQ(node_->Cancel(others).state(), v1::JOB_STATE_CANCELLED);
  cancelled = true;
  EXPECT_EQ(node_->AwaitTrials(clusters, 0).state(), v1::JOB_STATE_QUEUED);

  v1::SubmitJobRequest foreign = Trials(1);
  foreign.add_targets(kOld);
  EXPECT_THAT(node_->Call(&Stub::SubmitJob, foreign),
              StatusIs(StatusCode::kInvalidArgument, HasSubstr("on this machine")));
}

TEST_F(ServiceTest, TheJobOfAPrivateCoordinatorThatGivesNoSignCountsAsCancelled) {
  const std::unique_ptr<Node> silent = NewNode({.host = kZen});
  const std::string id = silent->Submit(Trials(1));
  EXPECT_EQ(node_->AwaitTrials(id, 0).state(), v1::JOB_STATE_QUEUED);
  seconds_ += 120;
  EXPECT_EQ(node_->Watch(id).state(), v1::JOB_STATE_CANCELLED);
}

TEST_F(ServiceTest, ARecordServesARenamedWorkloadAndAMissListsNearTargets) {
  JoinBoth();
  node_->Run(Trials(25));
  const v1::Record renamed = Must(node_->Best("", Doubling("Twice")));
  EXPECT_THAT(renamed.schedule(), HasSubstr("Twice: split i"));
  EXPECT_EQ(renamed.source(), Doubling("Twice").source());

  v1::GetBestRequest request;
  request.set_workload_key(renamed.workload_key());
  request.mutable_target_options()->set_threads(1);
  request.set_top(3);
  EXPECT_THAT(node_->Call(&Stub::GetBest, request),
              StatusIs(StatusCode::kNotFound, HasSubstr(renamed.target())));
  request.set_nearest(true);
  const v1::GetBestResponse near = Must(node_->Call(&Stub::GetBest, request));
  std::vector<int> knobs;
  for (const v1::Record& record : near.records()) knobs.push_back(KnobOf(record.schedule()));
  EXPECT_THAT(knobs, UnorderedElementsAre(19, 20, 21));
  EXPECT_EQ(knobs[0], kFastest);
  EXPECT_THAT(near.warnings(), SizeIs(1));
  request.set_target(kOld);
  EXPECT_THAT(node_->Call(&Stub::GetBest, request),
              StatusIs(StatusCode::kNotFound, HasSubstr("cannot run")));
}

TEST_F(ServiceTest, ATemplateHasItsOwnBestEvenWhenNothingIsLeftToTry) {
  JoinBoth();
  node_->Run(Trials(22));
  v1::SubmitJobRequest request = Trials(50);
  request.mutable_schedule()->set_text("knob F = 30..33\nY: split i by F");
  for (const int trials : {4, 0}) {
    const v1::Progress progress = node_->Run(request).progress(0);
    EXPECT_EQ(progress.trials_done(), trials);
    EXPECT_EQ(progress.end_reason(), "the space is used up");
    EXPECT_EQ(KnobOf(progress.job_best().schedule()), 30);
    EXPECT_EQ(KnobOf(progress.best().schedule()), kFastest);
  }
}

TEST_F(ServiceTest, SimilarWorkloadsAndOlderCompilersOnlyGiveHints) {
  JoinBoth();
  node_->Run(Trials(25));
  v1::SubmitJobRequest request = Trials(1);
  *request.mutable_workload() = Doubling("Y", 2000);
  EXPECT_EQ(KnobOf(node_->Run(request).progress(0).best().schedule()), kFastest);

  DismissWorkers();
  Join(BuilderInfo("fake 2"), FakeBuilder());
  Join(RunnerInfo(kZen), FakeRunner());
  const v1::Progress again = node_->Run(Trials(1)).progress(0);
  EXPECT_EQ(again.earlier_trials(), 0);
  EXPECT_EQ(KnobOf(again.job_best().schedule()), kFastest);
  EXPECT_EQ(again.job_best().compiler(), "fake 2");
}

TEST_F(ServiceTest, MeasuringTimesOneScheduleAgainAndMayFindANewBest) {
  JoinBoth();
  const v1::Record best = node_->Run(Trials(5)).progress(0).best();
  v1::SubmitJobRequest request = Trials(0);
  request.set_kind(v1::JOB_KIND_MEASURE);
  const v1::Progress same = node_->Run(request).progress(0);
  EXPECT_EQ(same.job_best().schedule(), best.schedule());
  EXPECT_NE(same.job_best().id(), best.id());
  EXPECT_EQ(same.best().id(), best.id());

  (*request.mutable_schedule()->mutable_knobs())["F"] = kFastest;
  const v1::Record changed = node_->Run(request).progress(0).job_best();
  EXPECT_EQ(KnobOf(changed.schedule()), kFastest);
  EXPECT_EQ(Must(node_->Best()).id(), changed.id());
}

TEST_F(ServiceTest, TheObjectThatWasMeasuredShipsAndNeedsNoRunner) {
  std::set<std::string> measured;
  Join(BuilderInfo(), FakeBuilder());
  Join(RunnerInfo(kZen), [&](const v1::Lease& lease, Reporter& reporter) {
    for (const auto& candidate : lease.batch().candidates()) {
      measured.insert(candidate.kernel().shared_object());
    }
    return FakeRunner()(lease, reporter);
  });
  v1::KernelRequest strict;
  strict.set_strict(true);
  EXPECT_THAT(node_->Build(strict), StatusIs(StatusCode::kNotFound, HasSubstr("no record")));
  EXPECT_THAT(Must(node_->Build()).origin.warnings(), ElementsAre(HasSubstr("default schedule")));

  node_->Run(Trials(5));
  workers_.pop_back();
  const Downloaded library = Must(node_->Build(strict));
  EXPECT_TRUE(library.origin.checked());
  EXPECT_GT(library.data.size(), 5 << 20);
  EXPECT_THAT(measured, Contains(library.data.substr(0, library.data.size() - (5 << 20))));
}

TEST_F(ServiceTest, AnImportChangesNothingAndIsAllOrNone) {
  JoinBoth(FailAt(3, v1::OUTCOME_CRASH));
  node_->Run(Trials(25));
  std::vector<v1::Record> records = node_->Records();
  const std::unique_ptr<Node> other = NewNode({.database = "other.db"});
  std::vector<v1::Record> spoiled = records;
  spoiled[20].set_workload_key("0123");
  EXPECT_THAT(other->Import(spoiled),
              StatusIs(StatusCode::kInvalidArgument, HasSubstr("record 21:")));
  EXPECT_THAT(other->Records(), IsEmpty());

  EXPECT_EQ(Must(other->Import(records)).imported(), 25);
  EXPECT_EQ(Must(other->Import(records)).already_stored(), 25);
  const std::vector<v1::Record> moved = other->Records();
  ASSERT_THAT(moved, SizeIs(25));
  for (int i = 0; i < moved.size(); ++i)
    EXPECT_EQ(moved[i].DebugString(), records[i].DebugString());
  EXPECT_EQ(Must(other->Best()).id(), Must(node_->Best()).id());
}

TEST_F(ServiceTest, AnImportedRecordIsCheckedBeforeItShipsWhereARunnerFits) {
  TuneAndMove(5);
  Join(BuilderInfo(), FakeBuilder());
  EXPECT_THAT(Must(node_->Build()).origin.warnings(), ElementsAre(HasSubstr("unchecked")));
  Join(RunnerInfo(kZen), FakeRunner());
  const Downloaded checked = Must(node_->Build());
  EXPECT_TRUE(checked.origin.checked());
  workers_.pop_back();
  EXPECT_TRUE(Must(node_->Build()).data == checked.data);
}

TEST_F(ServiceTest, AnImportedBestThatIsWrongNeverShips) {
  TuneAndMove(5);
  JoinBoth(FailAt(5, v1::OUTCOME_WRONG_RESULT));
  EXPECT_THAT(node_->Build(), StatusIs(StatusCode::kFailedPrecondition, HasSubstr("wrong result")));
  EXPECT_THAT(node_->Best(), StatusIs(StatusCode::kNotFound, HasSubstr("no record")));
}

TEST_F(ServiceTest, TheNextFastestSucceedsAnIncumbentThatProvesWrong) {
  TuneAndMove(20);
  JoinBoth(FailAt(20, v1::OUTCOME_WRONG_RESULT));
  v1::SubmitJobRequest request = Trials(1);
  request.mutable_schedule()->set_text("knob F = 99\nY: split i by F");
  EXPECT_EQ(KnobOf(node_->Run(request).progress(0).best().schedule()), 19);
}

TEST_F(ServiceTest, EachRoleIsRefusedWhatItMayNotDo) {
  const std::string keys = folder_.path() + "/keys";
  ASSERT_THAT(MakeCredentials(keys, {}), IsOk());
  EXPECT_THAT(MakeCredentials(keys, {}),
              StatusIs(StatusCode::kInvalidArgument, HasSubstr("empty")));
  node_ = NewNode({.database = "secured.db", .access = Must(Access::Load(keys))});
  EXPECT_THAT(Connect(node_->address), StatusIs(StatusCode::kUnavailable, HasSubstr("reach")));

  setenv("HONE_TLS_CA", (keys + "/server.crt").c_str(), 1);
  // What comes of reading, submitting and joining as a worker with no slot.
  const auto attempts = [&](const char* variable, const std::string& value) {
    setenv(variable, value.c_str(), 1);
    node_->stub = v1::Tuning::NewStub(Must(Connect(node_->address)));
    const std::vector codes = {node_->Call(&Stub::ListJobs).status().code(),
                               node_->Call(&Stub::SubmitJob, Trials(1)).status().code(),
                               node_->Import({}).status().code(),
                               FakeWorker(node_->address, {}, nullptr).Join().code()};
    unsetenv(variable);
    return codes;
  };
  using enum StatusCode;
  EXPECT_THAT(attempts("HONE_TOKEN", ""), testing::Each(kUnauthenticated));
  EXPECT_THAT(attempts("HONE_TOKEN", "wrong"), testing::Each(kUnauthenticated));
  EXPECT_THAT(attempts("HONE_TOKEN_FILE", keys + "/reader.token"),
              ElementsAre(kOk, kPermissionDenied, kPermissionDenied, kPermissionDenied));
  EXPECT_THAT(attempts("HONE_TOKEN_FILE", keys + "/submitter.token"),
              ElementsAre(kOk, kOk, kOk, kPermissionDenied));
  EXPECT_THAT(
      attempts("HONE_TOKEN_FILE", keys + "/worker.token"),
      ElementsAre(kPermissionDenied, kPermissionDenied, kPermissionDenied, kInvalidArgument));
  unsetenv("HONE_TLS_CA");
}

TEST(AccessTest, OnlyLoopbackAndUnixSocketsAreLocal) {
  for (const char* local : {"127.0.0.1:1", "127.9.9.9:1", "localhost:1", "[::1]:1", "unix:/s"}) {
    EXPECT_TRUE(IsLocalAddress(local)) << local;
  }
  for (const char* open :
       {"0.0.0.0:1", "[::]:1", ":1", "127.0.0.1.example:1", "localhost.example:1"}) {
    EXPECT_FALSE(IsLocalAddress(open)) << open;
  }
}

// Keeps the last lease that it was sent.
class RecordingLink : public WorkerLink {
 public:
  void Send(v1::CoordinatorMessage message) override { lease = message.lease(); }
  void Close() override {}
  v1::Lease lease;
};

TEST(DispatcherTest, HigherPriorityGoesFirstAndEqualsShareTheWorkers) {
  Dispatcher dispatcher;
  std::list<WorkQueue> queues;
  for (const auto& [name, priority, leases] :
       {std::tuple{"early", 0, 9}, {"late", 0, 9}, {"urgent", 1, 2}}) {
    WorkQueue& queue = queues.emplace_back(dispatcher, priority);
    queue.SetTarget(Must(ParseTarget(kZen)));
    v1::Lease lease;
    lease.mutable_batch();
    lease.mutable_workload()->set_name(name);
    for (int i = 0; i < leases; ++i) queue.Submit(lease);
  }
  v1::Hello hello;
  hello.set_protocol_version(v1::PROTOCOL_VERSION_CURRENT);
  *hello.mutable_info() = RunnerInfo(kZen);
  std::list<RecordingLink> links;
  std::vector<std::string> served;
  for (int runner = 0; runner < 6; ++runner) {
    ASSERT_THAT(dispatcher.Join(hello, links.emplace_back(), absl::Now()), IsOk());
    served.push_back(links.back().lease.workload().name());
  }
  EXPECT_THAT(served, ElementsAre("urgent", "urgent", "early", "late", "early", "late"));
  dispatcher.Stop();
}

}  // namespace
}  // namespace hone
