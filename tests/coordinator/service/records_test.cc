#include "tests/coordinator/service/fixture.h"

namespace hone {
namespace {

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

TEST_F(ServiceTest, ABestOutlivesACheckThatTimesOut) {
  TuneAndMove(5);
  JoinBoth(FailAt(5, v1::OUTCOME_TIMEOUT));
  EXPECT_THAT(node_->Build(),
              StatusIs(StatusCode::kFailedPrecondition, HasSubstr("not be checked")));
  DismissWorkers();
  JoinBoth();
  const v1::Origin origin = Must(node_->Build()).origin;
  EXPECT_TRUE(origin.checked());
  EXPECT_EQ(KnobOf(origin.schedule()), 5);
}

TEST_F(ServiceTest, AStoredRecordOutlivesAJobThatCannotTimeItAndThenIsTheBestAgain) {
  TuneAndMove(5);
  v1::SubmitJobRequest request = Trials(1);
  request.mutable_schedule()->set_text("knob F = 90..99\nY: split i by F");
  const std::pair<Fault, Fault> troubles[] = {{FailAt(5, v1::OUTCOME_TIMEOUT), nullptr},
                                              {FailAt(5, v1::OUTCOME_OUT_OF_MEMORY), nullptr},
                                              {nullptr, FailAt(5, v1::OUTCOME_COMPILE_TIMEOUT)}};
  for (const auto& [of_runner, of_builder] : troubles) {
    JoinBoth(of_runner, of_builder);
    const v1::Job job = node_->Run(request);
    EXPECT_EQ(job.state(), v1::JOB_STATE_DONE);
    EXPECT_EQ(KnobOf(job.progress(0).best().schedule()), 90);
    DismissWorkers();
  }
  for (const v1::Record& record : node_->Records()) EXPECT_EQ(record.outcome(), v1::OUTCOME_OK);
  JoinBoth();
  EXPECT_EQ(KnobOf(node_->Run(request).progress(0).best().schedule()), 5);
}

TEST_F(ServiceTest, MeasuringUnseatsABestThatProvesWrongButNotOneThatRunsOutOfTime) {
  JoinBoth();
  node_->Run(Trials(5));
  v1::SubmitJobRequest request = Trials(0);
  request.set_kind(v1::JOB_KIND_MEASURE);
  DismissWorkers();
  JoinBoth(FailAt(5, v1::OUTCOME_TIMEOUT));
  EXPECT_EQ(node_->Run(request).state(), v1::JOB_STATE_FAILED);
  EXPECT_EQ(KnobOf(Must(node_->Best()).schedule()), 5);
  DismissWorkers();
  JoinBoth(FailAt(5, v1::OUTCOME_WRONG_RESULT));
  EXPECT_EQ(node_->Run(request).state(), v1::JOB_STATE_FAILED);
  EXPECT_THAT(node_->Best(), StatusIs(StatusCode::kNotFound, HasSubstr("no record")));
}

TEST_F(ServiceTest, ABuilderThatLacksAToolFailsTheJobAndChangesNoRecord) {
  TuneAndMove(5);
  Join(BuilderInfo(),
       [](const v1::Lease&, Reporter&) { return absl::FailedPreconditionError("needs NVRTC"); });
  Join(RunnerInfo(kZen), FakeRunner());
  EXPECT_EQ(node_->Run(Trials(3)).error().message(), "needs NVRTC");
  EXPECT_EQ(node_->Knobs(), UpTo(5));
  EXPECT_EQ(KnobOf(Must(node_->Best()).schedule()), 5);
}

// For a while every new kernel beats the one before by a fifth, and yet takes longer.
LeaseHandler DriftingRunner(int first_knob, int last_knob) {
  return [=](const v1::Lease& lease, Reporter& reporter) {
    const auto knob_of = [](const v1::Candidate& c) {
      return std::stoi(c.kernel().shared_object());
    };
    const auto& candidates = lease.batch().candidates();
    if (!std::ranges::all_of(candidates, [&](const v1::Candidate& candidate) {
          return first_knob <= knob_of(candidate) && knob_of(candidate) <= last_knob;
        })) {
      return FakeRunner()(lease, reporter);
    }
    std::string best = lease.batch().incumbent().id();
    for (const v1::Candidate& candidate : candidates) {
      v1::Report report;
      v1::Measurement& measurement = *report.mutable_measurement();
      measurement.set_candidate_id(candidate.id());
      measurement.set_outcome(v1::OUTCOME_OK);
      measurement.set_seconds(2e-3);
      measurement.set_ratio(0.8);
      measurement.set_reference_id(std::exchange(best, candidate.id()));
      measurement.set_confirmed(true);
      reporter.Send(report);
    }
    return absl::OkStatus();
  };
}

TEST_F(ServiceTest, ARunnerUpIsShownOnTheScaleOfTheBest) {
  Join(BuilderInfo(), FakeBuilder());
  Join(RunnerInfo(kZen), FakeRunner());
  node_->Run(Trials(1));
  v1::Record late = node_->Records().at(0);
  late.set_id("late");
  late.set_schedule("knob F = 9\nY: split i by F");
  late.set_confirmed(false);
  late.set_seconds(10 * late.seconds());  // The machine was slow when it was timed.
  late.set_ranked_seconds(1.5 * late.ranked_seconds());
  ASSERT_THAT(node_->Import({late}), IsOk());
  v1::GetBestRequest request;
  *request.mutable_workload() = Doubling();
  request.set_top(2);
  const v1::GetBestResponse top = Must(node_->Call(&Stub::GetBest, request));
  EXPECT_DOUBLE_EQ(top.records().at(1).shown_seconds(), 1.5 * top.records(0).seconds());
}

TEST_F(ServiceTest, AFormerBestComesBackAfterWinsThatGainedNothing) {
  Join(BuilderInfo(), FakeBuilder());
  Join(RunnerInfo(kZen), DriftingRunner(25, 48));
  node_->Run(Trials(24));
  const v1::Record best = node_->Run(Trials(100)).progress(0).best();
  EXPECT_EQ(KnobOf(best.schedule()), kFastest);
  EXPECT_GT(best.ranked_seconds(), 0.8e-3);
  const std::vector<v1::Record> records = node_->Records();
  EXPECT_THAT(records, SizeIs(124));
  EXPECT_TRUE(std::ranges::any_of(records, [](const v1::Record& record) {
    return record.confirmed() && KnobOf(record.schedule()) >= 25;
  }));
}

TEST_F(ServiceTest, TheNextFastestSucceedsAnIncumbentThatProvesWrong) {
  TuneAndMove(20);
  JoinBoth(FailAt(20, v1::OUTCOME_WRONG_RESULT));
  v1::SubmitJobRequest request = Trials(1);
  request.mutable_schedule()->set_text("knob F = 99\nY: split i by F");
  EXPECT_EQ(KnobOf(node_->Run(request).progress(0).best().schedule()), 19);
}

TEST_F(ServiceTest, AnImportRefusesATimeThatNoReportCouldPrint) {
  JoinBoth();
  node_->Run(Trials(1));
  std::vector<v1::Record> records = node_->Records();
  records.at(0).mutable_create_time()->set_seconds(int64_t{1} << 40);
  EXPECT_THAT(node_->Import(records),
              StatusIs(StatusCode::kInvalidArgument, HasSubstr("record 1: its create_time")));
}

TEST_F(ServiceTest, ATargetOfALaterReleaseDoesNotHideTheRecordsOfOthers) {
  TuneAndMove(3);
  std::vector<StoredRecord> later(1);
  later[0].record.set_id("later");
  later[0].record.set_target("tpu:v9");
  ASSERT_EQ(Must(Must(Store::Open(folder_.path() + "/other.db"))->Import({}, later)), 1);
  v1::ListRecordsRequest request;
  request.set_target("cpu");
  EXPECT_THAT(Must(node_->Call(&Stub::ListRecords, request)).records(), SizeIs(3));
}

}  // namespace
}  // namespace hone
