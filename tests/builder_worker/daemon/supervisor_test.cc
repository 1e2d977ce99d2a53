#include "builder_worker/daemon/supervisor.h"

#include <unistd.h>

#include <csignal>
#include <future>

#include "tests/support/status_matchers.h"

namespace hone {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class SupervisorTest : public testing::Test {
 protected:
  absl::StatusOr<std::string> Ask(std::string_view request) {
    return supervisor_.Ask(request, [] { return false; });
  }

  const ChildOptions child_ = {.program = HONE_UNRULY_CHILD, .arguments = {"unruly"}};
  Supervisor supervisor_{child_, {.memory_bytes = 200 << 20}};
};

TEST_F(SupervisorTest, OneChildServesBuildAfterBuild) {
  ASSERT_THAT(supervisor_.Prestart(), IsOk());
  EXPECT_EQ(Must(Ask("pid")), Must(Ask("pid")));
}

TEST_F(SupervisorTest, ACrashIsReportedWithOnlyItsOwnOutputAndTheNextBuildRuns) {
  Must(Ask("chatter"));
  EXPECT_THAT(Ask("crash"), StatusIs(absl::StatusCode::kAborted,
                                     AllOf(HasSubstr("SIGABRT"), HasSubstr("about to crash"),
                                           testing::Not(HasSubstr("chatter")))));
  EXPECT_THAT(Ask("pid"), IsOk());
}

TEST_F(SupervisorTest, AChildKilledFromOutsideCostsNoBuild) {
  const std::string first = Must(Ask("pid"));
  kill(std::stoi(first), SIGKILL);
  EXPECT_NE(Must(Ask("pid")), first);
}

TEST_F(SupervisorTest, AHangEndsAtTheTimeLimit) {
  Supervisor impatient(child_, {.time = absl::Milliseconds(100)});
  EXPECT_THAT(impatient.Ask("hang", [] { return false; }),
              StatusIs(absl::StatusCode::kDeadlineExceeded, HasSubstr("more than 100ms")));
  EXPECT_THAT(impatient.Ask(
                  "hang", [] { return false; }, absl::Microseconds(1)),
              StatusIs(absl::StatusCode::kDeadlineExceeded, HasSubstr("more than 1us")));
}

TEST_F(SupervisorTest, ACancelledBuildEndsItsChild) {
  const int pid = std::stoi(Must(Ask("pid")));
  EXPECT_TRUE(absl::IsCancelled(supervisor_.Ask("hang", [] { return true; }).status()));
  EXPECT_EQ(kill(pid, 0), -1);
}

TEST_F(SupervisorTest, ABuildIsStoppedAtTheMemoryLimit) {
  EXPECT_THAT(Ask("swell"),
              StatusIs(absl::StatusCode::kResourceExhausted, HasSubstr("more than 200 MiB")));
}

TEST_F(SupervisorTest, AChildThatHasGrownIsReplaced) {
  const std::string grown = Must(Ask("leak"));
  EXPECT_NE(Must(Ask("pid")), grown);
}

TEST_F(SupervisorTest, AStuckBuildHoldsUpNoOther) {
  std::atomic<bool> started = false;
  std::atomic<bool> answered = false;
  auto stuck = std::async(std::launch::async, [&] {
    return supervisor_.Ask("hang", [&] {
      started = true;
      started.notify_one();
      return answered.load();
    });
  });
  started.wait(false);
  EXPECT_THAT(Ask("pid"), IsOk());
  answered = true;
  EXPECT_TRUE(absl::IsCancelled(stuck.get().status()));
}

TEST_F(SupervisorTest, AMissingProgramIsNotTheBuildsFault) {
  Supervisor broken({.program = "/nonexistent/compiler", .arguments = {"compiler"}}, {});
  EXPECT_THAT(broken.Ask("pid", [] { return false; }),
              StatusIs(absl::StatusCode::kUnavailable, HasSubstr("cannot start")));
}

}  // namespace
}  // namespace hone
