#include "runner_agent/timing/timer.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "tests/support/status_matchers.h"

namespace hone {
namespace {

// A noisy machine, on which the first burst of each round is 10% slow.
class SimulatedSandbox : public Sandbox {
 public:
  explicit SimulatedSandbox(double ratio) : ratio_(ratio) {}

  void* Input(DataSet /*set*/, TensorId /*tensor*/) override { return nullptr; }
  const void* Output(DataSet /*set*/, TensorId /*tensor*/) const override { return nullptr; }
  void Assign(Slot /*slot*/, KernelPtr /*kernel*/) override {}
  void SetSizes(std::span<const int64_t> /*sizes*/, bool /*poisons_scratch*/) override {}
  void Rest() override {}
  absl::StatusOr<Sample> Call(Slot /*slot*/, DataSet /*set*/, uint8_t /*poison*/,
                              absl::Duration /*limit*/) override {
    return absl::UnimplementedError("a timer makes no single calls");
  }

  absl::StatusOr<std::vector<Sample>> Time(std::span<const Burst> bursts,
                                           absl::Duration /*limit*/) override {
    std::vector<Sample> samples;
    for (const Burst& burst : bursts) {
      const bool candidate = burst.slot == Slot::kCandidate;
      const double seconds =
          noise_(random_) * (candidate ? ratio_ : 1) * (samples.empty() ? 1.1 : 1);
      const double lost = !candidate && interrupts_reference() ? 10 : 0;
      samples.push_back({seconds + lost, seconds + lost, lost});
    }
    return samples;
  }

  std::function<bool()> interrupts_reference = [] { return false; };

 private:
  double ratio_;
  std::mt19937 random_{1};  // NOLINT(cert-msc32-c,cert-msc51-cpp): a test repeats.
  std::lognormal_distribution<double> noise_{0, 0.05};
};

struct Winners {
  int count = 0;
  double mean_ratio = 0;
};

// Of 1,000 candidates that each take `ratio` times as long as the reference.
Winners WinnersOf(double ratio, double call_seconds) {
  SimulatedSandbox sandbox(ratio);
  const TimingOptions options = {.cancelled = [] { return false; }};
  Winners winners;
  for (int i = 0; i < 1000; ++i) {
    const Timing timing = Must(
        TimeAgainstReference(sandbox, options, {call_seconds}, call_seconds, CacheMode::kWarm));
    if (timing.wins) winners.mean_ratio += (timing.ratio - winners.mean_ratio) / ++winners.count;
  }
  return winners;
}

TEST(TimerTest, GoingSecondIsNoAdvantage) {
  for (const double call_seconds : {1e-5, 1e-2}) EXPECT_LT(WinnersOf(1, call_seconds).count, 10);
}

TEST(TimerTest, WinnersRatiosDoNotFlatterThem) {
  const Winners winners = WinnersOf(0.95, 1e-5);
  EXPECT_GT(winners.count, 600);
  EXPECT_NEAR(winners.mean_ratio, 0.95, 0.004);
}

TEST(TimerTest, ATimingIsRepeatedUntilTheLoadHasPassed) {
  SimulatedSandbox sandbox(2);
  sandbox.interrupts_reference = [count = 0]() mutable { return ++count <= 9; };
  RetimingBudget budget;
  const TimingOptions options = {.cancelled = [] { return false; }, .budget = &budget};
  const Timing timing = Must(TimeAgainstReference(sandbox, options, {2}, 1, CacheMode::kCold));
  EXPECT_FALSE(timing.disturbed);
  EXPECT_FALSE(timing.wins);
  EXPECT_NEAR(timing.ratio, 2, 0.4);
}

TEST(TimerTest, UnderALastingLoadTheRatioComesFromTheUndisturbedPairs) {
  SimulatedSandbox sandbox(2);
  sandbox.interrupts_reference = [count = 0]() mutable { return ++count % 3 != 0; };
  const TimingOptions options = {.repeats = 30, .cancelled = [] { return false; }};
  const Timing timing = Must(TimeAgainstReference(sandbox, options, {1e-5}, 1, CacheMode::kWarm));
  EXPECT_TRUE(timing.disturbed);
  EXPECT_FALSE(timing.wins);
  EXPECT_NEAR(timing.ratio, 2, 0.4);
}

TEST(TimerTest, RepeatsTakeHalfASecondAndThenAFifthOfTheTime) {
  RetimingBudget budget;
  const absl::Time start = absl::FromUnixSeconds(1000);
  const absl::Duration step = absl::Milliseconds(10);
  absl::Duration spent;
  for (absl::Time now = start; now < start + absl::Seconds(100); now += step) {
    if (!budget.Allows(now)) {
      EXPECT_GE(spent, absl::Milliseconds(500));
      continue;
    }
    budget.Spend(now, now + step);
    spent += step;
  }
  EXPECT_NEAR(absl::ToDoubleSeconds(spent), 20.4, 0.1);
}

}  // namespace
}  // namespace hone
