#include "absl/strings/match.h"
#include "tests/coordinator/service/fixture.h"

namespace hone {
namespace {

// How a runner does in its calibrations, which a test may change at any time.
struct Fitness {
  std::atomic<double> seconds = 1;
  std::atomic<double> spread = 0;
  std::atomic<bool> wrong = false;
  std::atomic<int> calibrations = 0;
};

class HealthTest : public ServiceTest {
 protected:
  HealthTest() {
    node_ = NewNode({.database = "calibrated.db", .calibration_ticks = 3});
    Join(BuilderInfo(), FakeBuilder());
  }
  ~HealthTest() override { workers_.clear(); }

  void JoinRunner(const std::string& name) {
    Fitness& fitness = fitness_[name];
    Join(RunnerInfo(kZen, name), [&fitness](const v1::Lease& lease, Reporter& reporter) {
      if (lease.workload().name() != "calibration") return FakeRunner()(lease, reporter);
      ++fitness.calibrations;
      v1::Report report;
      v1::Measurement& measurement = *report.mutable_measurement();
      measurement.set_outcome(fitness.wrong ? v1::OUTCOME_WRONG_RESULT : v1::OUTCOME_OK);
      measurement.set_seconds(fitness.seconds);
      for (const double side : {-0.5, 0.0, 0.5}) {
        measurement.add_samples(fitness.seconds * (1 + (side * fitness.spread)));
      }
      reporter.Send(report);
      return absl::OkStatus();
    });
  }

  // A worker that too many ticks make seem silent just joins again.
  v1::Worker AwaitHealth(const std::string& name, const std::string& health) {
    v1::Worker found;
    int polls = 0;
    Eventually([&] {
      const v1::ListWorkersResponse list = Must(node_->Call(&Stub::ListWorkers));
      for (const v1::Worker& worker : list.workers()) {
        if (worker.info().name() == name) found = worker;
      }
      if (found.health() != health && ++polls % 10 == 0) node_->coordinator->Tick();
      return found.health() == health;
    });
    return found;
  }

  // The runners that did a job's trials.
  std::set<std::string> RunnersOfJob(const std::string& id) {
    EXPECT_EQ(node_->Watch(id).state(), v1::JOB_STATE_DONE);
    std::set<std::string> runners;
    for (const v1::Record& record : node_->Records()) {
      if (record.job_id() == id) runners.insert(record.runner());
    }
    return runners;
  }

  std::map<std::string, Fitness> fitness_;
};

TEST_F(HealthTest, ARunnerThatIsNoisySlowOrWrongIsShownSoAndGetsNoTrials) {
  fitness_["noisy"].spread = 0.5;
  fitness_["slow"].seconds = 2;
  fitness_["wrong"].wrong = true;
  for (const char* name : {"noisy", "slow", "wrong", "ok"}) JoinRunner(name);
  EXPECT_FALSE(AwaitHealth("ok", "ok").excluded());
  for (const auto& [name, reason] :
       {std::pair{"noisy", "50%"}, {"slow", "2.0 times"}, {"wrong", "wrong result"}}) {
    const v1::Worker worker = AwaitHealth(name, name);
    EXPECT_THAT(worker.health_reason(), HasSubstr(reason));
    EXPECT_TRUE(worker.excluded());
  }
  EXPECT_THAT(RunnersOfJob(node_->Submit(Trials(60))), ElementsAre("ok"));
}

TEST_F(HealthTest, NoiseAloneNeverExcludesTheLastRunner) {
  fitness_["noisy"].spread = 0.5;
  fitness_["noisier"].spread = 0.9;
  for (const char* name : {"noisier", "noisy"}) JoinRunner(name);
  EXPECT_FALSE(AwaitHealth("noisy", "noisy").excluded());
  EXPECT_TRUE(AwaitHealth("noisier", "noisy").excluded());
  EXPECT_THAT(RunnersOfJob(node_->Submit(Trials(30))), ElementsAre("noisy"));

  v1::SubmitJobRequest pinned = Trials(3);
  pinned.set_runner("noisier");
  EXPECT_THAT(RunnersOfJob(node_->Submit(pinned)), ElementsAre("noisier"));
}

TEST_F(HealthTest, ARunnerThatGoesWrongLaterIsFoundOutAndWorksAgainOnceItRecovers) {
  JoinRunner("only");
  AwaitHealth("only", "ok");
  fitness_["only"].wrong = true;
  AwaitHealth("only", "wrong");
  const std::string id = node_->Submit(Trials(5));
  const v1::Job waiting = node_->Watch(id, [](const v1::Job& job) {
    return absl::StrContains(job.progress(0).waiting_for(), "'only' is wrong");
  });
  EXPECT_EQ(waiting.trials_done(), 0);

  fitness_["only"].wrong = false;
  AwaitHealth("only", "ok");
  EXPECT_THAT(RunnersOfJob(id), ElementsAre("only"));
}

TEST_F(HealthTest, AKernelThatCannotBeBuiltIsNotHeldAgainstTheRunner) {
  DismissWorkers();
  Join(BuilderInfo(), FakeBuilder(FailAt(kPlainKnob, v1::OUTCOME_COMPILE_ERROR)));
  JoinRunner("only");
  EXPECT_THAT(AwaitHealth("only", "ok").health_reason(), HasSubstr("not calibrated"));
  EXPECT_THAT(RunnersOfJob(node_->Submit(Trials(3))), ElementsAre("only"));
}

TEST_F(HealthTest, APrivateCoordinatorSpendsNoTimeOnCalibration) {
  workers_.clear();
  node_ = NewNode({.host = kZen, .calibration_ticks = 3});
  Join(BuilderInfo(), FakeBuilder());
  JoinRunner("only");
  EXPECT_EQ(node_->Run(Trials(3)).trials_done(), 3);
  EXPECT_EQ(fitness_["only"].calibrations, 0);
}

}  // namespace
}  // namespace hone
