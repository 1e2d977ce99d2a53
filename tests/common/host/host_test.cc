#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <thread>
#include <vector>

#include "absl/time/clock.h"
#include "common/host/child_process.h"
#include "common/host/core_lock.h"
#include "common/host/cores.h"
#include "tests/support/status_matchers.h"

namespace hone {
namespace {

using absl::StatusCode;
using testing::HasSubstr;

constexpr absl::Duration kBriefly = absl::Milliseconds(20);
constexpr absl::Duration kForEver = absl::Minutes(1);

// This program again, to play one of the parts in PlayPart.
std::unique_ptr<ChildProcess> Start(const std::string& part, std::vector<int> descriptors = {}) {
  return Must(ChildProcess::Start(
      {.arguments = {"host_test", "--part", part}, .descriptors = std::move(descriptors)}));
}

// A process that holds cores 0 and 1 for "work" or for "timing", until it is sent a message.
std::unique_ptr<ChildProcess> Holder(const std::string& part) {
  std::unique_ptr<ChildProcess> child = Start(part);
  Must(child->channel().Receive());
  return child;
}

int PlayPart(const std::string& part) {
  Channel parent = ChannelToParent();
  if (part == "echo") return parent.Send(Must(parent.Receive())).ok() ? 7 : 1;
  if (part == "sleep") absl::SleepFor(kForEver);
  if (part == "parent") {
    const auto child = Start("sleep", {kChannelDescriptor});
    parent.Send("started").IgnoreError();
    absl::SleepFor(kForEver);
  }
  const CoreLock lock =
      part == "work" ? CoreLock::ForWork({0, 1}, kForEver) : CoreLock::ForTiming({0, 1}, kForEver);
  return parent.Send("held").ok() && parent.Receive().ok() ? 0 : 1;
}

TEST(CoresTest, ListsAreReadAndPrinted) {
  EXPECT_EQ(Must(ParseCores("8,0-2,1")), (Cores{0, 1, 2, 8}));
  EXPECT_EQ(CoresText({0, 1, 2, 8}), "0-2,8");
  for (const char* bad : {"", "a", "3-1", "1-2-3", "-1", "0,", "0-99999999"}) {
    EXPECT_THAT(ParseCores(bad),
                StatusIs(StatusCode::kInvalidArgument, HasSubstr("list of cores")));
  }
  EXPECT_THAT(PinToCores({8191}),
              StatusIs(StatusCode::kInvalidArgument, HasSubstr("may use only")));
}

TEST(ChildProcessTest, LongMessagesPassBothWaysAndTheExitStatusComesBack) {
  std::unique_ptr<ChildProcess> child;
  std::thread([&] { child = Start("echo"); }).join();
  const std::string message(3'000'000, 'x');
  ASSERT_THAT(child->channel().Send(message), IsOk());
  EXPECT_TRUE(Must(child->channel().Receive()) == message);
  EXPECT_EQ(child->Stop(kForEver).Text(), "exited with status 7");
  EXPECT_EQ(child->channel().Receive().status().code(), StatusCode::kUnavailable);
}

TEST(ChildProcessTest, ASilentChildMissesTheDeadlineAndCanBeStopped) {
  const auto child = Start("sleep");
  EXPECT_EQ(child->channel().Receive(absl::Now() + kBriefly).status().code(),
            StatusCode::kDeadlineExceeded);
  EXPECT_FALSE(child->Wait(absl::Now()).has_value());
  EXPECT_EQ(child->Stop().Text(), "was killed by SIGKILL");
}

TEST(ChildProcessTest, AMissingProgramIsNamed) {
  EXPECT_THAT(ChildProcess::Start({.program = "/no/such/program", .arguments = {"x"}}),
              StatusIs(StatusCode::kNotFound, HasSubstr("/no/such/program")));
}

TEST(ChildProcessTest, AChildDiesWithAKilledParent) {
  // The grandchild holds the same end of the channel, which therefore closes only when both are
  // dead.
  const auto child = Holder("parent");
  child->Stop();
  EXPECT_EQ(child->channel().Receive(absl::Now() + (kForEver / 2)).status().code(),
            StatusCode::kUnavailable);
}

TEST(CoreLockTest, WorkSharesItsCoresAndTimingDoesNot) {
  const auto worker = Holder("work");
  EXPECT_TRUE(CoreLock::ForWork({1}, kBriefly).Undisturbed());
  EXPECT_FALSE(CoreLock::ForTiming({1, 2}, kBriefly).Undisturbed());
  EXPECT_TRUE(CoreLock::ForTiming({2, 3}, kBriefly).Undisturbed());
}

TEST(CoreLockTest, AFrozenHolderDelaysOthersOnlySoLongAndAKilledOneNotAtAll) {
  const auto timer = Holder("timing");
  timer->Signal(SIGSTOP);
  EXPECT_FALSE(CoreLock::ForWork({0}, kBriefly).Undisturbed());
  EXPECT_FALSE(CoreLock::ForTiming({0}, kBriefly).Undisturbed());
  timer->Signal(SIGKILL);
  EXPECT_TRUE(CoreLock::ForTiming({0}, kForEver).Undisturbed());
}

TEST(CoreLockTest, WhoeverGivesUpWaitingDisturbsTheHolder) {
  const CoreLock timing = CoreLock::ForTiming({0});
  const CoreLock intruder = CoreLock::ForWork({0}, kBriefly);
  EXPECT_FALSE(timing.Undisturbed());
}

TEST(CoreLockTest, AnAnnouncementExtendsOthersPatience) {
  std::thread waiter;
  {
    CoreLock timing = CoreLock::ForTiming({9});
    timing.Announce(kForEver);
    waiter = std::thread([] { EXPECT_TRUE(CoreLock::ForWork({9}, kBriefly).Undisturbed()); });
    absl::SleepFor(5 * kBriefly);
  }
  waiter.join();
}

TEST(CoreLockTest, AWaitingTimerStopsNewWorkAndGoesNext) {
  const auto worker = Holder("work");
  const auto timer = Start("timing");
  const absl::Time deadline = absl::Now() + kForEver;
  while (CoreLock::ForWork({0}, kBriefly).Undisturbed()) ASSERT_LT(absl::Now(), deadline);
  ASSERT_THAT(worker->channel().Send("done"), IsOk());
  EXPECT_THAT(timer->channel().Receive(deadline), IsOk());
}

TEST(CoreLockTest, GreedyTimersAndWorkersAllGetTurnsAndNeverOverlap) {
  constexpr int kTimer = 100;  // Its share of `holders`; a worker's is 1.
  const std::vector<int> shares = {kTimer, kTimer, 1, 1, 1};
  std::atomic<int> holders = 0;
  std::atomic<size_t> satisfied = 0;
  std::vector<std::jthread> threads;
  threads.reserve(shares.size());
  for (const int share : shares) {
    threads.emplace_back([&, share] {
      for (int turns = 1; satisfied < shares.size(); ++turns) {
        const CoreLock lock =
            share == kTimer ? CoreLock::ForTiming({0, 1, 4}) : CoreLock::ForWork({1, 2});
        EXPECT_TRUE(lock.Undisturbed());
        EXPECT_LE(holders += share, kTimer);
        absl::SleepFor(absl::Milliseconds(1));
        holders -= share;
        if (turns == 20) ++satisfied;
      }
    });
  }
}

}  // namespace
}  // namespace hone

int main(int argc, char** argv) {
  if (argc == 3 && std::string(argv[1]) == "--part") return hone::PlayPart(argv[2]);
  testing::InitGoogleMock(&argc, argv);
  std::string folder = testing::TempDir() + "hone-locks-XXXXXX";
  HONE_CHECK(mkdtemp(folder.data()) != nullptr);
  setenv("HONE_LOCK_DIR", folder.c_str(), 1);
  const int status = RUN_ALL_TESTS();
  std::error_code ignored;
  std::filesystem::remove_all(folder, ignored);
  return status;
}
