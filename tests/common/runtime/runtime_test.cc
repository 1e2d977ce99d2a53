#include "common/runtime/runtime.h"

#include <gmock/gmock.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <chrono>
#include <cstring>
#include <functional>
#include <random>
#include <thread>
#include <vector>

namespace hone {
namespace {

void ForEach(int workers, std::function<void(int)> task) {
  HoneV1ParallelFor(
      [](void* closure, int32_t worker) { (*static_cast<decltype(task)*>(closure))(worker); },
      &task, workers);
}

// Runs `task` as worker 1 on a thread of the pool, by keeping the caller busy until it has.
void OnPoolThread(const std::function<void()>& task) {
  std::atomic<bool> done = false;
  ForEach(2, [&](int worker) {
    if (worker == 1) task();
    if (worker == 1) done = true;
    while (!done) std::this_thread::yield();
  });
}

bool EachTaskRunsOnce(int workers) {
  std::vector<int> runs(workers);
  ForEach(workers, [&](int worker) { ++runs[worker]; });
  return runs == std::vector<int>(workers, 1);
}

TEST(PoolTest, EachTaskRunsOnceWhetherThreadsSpinOrSleep) {
  std::mt19937 seeded(1);
  for (int round = 0; round < 20000; ++round) {
    ASSERT_TRUE(EachTaskRunsOnce(static_cast<int>(seeded() % 9)));
    if (seeded() % 200 != 0) continue;
    HoneV1Rest();
    std::this_thread::sleep_for(std::chrono::microseconds(seeded() % 200));
  }
}

TEST(PoolTest, CallersMayOverlapAndNest) {
  std::vector<std::jthread> callers;
  callers.reserve(4);
  for (int i = 0; i < 4; ++i) {
    callers.emplace_back([] {
      for (int round = 0; round < 2000; ++round) {
        ForEach(3, [](int) { EXPECT_TRUE(EachTaskRunsOnce(2)); });
      }
    });
  }
}

class ThreadedPoolTest : public testing::Test {
  void SetUp() override {
    if (HoneV1UsableCores() < 2) GTEST_SKIP() << "needs two cores";
  }
};

TEST_F(ThreadedPoolTest, AWorkerKeepsItsThreadAcrossASleep) {
  pid_t first = 0;
  OnPoolThread([&] { first = gettid(); });
  EXPECT_NE(first, gettid());
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  OnPoolThread([&] { EXPECT_EQ(gettid(), first); });
}

TEST_F(ThreadedPoolTest, TasksSeeTheCallersRoundingMode) {
  const volatile float tiny = 1e-20F;
  std::fesetround(FE_UPWARD);
  OnPoolThread([&] { EXPECT_GT(1 + tiny, 1); });
  std::fesetround(FE_TONEAREST);
  OnPoolThread([&] { EXPECT_EQ(1 + tiny, 1); });
}

TEST_F(ThreadedPoolTest, AChildForkedWhileThePoolIsBusyGetsThreadsOfItsOwn) {
  pid_t child = 0;
  OnPoolThread([&] {
    child = fork();
    if (child != 0) return;
    alarm(20);
    pid_t worker = 0;
    OnPoolThread([&] { worker = gettid(); });
    _exit(worker != gettid() && EachTaskRunsOnce(5) ? 0 : 1);
  });
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(PoolTest, StaysWithinTheAffinityMask) {
  const auto confined = [] {
    cpu_set_t one = {};
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof(one), &one);
    bool alone = HoneV1UsableCores() == 1;
    ForEach(4, [&](int) {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
      if (gettid() != getpid()) alone = false;
    });
    _exit(alone ? 0 : 1);
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(confined(), testing::ExitedWithCode(0), "");
}

TEST(KernelMemoryTest, IsWritableToItsEndAndGuardedOnBothSides) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  for (const int64_t bytes : {0, 100, 3 << 20}) {
    auto* memory = static_cast<char*>(HoneV1Allocate(bytes));
    ASSERT_NE(memory, nullptr);
    const int64_t mapped = HoneV1MappedBytes(bytes);
    EXPECT_GE(mapped, bytes);
    std::memset(memory, 1, mapped);
    EXPECT_DEATH(static_cast<volatile char*>(memory)[-1] = 1, "");
    EXPECT_DEATH(static_cast<volatile char*>(memory)[mapped] = 1, "");
    HoneV1Free(memory, bytes);
  }
  EXPECT_EQ(HoneV1Allocate(int64_t{1} << 60), nullptr);
}

}  // namespace
}  // namespace hone
