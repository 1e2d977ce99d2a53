#include "tests/coordinator/service/fixture.h"

namespace hone {
namespace {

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

TEST_F(ServiceTest, AWatcherThatReadsNothingHoldsUpNoJob) {
  // Each message carries the source, so a few fill all the buffers on the way.
  v1::SubmitJobRequest request = Trials(100);
  request.mutable_workload()->mutable_source()->append(200'000, '#');
  v1::WatchJobRequest watch;
  watch.set_job_id(node_->Submit(request));
  grpc::ClientContext context;
  const auto unread = v1::Tuning::NewStub(Must(Connect(node_->address)))->WatchJob(&context, watch);
  JoinBoth();
  EXPECT_EQ(node_->Watch(watch.job_id()).trials_done(), 100);
  v1::Job last;
  while (unread->Read(&last)) {
  }
  EXPECT_EQ(last.state(), v1::JOB_STATE_DONE);
}

}  // namespace
}  // namespace hone
