// These tests are about planning that would never end by itself.

#include "common/base/interruption.h"
#include "common/rpc/messages.h"
#include "tests/coordinator/service/fixture.h"

namespace hone {
namespace {

// Computes until it is interrupted, and then pretends to have succeeded, as a search may.
struct EndlessWork {
  void operator()() {
    ++started;
    while (CheckInterruption().ok()) std::this_thread::yield();
    ++stopped;
    Eventually([&] { return !held; });
  }

  Planner InDefaultSchedule() {
    Planner planner = FakePlanner();
    planner.default_schedule = [this, inner = planner.default_schedule](const auto&... arguments) {
      (*this)();
      return inner(arguments...);
    };
    return planner;
  }

  std::atomic<int> started = 0;
  std::atomic<int> stopped = 0;
  std::atomic<bool> held = false;
};

TEST_F(ServiceTest, PlanningPastItsLimitFailsAJobAndABuild) {
  EndlessWork work;
  for (Planner planner : {FakePlanner(std::ref(work)), work.InDefaultSchedule()}) {
    planner.time_limit = absl::Milliseconds(20);
    workers_.clear();
    node_.reset();
    node_ = NewNode({.planner = planner});
    JoinBoth();
    EXPECT_THAT(FromError(node_->Run(Trials(5)).error()),
                StatusIs(StatusCode::kInvalidArgument, HasSubstr("more than the limit of 0.02 s")));
  }
  EXPECT_THAT(node_->Build(), StatusIs(StatusCode::kInvalidArgument, HasSubstr("planning")));
  EXPECT_THAT(node_->Records(), IsEmpty());
}

TEST_F(ServiceTest, ACancelIsStoredBeforeThePlanningStops) {
  EndlessWork work;
  work.held = true;
  node_.reset();
  node_ = NewNode({.planner = work.InDefaultSchedule()});
  JoinBoth();
  const std::string id = node_->Submit(Trials(5));
  Eventually([&] { return work.started > 0; });
  const std::jthread canceller(
      [&] { EXPECT_EQ(node_->Cancel(id).state(), v1::JOB_STATE_CANCELLED); });
  Eventually([&] { return work.stopped > 0; });
  EXPECT_THAT(Must(node_->coordinator->store().CancelRequests("")), ElementsAre(id));
  work.held = false;
}

TEST_F(ServiceTest, AJobThatPlansHoldsUpNoStopAndOnceCancelledIsNotResumed) {
  EndlessWork work;
  node_.reset();
  node_ = NewNode({.planner = work.InDefaultSchedule()});
  JoinBoth();
  const std::string id = node_->Submit(Trials(5));
  Eventually([&] { return work.started > 0; });
  node_->coordinator->Stop();
  ASSERT_THAT(Must(Store::Open(folder_.path() + "/hone.db"))->RequestCancel(id), IsOk());

  workers_.clear();
  node_ = NewNode({.planner = work.InDefaultSchedule()});
  EXPECT_EQ(node_->Watch(id).state(), v1::JOB_STATE_CANCELLED);
  EXPECT_EQ(work.started, 1);
}

TEST_F(ServiceTest, AReadersPlanningEndsWithItsCallOrWithTheCoordinator) {
  EndlessWork work;
  node_.reset();
  node_ = NewNode({.planner = work.InDefaultSchedule()});
  v1::ShowRequest request;
  request.set_form(v1::KERNEL_FORM_SCHEDULE);
  request.mutable_kernel()->set_target(kZen);
  *request.mutable_kernel()->mutable_workload() = Doubling();

  grpc::ClientContext leaving;
  const auto abandoned = node_->stub->Show(&leaving, request);
  Eventually([&] { return work.started == 1; });
  leaving.TryCancel();
  Eventually([&] { return work.stopped == 1; });

  grpc::ClientContext staying;
  const auto reader = node_->stub->Show(&staying, request);
  Eventually([&] { return work.started == 2; });
  node_->coordinator->Stop();
  EXPECT_THAT(FromGrpc(reader->Finish()),
              StatusIs(StatusCode::kUnavailable, HasSubstr("stopping")));
}

}  // namespace
}  // namespace hone
