#include "common/base/interruption.h"
#include "tests/coordinator/service/fixture.h"

namespace hone {
namespace {

// A chain of products. The layers "same0" and on are equal, and "last" is not.
v1::WorkloadSpec Chain(int equal_layers, int last_width = 3) {
  v1::WorkloadSpec spec;
  std::string source = "input L0: f32[4, 8]\n";
  for (int layer = 0; layer <= equal_layers; ++layer) {
    const bool last = layer == equal_layers;
    const int width = last ? last_width : 8;
    absl::StrAppend(&source, "const W", layer, ": f32[8, ", width, "]\n", last ? "output L" : "L",
                    layer + 1, "[i:4, j:", width, "] = sum[k:8](L", layer, "[i, k] * W", layer,
                    "[k, j])\n");
    v1::Model::Layer& entry = *spec.mutable_model()->add_layers();
    entry.set_name(last ? "last" : absl::StrCat("same", layer));
    entry.add_stages(absl::StrCat("L", layer + 1));
  }
  spec.set_source(source);
  return spec;
}

v1::SubmitJobRequest ModelTrials(const v1::WorkloadSpec& model, int trials) {
  v1::SubmitJobRequest request = Trials(trials);
  *request.mutable_workload() = model;
  return request;
}

TEST_F(ServiceTest, AModelIsOneJobWhoseTrialsGoWhereItsTimeIs) {
  JoinBoth();
  const v1::Job job = node_->Run(ModelTrials(Chain(30), 150));
  EXPECT_EQ(job.state(), v1::JOB_STATE_DONE);
  EXPECT_EQ(job.trials_done(), 150);
  ASSERT_THAT(job.progress(), SizeIs(2));
  const v1::Progress& heavy = job.progress(0);
  const v1::Progress& light = job.progress(1);
  EXPECT_EQ(heavy.task().weight(), 30);
  EXPECT_THAT(heavy.target(), HasSubstr("cache=model"));
  EXPECT_GT(light.trials_done(), 0);
  EXPECT_GT(heavy.trials_done(), 2 * light.trials_done());

  ASSERT_THAT(job.estimates(), SizeIs(1));
  EXPECT_DOUBLE_EQ(job.estimates(0).seconds(),
                   (30 * heavy.best().ranked_seconds()) + light.best().ranked_seconds());
  EXPECT_GT(job.estimates(0).first_seconds(), job.estimates(0).seconds());
}

TEST_F(ServiceTest, AWatcherOfALargeModelIsNotSentEveryTaskForEveryTrial) {
  constexpr int kTasks = 200;
  v1::WorkloadSpec model;
  for (int i = 1; i <= kTasks; ++i) {
    absl::StrAppend(model.mutable_source(), "input X", i, ": f32[", i + 1, "]\noutput Y", i,
                    "[i:", i + 1, "] = X", i, "[i] * 2\n");
  }
  model.mutable_model();
  JoinBoth();
  int messages = 0;
  const absl::Time start = absl::Now();
  const v1::Job job = node_->Watch(node_->Submit(ModelTrials(model, kTasks)),
                                   [&](const v1::Job& now) { return ++messages, HasEnded(now); });
  EXPECT_EQ(job.totals(0).timed_tasks(), kTasks);
  // However slow the machine, a watcher gets about one task a millisecond at most.
  EXPECT_LE((messages - 3) * (kTasks - 1), absl::ToInt64Milliseconds(absl::Now() - start));
}

TEST_F(ServiceTest, TasksThatNoModelHasTunedComeFirst) {
  JoinBoth();
  node_->Run(ModelTrials(Chain(2), 10));
  const v1::Job job = node_->Run(ModelTrials(Chain(5, /*last_width=*/2), 1));
  EXPECT_GT(job.progress(0).earlier_trials(), 0);
  EXPECT_EQ(job.progress(1).trials_done(), 1);
  EXPECT_EQ(job.estimates(0).timed_tasks(), 2);
}

TEST_F(ServiceTest, ARestartedCoordinatorResumesAModelWithinItsBudget) {
  const std::string address = "unix:" + folder_.path() + "/socket";
  node_.reset();
  node_ = NewNode({.listen = address});
  std::atomic<bool> stall = true;
  JoinBoth([&](int knob, const Reporter& reporter) {
    return knob == 18 && stall.exchange(false) ? StallAt(18)(knob, reporter) : v1::OUTCOME_OK;
  });
  const std::string id = node_->Submit(ModelTrials(Chain(2), 70));
  Eventually([&] { return !stall; });
  node_.reset();
  node_ = NewNode({.listen = address});
  EXPECT_EQ(node_->Watch(id).trials_done(), 70);
  std::set<std::string> tried;
  for (const v1::Record& record : node_->Records()) {
    tried.insert(record.workload_key() + record.schedule());
  }
  EXPECT_THAT(tried, SizeIs(70));
  workers_.clear();
}

TEST_F(ServiceTest, ATaskThatARunnerRefusesFailsTheJobByNameAfterTheOthersAreTuned) {
  Join(BuilderInfo(), FakeBuilder());
  Join(RunnerInfo(kZen), [runner = FakeRunner()](const v1::Lease& lease, Reporter& reporter) {
    return lease.workload().name() == "last" ? absl::InvalidArgumentError("planted")
                                             : runner(lease, reporter);
  });
  const v1::Job job = node_->Run(ModelTrials(Chain(2), 30));
  EXPECT_EQ(job.state(), v1::JOB_STATE_FAILED);
  EXPECT_EQ(job.error().message(), "layer 'last': planted");
  EXPECT_EQ(job.progress(0).trials_done(), 30);
}

TEST_F(ServiceTest, ATaskThatIsPlannedPastTheLimitFailsAlone) {
  Planner planner = FakePlanner();
  planner.time_limit = absl::Milliseconds(200);
  planner.default_schedule = [inner = planner.default_schedule](const Workload& workload,
                                                                const auto&... rest) {
    const bool is_last = workload.tensors.back().stage->axes[1].extent == 3;
    while (is_last && CheckInterruption().ok()) std::this_thread::yield();
    return inner(workload, rest...);
  };
  node_.reset();
  node_ = NewNode({.planner = planner});
  JoinBoth();
  // A task with a template is planned at the start of the job, and any other at its first trial.
  std::vector requests(2, ModelTrials(Chain(2), 30));
  v1::ModelOptions::Schedule& schedule = *requests[1].mutable_model_options()->add_schedules();
  schedule.set_glob("last");
  schedule.mutable_choice()->set_text("knob F = 1..4\nDot: split i by F");
  for (const v1::SubmitJobRequest& request : requests) {
    const v1::Job job = node_->Run(request);
    EXPECT_EQ(job.state(), v1::JOB_STATE_FAILED);
    EXPECT_THAT(job.error().message(), HasSubstr("layer 'last': planning"));
    EXPECT_EQ(job.progress(0).trials_done(), 30);
    EXPECT_EQ(job.progress(0).end_reason(), "all trials are done");
  }
}

TEST_F(ServiceTest, AVerdictOnOneTaskStandsWhenTheLastRunnerLeaves) {
  Join(BuilderInfo(), FakeBuilder());
  for (const v1::Outcome outcome : {v1::OUTCOME_WRONG_RESULT, v1::OUTCOME_OK}) {
    auto runner = std::make_unique<RawWorker>(*node_, RunnerInfo(kZen));
    Eventually([&] { return node_->Workers() == 2; });
    const std::jthread answers_once([&] {
      const v1::Lease lease = runner->NextLease();
      v1::WorkerMessage message;
      v1::Report& report = *message.mutable_report();
      report.set_lease_id(lease.id());
      report.set_finished(true);
      report.mutable_measurement()->set_candidate_id(lease.batch().candidates(0).id());
      report.mutable_measurement()->set_outcome(outcome);
      runner->stream->Write(message);
      runner->NextLease();
      runner.reset();
    });
    v1::KernelRequest request;
    *request.mutable_workload() = Chain(1);
    const absl::StatusOr<Downloaded> built = node_->Build(request);
    if (outcome == v1::OUTCOME_OK) {
      EXPECT_EQ(Must(built).checked_kernels, 1);
    } else {
      EXPECT_THAT(built, StatusIs(StatusCode::kFailedPrecondition, HasSubstr("wrong result")));
    }
  }
}

TEST_F(ServiceTest, EachTaskOfAPlacedModelIsTunedOnItsOwnTarget) {
  JoinBoth();
  Join(RunnerInfo(kOld, "old"), FakeRunner());
  v1::SubmitJobRequest request = ModelTrials(Chain(2), 4);
  request.add_targets(kZen);
  v1::ModelOptions::Placement& placement = *request.mutable_model_options()->add_placements();
  placement.set_glob("*1");
  placement.set_target(kOld);
  const v1::Job job = node_->Run(request);
  EXPECT_EQ(job.trials_done(), 8);
  ASSERT_THAT(job.progress(), SizeIs(3));
  EXPECT_THAT(job.progress(1).task().names(), ElementsAre("same1"));
  EXPECT_EQ(job.progress(1).best().runner(), "old");
  EXPECT_EQ(job.progress(0).best().runner(), "runner");
}

TEST_F(ServiceTest, LayersMustNameStagesOfTheModel) {
  v1::ListTasksRequest request;
  *request.mutable_workload() = Chain(1);
  request.mutable_workload()->mutable_model()->mutable_layers(0)->add_stages("Nothing");
  EXPECT_THAT(node_->Call(&Stub::ListTasks, request).status().message(), HasSubstr("'Nothing'"));
  EXPECT_THAT(node_->Best(kZen, Chain(1)).status().message(), HasSubstr("ListTasks"));
}

// Two equal layers with a template each, and so two searches of one workload.
v1::SubmitJobRequest TwinTasks(int first_last_knob, int second_last_knob) {
  v1::SubmitJobRequest request = ModelTrials(Chain(2), 50);
  v1::ModelOptions& options = *request.mutable_model_options();
  options.add_only("same*");
  for (const int last_knob : {first_last_knob, second_last_knob}) {
    const std::string layer = absl::StrCat("same", options.schedules_size());
    v1::ModelOptions::Schedule& schedule = *options.add_schedules();
    schedule.set_glob(layer);
    schedule.mutable_choice()->set_text(
        absl::StrCat("knob F = 1..", last_knob, "\nDot: split i by F"));
  }
  return request;
}

TEST_F(ServiceTest, TasksWhoseSpacesOverlapShareTheTrialsAndEnd) {
  JoinBoth();
  const v1::Job job = node_->Run(TwinTasks(4, 6));
  EXPECT_EQ(job.state(), v1::JOB_STATE_DONE);
  EXPECT_THAT(job.progress(), SizeIs(2));
  EXPECT_EQ(node_->Knobs(), UpTo(6));
}

TEST_F(ServiceTest, ATaskTriesWhatAFailedTaskOfItsJobHadTaken) {
  Join(BuilderInfo(), FakeBuilder());
  Join(RunnerInfo(kZen), [runner = FakeRunner()](const v1::Lease& lease, Reporter& reporter) {
    return lease.workload().name() == "same0" ? absl::InvalidArgumentError("planted")
                                              : runner(lease, reporter);
  });
  node_->Run(TwinTasks(4, 4));
  EXPECT_EQ(node_->Knobs(), UpTo(4));
}

}  // namespace
}  // namespace hone
