#include "tests/coordinator/service/fixture.h"

namespace hone {
namespace {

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

TEST_F(ServiceTest, JobsThatRunAtOnceTryNoScheduleTwice) {
  const std::vector ids = {node_->Submit(Trials(40)), node_->Submit(Trials(40)),
                           node_->Submit(Trials(40))};
  JoinBoth();
  for (const std::string& id : ids) EXPECT_EQ(node_->Watch(id).trials_done(), 40);
  const std::multiset<int> knobs = node_->Knobs();
  EXPECT_THAT(std::set(knobs.begin(), knobs.end()), SizeIs(120));
}

TEST_F(ServiceTest, AJobWaitsForNoTickWhenOthersEndWhileItProposes) {
  std::atomic<bool> rival_runs = false;
  const auto run_rival = [&] {
    if (rival_runs.exchange(true)) return;
    v1::SubmitJobRequest rival = Trials(1);
    rival.mutable_schedule()->set_text("knob F = 400..499\nY: split i by F");
    node_->Run(rival);
    rival_runs = false;
  };
  node_ = NewNode({.database = "own.db", .host = kZen, .planner = FakePlanner(run_rival)});
  JoinBoth();
  EXPECT_EQ(node_->Run(Trials(300)).trials_done(), 300);
  const std::multiset<int> knobs = node_->Knobs();
  EXPECT_THAT(std::set(knobs.begin(), knobs.end()), SizeIs(knobs.size()));
}

TEST_F(ServiceTest, AJobTriesWhatAnotherHadTakenAndLeftUndone) {
  std::atomic<bool> stalled = false;
  Join(BuilderInfo(), FakeBuilder());
  Join(RunnerInfo(kZen, "stuck"), FakeRunner(StallAt(1, &stalled)));
  v1::SubmitJobRequest request = Trials(50);
  request.mutable_schedule()->set_text("knob F = 1..4\nY: split i by F");
  request.set_runner("stuck");  // Otherwise the free runner could take what is not yet in a batch.
  const std::string first = node_->Submit(request);
  Eventually([&] { return stalled.load(); });
  Join(RunnerInfo(kZen, "free"), FakeRunner());
  request.mutable_schedule()->set_text("knob F = 1..6\nY: split i by F");
  request.set_runner("free");
  const std::string second = node_->Submit(request);
  node_->AwaitTrials(second, 2);
  node_->Cancel(first);
  node_->coordinator->Tick();
  // Builds end in any order, so the first job may have finished some trials before it stalled.
  const int finished = node_->Watch(first).trials_done();
  EXPECT_LT(finished, 4);
  EXPECT_EQ(node_->Watch(second).trials_done(), 6 - finished);
  EXPECT_EQ(node_->Knobs(), UpTo(6));
  workers_.clear();
}

TEST_F(ServiceTest, ATrialThatRanOutOfTimeIsTriedAgainOnlyWithMore) {
  JoinBoth(FailAt(2, v1::OUTCOME_TIMEOUT), FailAt(3, v1::OUTCOME_COMPILE_TIMEOUT));
  const auto trials_with = [&](double run_seconds, double compile_seconds) {
    v1::SubmitJobRequest request = Trials(9);
    request.mutable_schedule()->set_text("knob F = 1..4\nY: split i by F");
    request.mutable_measure_options()->set_run_timeout_seconds(run_seconds);
    request.mutable_measure_options()->set_compile_timeout_seconds(compile_seconds);
    return node_->Run(request).trials_done();
  };
  EXPECT_EQ(trials_with(2, 2), 4);
  EXPECT_EQ(trials_with(2, 1), 0);
  EXPECT_EQ(trials_with(3, 2), 1);
  EXPECT_EQ(trials_with(3, 0), 1);
  EXPECT_EQ(trials_with(1, 0), 0);
  EXPECT_THAT(node_->Knobs(), ElementsAre(1, 2, 2, 3, 3, 4));
}

// Its kernels reach the runner in the order of their proposal.
v1::WorkerInfo OneSlotBuilder() {
  v1::WorkerInfo info = BuilderInfo();
  info.set_slots(1);
  return info;
}

// Reports every trial as a disturbed win over the one before, but compares truthfully.
absl::Status FlatteringRunner(const v1::Lease& lease, Reporter& reporter) {
  if (lease.batch().candidates(0).purpose() == v1::PURPOSE_COMPARE) {
    return FakeRunner()(lease, reporter);
  }
  std::string best = lease.batch().incumbent().id();
  for (const v1::Candidate& candidate : lease.batch().candidates()) {
    v1::Report report;
    v1::Measurement& measurement = *report.mutable_measurement();
    measurement.set_candidate_id(candidate.id());
    measurement.set_outcome(v1::OUTCOME_OK);
    measurement.set_seconds(best.empty() ? 1 : 0.05);
    measurement.set_ratio(best.empty() ? 0 : 0.5);
    measurement.set_reference_id(std::exchange(best, candidate.id()));
    measurement.set_confirmed(true);
    measurement.set_disturbed(true);
    reporter.Send(report);
  }
  return absl::OkStatus();
}

TEST_F(ServiceTest, TheGainComesFromALastAlternationAndDisturbanceIsCounted) {
  Join(OneSlotBuilder(), FakeBuilder());
  Join(RunnerInfo(kZen), FlatteringRunner);
  const v1::Job job = node_->Run(Trials(5));
  EXPECT_DOUBLE_EQ(job.totals(0).gain(), 20.0 / 16);
  EXPECT_EQ(job.totals(0).disturbed_trials(), 5);
  EXPECT_EQ(job.trials_done(), 5);
  EXPECT_EQ(node_->Run(Trials(5)).totals(0).gain(), 0);
}

TEST_F(ServiceTest, AFirstKernelThatWinsTheLastAlternationIsTheBestAgain) {
  Join(OneSlotBuilder(), FakeBuilder());
  Join(RunnerInfo(kZen), FlatteringRunner);
  v1::SubmitJobRequest request = Trials(5);
  request.mutable_schedule()->set_text("knob F = 30..39\nY: split i by F");
  const v1::Job job = node_->Run(request);
  EXPECT_EQ(KnobOf(job.progress(0).shown().schedule()), 30);
  EXPECT_EQ(job.totals(0).gain(), 1);
}

TEST_F(ServiceTest, AHigherPriorityGetsTheRunnerWhenABatchRunsOutOfTime) {
  Join(BuilderInfo(), FakeBuilder());
  std::vector<std::string> served;
  std::atomic<bool> started = false;
  const std::shared_ptr<Tenure> tenure = Must(node_->coordinator->tenure());
  Join(RunnerInfo(kZen), [&](v1::Lease lease, Reporter& reporter) {
    EXPECT_GT(lease.batch().time_limit_seconds(), 0);
    served.push_back(lease.workload().params().at("N"));
    if (!started.exchange(true)) {
      Eventually([&] { return tenure->dispatcher.counts().waiting_batches > 0; });
    }
    auto& candidates = *lease.mutable_batch()->mutable_candidates();
    candidates.DeleteSubrange(1, candidates.size() - 1);
    return FakeRunner()(lease, reporter);
  });
  const std::string slow = node_->Submit(Trials(12));
  Eventually([&] { return started.load(); });
  v1::SubmitJobRequest urgent = Trials(1);
  *urgent.mutable_workload() = Doubling("Y", 2000);
  urgent.set_priority(1);
  node_->Run(urgent);
  EXPECT_THAT(node_->Watch(slow).progress(0).failures(), IsEmpty());
  workers_.clear();
  EXPECT_EQ(served.at(1), "2000");
  EXPECT_THAT(node_->Records(), SizeIs(13));
}

TEST_F(ServiceTest, AnErrorTooLongToTravelShowsThatItWasCut) {
  v1::GetJobRequest request;
  request.set_job_id(std::string(10'000, 'x'));
  EXPECT_THAT(node_->Call(&Stub::GetJob, request),
              StatusIs(StatusCode::kNotFound, testing::EndsWith("xxx...")));
}

}  // namespace
}  // namespace hone
