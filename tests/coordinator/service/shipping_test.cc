// These tests are about which kernel a library gets, and whether it was checked.

#include "tests/coordinator/service/fixture.h"

namespace hone {
namespace {

v1::KernelRequest Strict(v1::KernelRequest request = {}) {
  request.set_strict(true);
  return request;
}

// Returns a runner that counts its batches.
LeaseHandler CountingRunner(std::atomic<int>& batches) {
  return [&batches](const v1::Lease& lease, Reporter& reporter) {
    ++batches;
    return FakeRunner()(lease, reporter);
  };
}

TEST_F(ServiceTest, TheBestOfAnOlderCompilerIsBuiltAndCheckedAgainOnce) {
  JoinBoth();
  node_->Run(Trials(5));
  const Downloaded old = Must(node_->Build());
  DismissWorkers();
  Join(BuilderInfo("fake 2"), FakeBuilder());
  EXPECT_THAT(node_->Build(Strict()),
              StatusIs(StatusCode::kFailedPrecondition, HasSubstr("unchecked")));
  const Downloaded unchecked = Must(node_->Build());
  EXPECT_FALSE(unchecked.origin.checked());
  EXPECT_EQ(unchecked.origin.kernel().compiler(), "fake 2");

  std::atomic<int> batches = 0;
  Join(RunnerInfo(kZen), CountingRunner(batches));
  const Downloaded rebuilt = Must(node_->Build(Strict()));
  EXPECT_TRUE(rebuilt.origin.checked());
  EXPECT_EQ(rebuilt.origin.record().id(), old.origin.record().id());
  EXPECT_TRUE(rebuilt.data != old.data);
  EXPECT_TRUE(Must(node_->Build(Strict())).data == rebuilt.data);
  EXPECT_EQ(batches, 1);
  workers_.clear();
}

TEST_F(ServiceTest, NoJobTimesTheObjectOfAnOlderCompiler) {
  JoinBoth();
  node_->Run(Trials(5));
  DismissWorkers();
  Join(BuilderInfo("fake 2"), FakeBuilder());
  Join(RunnerInfo(kZen), [](const v1::Lease& lease, Reporter& reporter) {
    EXPECT_THAT(lease.DebugString(), Not(HasSubstr("fake 1")));
    return FakeRunner()(lease, reporter);
  });
  v1::SubmitJobRequest measure = Trials(0);
  measure.set_kind(v1::JOB_KIND_MEASURE);
  EXPECT_EQ(node_->Run(measure).progress(0).job_best().compiler(), "fake 2");
  EXPECT_EQ(node_->Run(Trials(2)).state(), v1::JOB_STATE_DONE);
}

TEST_F(ServiceTest, EveryKindOfKernelIsCheckedOnceAndAStrictBuildShipsNoOther) {
  JoinBoth();
  const std::string best = node_->Run(Trials(5)).progress(0).best().id();
  std::vector<v1::KernelRequest> requests(5);
  requests[0].set_nearest(true);
  requests[0].mutable_target_options()->set_threads(1);
  requests[1].mutable_schedule()->set_record_id(best);
  requests[1].mutable_target_options()->set_cache(v1::CACHE_MODE_COLD);
  requests[2].mutable_schedule()->set_default_schedule(true);
  requests[3].mutable_schedule()->set_text("knob F = 77\nY: split i by F");
  requests[4].mutable_schedule()->set_default_schedule(true);
  requests[4].set_target(kOld);  // A strict build has a runner of another model check it.
  DismissWorkers();
  Join(BuilderInfo(), FakeBuilder());
  for (const v1::KernelRequest& request : requests) {
    EXPECT_THAT(node_->Build(Strict(request)),
                StatusIs(StatusCode::kFailedPrecondition, HasSubstr("needs a runner")));
    EXPECT_FALSE(Must(node_->Build(request)).origin.checked());
  }

  std::atomic<int> batches = 0;
  Join(RunnerInfo(kZen), CountingRunner(batches));
  for (const v1::KernelRequest& request : requests) {
    const Downloaded first =
        Must(node_->Build(request.target().empty() ? request : Strict(request)));
    EXPECT_TRUE(first.origin.checked());
    EXPECT_TRUE(Must(node_->Build(Strict(request))).data == first.data);
  }
  EXPECT_EQ(batches, requests.size());
  EXPECT_THAT(node_->Records(), SizeIs(5));
  workers_.clear();
}

TEST_F(ServiceTest, AWrongDefaultNeverShipsAndCondemnsNoOtherSchedule) {
  JoinBoth(FailAt(kDefaultKnob, v1::OUTCOME_WRONG_RESULT));
  EXPECT_THAT(node_->Build(), StatusIs(StatusCode::kFailedPrecondition, HasSubstr("wrong result")));
  v1::KernelRequest other;
  other.mutable_schedule()->set_text("knob F = 77\nY: split i by F");
  EXPECT_TRUE(Must(node_->Build(other)).origin.checked());
}

TEST_F(ServiceTest, AKernelThatTheRunnerRefusesShipsUncheckedWithTheReason) {
  Join(BuilderInfo(), FakeBuilder());
  Join(RunnerInfo(kZen), [](auto&&...) { return absl::InvalidArgumentError("needs 9 GiB of 4"); });
  const v1::Origin origin = Must(node_->Build()).origin;
  EXPECT_FALSE(origin.checked());
  EXPECT_THAT(origin.warnings(), Contains(HasSubstr("unchecked: needs 9 GiB")));
}

TEST_F(ServiceTest, AKernelIsCheckedAgainstThePlainScheduleIfTheDefaultFailsAndNeverAgainstItself) {
  int knob = 70;
  for (const bool fails_to_compile : {true, false}) {
    std::atomic<bool> plain_fails = true;
    std::atomic<int> baseline = -1;
    const Fault fault = [&](int built, const Reporter&) {
      const bool fails = built == kDefaultKnob || (built == kPlainKnob && plain_fails);
      return fails ? v1::OUTCOME_CRASH : v1::OUTCOME_OK;
    };
    Join(BuilderInfo(), FakeBuilder(fails_to_compile ? fault : nullptr));
    Join(RunnerInfo(kZen), [&](const v1::Lease& lease, Reporter& reporter) {
      baseline = std::stoi(lease.batch().baseline().kernel().shared_object());
      return FakeRunner(fault)(lease, reporter);
    });
    v1::KernelRequest request;
    request.mutable_schedule()->set_text(absl::StrCat("knob F = ", ++knob, "\nY: split i by F"));
    const v1::Origin origin = Must(node_->Build(request)).origin;
    EXPECT_FALSE(origin.checked());
    EXPECT_THAT(origin.warnings(), Contains(HasSubstr("so did the plain one")));
    EXPECT_THAT(node_->Build(Strict(request)),
                StatusIs(StatusCode::kFailedPrecondition, HasSubstr("unchecked")));

    plain_fails = false;
    EXPECT_TRUE(Must(node_->Build(request)).origin.checked());
    EXPECT_EQ(baseline, kPlainKnob);
    DismissWorkers();
  }
}

}  // namespace
}  // namespace hone
