#include "runner_agent/runner.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/workload/parse.h"
#include "runner_agent/cpu/cpu_backend.h"
#include "runner_agent/device/failure.h"
#include "runner_agent/device/host_resources.h"
#include "runner_agent/sandbox_main.h"
#include "tests/support/status_matchers.h"

namespace hone {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr std::string_view kGate =
    "const W: f32[1000]\ninput X: f32[1000]\noutput Y[i:1000] = max(X[i] * W[i], 0)";

std::string Contents(const std::string& path) {
  std::ostringstream contents;
  contents << std::ifstream(path).rdbuf();
  return contents.str();
}

BatchEntry Planted(const std::string& name, Purpose purpose = Purpose::kTrial) {
  return {name, std::make_shared<Kernel>(Kernel{name, Contents(PLANTED_KERNELS), 4000, 4000}),
          purpose};
}

Batch BatchOf(std::string_view source, const std::string& baseline,
              const std::vector<std::string>& candidates) {
  Batch batch = {.workload = Must(ParseWorkload(source)),
                 .target = HostTarget(),
                 .baseline = Planted(baseline)};
  for (const std::string& name : candidates) batch.candidates.push_back(Planted(name));
  return batch;
}

MATCHER_P2(FailsWith, failure, message, "") {
  *result_listener << arg.id << ": " << arg.timing.status();
  return FailureOf(arg.timing.status()) == failure &&
         absl::StrContains(arg.timing.status().message(), message);
}

MATCHER(Passes, "") {
  *result_listener << arg.id << ": " << arg.timing.status();
  return arg.timing.ok() && !arg.timing->samples.empty();
}

class RunnerTest : public testing::Test {
 protected:
  std::vector<TrialResult> Run(const Batch& batch) {
    std::vector<TrialResult> results;
    status_ = runner_.Run(batch, [&](const TrialResult& result) { results.push_back(result); });
    return results;
  }

  Runner runner_{MakeCpuBackend()};
  absl::Status status_;
};

struct Fault {
  std::string kernel;
  Failure failure;
  std::string message;
};

class FaultTest : public RunnerTest, public testing::WithParamInterface<Fault> {};

TEST_P(FaultTest, IsCaughtAndTheNextKernelPasses) {
  const Fault& fault = GetParam();
  Batch batch = BatchOf(kGate, "plain", {fault.kernel, "parallel"});
  if (fault.failure == Failure::kTimeout) batch.options.call_limit = absl::Milliseconds(500);
  EXPECT_THAT(Run(batch), testing::ElementsAre(FailsWith(fault.failure, fault.message), Passes()));
}

INSTANTIATE_TEST_SUITE_P(
    Planted, FaultTest,
    testing::ValuesIn(std::vector<Fault>{
        {"missing", Failure::kLoad, "missing_prepare"},
        {"traps", Failure::kCrash, "SIGILL"},
        {"aborts", Failure::kCrash, "SIGABRT"},
        {"overflows_stack", Failure::kCrash, "SIGSEGV"},
        {"reads_const_tensor", Failure::kCrash, "SIGSEGV"},
        {"needs_alignment", Failure::kCrash, "misaligned"},
        {"hangs", Failure::kTimeout, "within 500ms"},
        {"writes_before_output", Failure::kOutOfBounds, "wrote to memory before Y: byte -4"},
        {"writes_after_output", Failure::kOutOfBounds, "wrote to memory after Y: byte 4000"},
        {"writes_far_after_output", Failure::kOutOfBounds, "after Y: byte 400000"},
        {"writes_before_scratch", Failure::kOutOfBounds, "before its scratch"},
        {"writes_after_scratch", Failure::kOutOfBounds, "after its scratch"},
        {"prepares_too_much", Failure::kOutOfBounds, "after its constants"},
        {"writes_input", Failure::kOutOfBounds, "byte 20 of X, which is read-only"},
        {"writes_constants", Failure::kOutOfBounds, "of its constants, which is read-only"},
        {"reads_after_input", Failure::kOutOfBounds, "read memory after X"},
        {"one_wrong_value", Failure::kWrongResult, "Y[617]"},
        {"skips_an_element", Failure::kWrongResult, "Y[617]"},
        {"uses_old_output", Failure::kWrongResult, "Y[617]"},
        {"uses_old_scratch", Failure::kWrongResult, "Y[617]"},
        {"loses_nan", Failure::kWrongResult, "infinities and NaNs"},
        {"opens_file", Failure::kForbiddenSyscall, "openat"},
        {"opens_socket", Failure::kForbiddenSyscall, "socket"},
    }),
    [](const auto& info) { return info.param.kernel; });

TEST_F(RunnerTest, OneDroppedTermOfALongSumIsCaughtOnEveryCandidate) {
  for (const auto& [file, name] :
       {std::pair{"edge/scalar_sum", "sum"}, std::pair{"norm", "norm"}}) {
    const std::string prefix = name;
    Batch batch = BatchOf(Contents(absl::StrCat(HONE_SOURCE_DIR "/workloads/", file, ".hone")),
                          prefix + "_in_order", {prefix + "_by_lanes", prefix + "_drops_term"});
    for (batch.seed = 0; batch.seed < 4; ++batch.seed) {
      EXPECT_THAT(Run(batch), testing::ElementsAre(
                                  Passes(), FailsWith(Failure::kWrongResult, "whole numbers")));
    }
  }
}

TEST_F(RunnerTest, AKernelThatIsWrongAtFewSizesIsCaught) {
  const Batch batch =
      BatchOf("param L in 0..1000\ninput X: f32[L]\noutput Y[i:L] = 2 * X[i]", "doubles",
              {"short_at_one_remainder", "long_at_one_remainder", "short_at_the_top",
               "writes_when_empty", "doubles"});
  EXPECT_THAT(Run(batch),
              testing::ElementsAre(FailsWith(Failure::kWrongResult, "at L=37, Y[36]"),
                                   FailsWith(Failure::kOutOfBounds, "at L=5, "),
                                   FailsWith(Failure::kWrongResult, "at L=1000, Y[999]"),
                                   FailsWith(Failure::kOutOfBounds, "at L=0, "), Passes()));
}

struct MagnitudeFault {
  std::string source, right, wrong, data;
};

TEST_F(RunnerTest, FaultsThatOnlyHugeOrTinyNumbersShowAreCaught) {
  const std::string input = "input X: f32[16, 32]\n";
  const std::string normalized =
      "Total[i:16] = sum[j:32](E[i, j])\noutput Y[i:16, j:32] = E[i, j] / Total[i]";
  const std::vector<MagnitudeFault> faults = {
      {"input E: f32[16, 32]\n" + normalized, "divides", "takes_reciprocal", "tiny inputs"},
      {input + "E[i:16, j:32] = exp(X[i, j])\n" + normalized, "exp_divides", "exp_takes_reciprocal",
       "exponentials are tiny"},
      {input +
           "input K: f32[32, 32]\nDot[i:16, j:32] = sum[k:32](X[i, k] * K[j, k])\n"
           "S[i:16, j:32] = Dot[i, j] * 0.3\nPeak[i:16] = max[j:32](S[i, j])\n"
           "E[i:16, j:32] = exp(S[i, j] - Peak[i])\n" +
           normalized,
       "softmax_rounds", "softmax_fuses", "huge inputs"}};
  for (const auto& [source, right, wrong, data] : faults) {
    Batch batch = BatchOf(source, right, {});
    batch.candidates = {Planted(wrong, Purpose::kCheck), Planted(right, Purpose::kCheck)};
    for (batch.seed = 0; batch.seed < 4; ++batch.seed) {
      EXPECT_THAT(Run(batch),
                  testing::ElementsAre(FailsWith(Failure::kWrongResult, data), Passes()));
      EXPECT_THAT(Run(BatchOf(source, wrong, {wrong})),
                  testing::ElementsAre(FailsWith(Failure::kWrongResult, data)));
    }
  }
}

TEST_F(RunnerTest, ABatchThatIsOutOfTimeStillReportsOneCandidate) {
  Batch batch = BatchOf(kGate, "plain", {"slow", "plain", "parallel"});
  batch.time_limit = absl::ZeroDuration();
  EXPECT_THAT(Run(batch), testing::ElementsAre(Passes()));
  EXPECT_THAT(status_, IsOk());
}

TEST_F(RunnerTest, AComparisonDoesNotDropAClearLoserEarly) {
  Batch batch = BatchOf(kGate, "plain", {});
  batch.incumbent = Planted("plain");
  batch.candidates = {Planted("slow", Purpose::kCompare)};
  const std::vector<TrialResult> results = Run(batch);
  ASSERT_THAT(results, testing::ElementsAre(Passes()));
  EXPECT_GE(results[0].timing->samples.size(), 5);
  EXPECT_GT(results[0].timing->ratio, 10);
  EXPECT_EQ(results[0].reference_id, "plain");
  EXPECT_FALSE(results[0].timing->wins);
}

TEST_F(RunnerTest, TimeThatAnyOfAKernelsThreadsLosesMarksItsTiming) {
  std::vector<std::jthread> load;
  for (const int core : AllowedCores()) {
    load.emplace_back([core](const std::stop_token& stop) {
      HONE_CHECK(PinToCores({core}).ok());
      while (!stop.stop_requested()) continue;
    });
  }
  for (const char* kernel : {"plain", "parallel"}) {
    Batch batch = BatchOf(kGate, "plain", {kernel});
    batch.options.min_seconds = 0.2;
    EXPECT_TRUE(Must(Run(batch).at(0).timing).disturbed) << kernel;
  }
}

TEST_F(RunnerTest, AKernelThatIsNoSharedObjectOrTooLargeFailsAlone) {
  Batch batch = BatchOf(kGate, "plain", {"plain", "plain", "parallel"});
  batch.candidates[0].kernel = std::make_shared<Kernel>(Kernel{"plain", std::string(100, 'x')});
  batch.candidates[1].kernel =
      std::make_shared<Kernel>(Kernel{"plain", Contents(PLANTED_KERNELS), 4000, int64_t{1} << 50});
  EXPECT_THAT(Run(batch),
              testing::ElementsAre(FailsWith(Failure::kLoad, "ELF"),
                                   FailsWith(Failure::kOutOfMemory, "1048576.00 GiB"), Passes()));
}

TEST_F(RunnerTest, AWrongBaselineIsReportedAndEndsTheBatch) {
  for (const std::string baseline : {"loses_nan", "skips_an_element", "one_wrong_value"}) {
    const std::vector<TrialResult> results = Run(BatchOf(kGate, baseline, {"plain", "parallel"}));
    ASSERT_THAT(results, testing::Not(IsEmpty()));
    EXPECT_EQ(results.back().id, baseline);
    EXPECT_THAT(results.back(), FailsWith(Failure::kWrongResult, "should be"));
  }
}

TEST_F(RunnerTest, AFailedIncumbentIsReportedAndReplaced) {
  Batch batch = BatchOf(kGate, "plain", {"slow"});
  batch.incumbent = Planted("traps");
  const std::vector<TrialResult> results = Run(batch);
  ASSERT_THAT(results, testing::ElementsAre(FailsWith(Failure::kCrash, "SIGILL"), Passes()));
  EXPECT_TRUE(results[1].timing->wins);
}

TEST_F(RunnerTest, AWinnerIsTheReferenceForTheRestOfTheBatchInEveryCacheMode) {
  for (const CacheMode cache : {CacheMode::kWarm, CacheMode::kCold, CacheMode::kModel}) {
    Batch batch = BatchOf(kGate, "plain", {"slow", "plain", "slow"});
    batch.target.cache = cache;
    const std::vector<TrialResult> results = Run(batch);
    ASSERT_THAT(results, testing::ElementsAre(Passes(), Passes(), Passes()));
    EXPECT_TRUE(results[0].timing->wins);
    EXPECT_EQ(results[0].reference_id, "");
    EXPECT_TRUE(results[1].timing->wins);
    EXPECT_LT(results[1].timing->ratio, 1);
    EXPECT_EQ(results[1].reference_id, "slow");
    EXPECT_FALSE(results[2].timing->wins);
    EXPECT_GT(results[2].timing->ratio, 1);
    EXPECT_EQ(results[2].reference_id, "plain");
  }
}

TEST_F(RunnerTest, AJobSetsTheRepeatsAndTheTimeLimit) {
  Batch batch = BatchOf(kGate, "slow", {"slow", "plain"});
  batch.options.repeats = 70;
  const std::vector<TrialResult> results = Run(batch);
  ASSERT_THAT(results, testing::ElementsAre(Passes(), Passes()));
  for (const TrialResult& result : results) EXPECT_GE(result.timing->samples.size(), 70);

  batch = BatchOf(kGate, "plain", {"slow"});
  batch.options.call_limit = absl::Microseconds(1);
  EXPECT_THAT(Run(batch), testing::ElementsAre(FailsWith(Failure::kTimeout, "1us")));
}

TEST_F(RunnerTest, TheTimeLimitIsForOneCallHoweverLongTheTiming) {
  Batch batch = BatchOf(kGate, "plain", {});
  batch.candidates.push_back(Planted("plain", Purpose::kMeasure));
  batch.options.call_limit = absl::Milliseconds(150);
  batch.options.min_seconds = 5;
  EXPECT_THAT(Run(batch), testing::ElementsAre(Passes()));
}

TEST_F(RunnerTest, MeasuringAndCheckingApplyTheStrictChecksToALoser) {
  for (const Purpose purpose : {Purpose::kMeasure, Purpose::kCheck}) {
    Batch batch = BatchOf(kGate, "plain", {});
    batch.incumbent = Planted("plain");
    batch.candidates = {Planted("loses_nan", purpose)};
    EXPECT_THAT(Run(batch), testing::ElementsAre(FailsWith(Failure::kWrongResult, "NaN")));
  }
}

TEST_F(RunnerTest, ACancelledTrialIsNoOutcome) {
  Batch batch = BatchOf(kGate, "plain", {"plain"});
  batch.options.cancelled = [asked = 0]() mutable { return ++asked > 1; };
  EXPECT_THAT(Run(batch), IsEmpty());
  EXPECT_THAT(status_, IsOk());
}

TEST_F(RunnerTest, DataIsRedrawnUntilOutputsAreFiniteOrARangeIsAskedFor) {
  Batch batch =
      BatchOf("input X: f32[1]\noutput Y[] = log(X[0])", "log_of_x", {"log_of_x_less_100"});
  for (batch.seed = 0; batch.seed < 4; ++batch.seed) {
    EXPECT_THAT(Run(batch), testing::ElementsAre(FailsWith(Failure::kWrongResult, "Y[]")));
  }

  const std::string shifted = "\noutput Y[] = log(X[0] - 100)";
  const std::string kernel = "log_of_x_less_100";
  EXPECT_THAT(Run(BatchOf("input X: f32[1]" + shifted, kernel, {kernel})), IsEmpty());
  EXPECT_THAT(status_, StatusIs(absl::StatusCode::kInvalidArgument,
                                AllOf(HasSubstr("'Y'"), HasSubstr("ranges"))));
  EXPECT_THAT(Run(BatchOf("input X: f32[1] in 101..200" + shifted, kernel, {kernel})),
              testing::ElementsAre(Passes()));
}

TEST_F(RunnerTest, AWorkloadTooLargeForMemoryIsRefusedWithBothNumbers) {
  Run(BatchOf("input X: f32[1000000, 1000000]\noutput Y[] = X[0, 0]", "plain", {"plain"}));
  EXPECT_THAT(status_, StatusIs(absl::StatusCode::kInvalidArgument,
                                ContainsRegex("needs 11175.87 GiB.* has [0-9.]+ GiB available")));
}

TEST_F(RunnerTest, ATargetWithMoreThreadsThanCoresIsRefused) {
  Batch batch = BatchOf(kGate, "plain", {"plain"});
  ++batch.target.threads;
  Run(batch);
  EXPECT_THAT(status_, StatusIs(absl::StatusCode::kFailedPrecondition, HasSubstr("cannot serve")));
}

class HostResourcesTest : public testing::Test {
 protected:
  ~HostResourcesTest() override { std::filesystem::remove_all(root); }

  // Replaces a file at once, since a runner may be reading it.
  void Write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories((root / path).parent_path());
    std::ofstream(root / "new") << text;
    std::filesystem::rename(root / "new", root / path);
  }

  const std::filesystem::path root = std::filesystem::path(std::getenv("HONE_LOCK_DIR")) / "root";
};

TEST_F(HostResourcesTest, StealOnOwnCoresAndThrottlingOfAnyCgroupAreWithheldTime) {
  EXPECT_EQ(WithheldCpuSeconds({0}, root), 0);
  Write("proc/stat",
        "cpu  1 2 3 4 5 6 7 900 0 0\ncpu0 1 2 3 4 5 6 7 100 0 0\n"
        "cpu1 1 2 3 4 5 6 7 300 0 0\ncpu10 1 2 3 4 5 6 7 500 0 0\nintr 5\n");
  EXPECT_DOUBLE_EQ(WithheldCpuSeconds({0, 10}, root), 6);

  Write("proc/self/cgroup", "3:cpuset:/b\n2:cpu,cpuacct:/a\n0::/job/step\n");
  Write("sys/fs/cgroup/job/cpu.stat", "nr_throttled 4\nthrottled_usec 500000\n");
  Write("sys/fs/cgroup/cpu/a/cpu.stat", "nr_throttled 4\nthrottled_time 250000000\n");
  Write("sys/fs/cgroup/cpu/b/cpu.stat", "throttled_time 9000000000\n");
  EXPECT_DOUBLE_EQ(WithheldCpuSeconds({1}, root), 3.75);
}

TEST_F(HostResourcesTest, WithheldTimeIsLostTimeOfTheSamples) {
  const Batch batch = BatchOf(kGate, "plain", {});
  Write("proc/self/cgroup", "0::/\n");
  const std::unique_ptr<Backend> backend = MakeCpuBackend(root);
  const std::unique_ptr<Sandbox> sandbox = Must(backend->Open(batch.workload, batch.target));
  sandbox->Assign(Slot::kCandidate, batch.baseline.kernel);
  const std::jthread throttler([&](const std::stop_token& stop) {
    for (int64_t hours = 1; !stop.stop_requested(); ++hours) {
      Write("sys/fs/cgroup/cpu.stat", absl::StrCat("throttled_usec ", hours * 3'600'000'000));
      absl::SleepFor(absl::Milliseconds(1));
    }
  });
  const Burst burst = {Slot::kCandidate, 0, 0.3};
  const Sample sample = Must(sandbox->Time({&burst, 1}, absl::Minutes(1))).at(0);
  EXPECT_GE(sample.lost_seconds, sample.elapsed_seconds);
}

TEST_F(HostResourcesTest, TheTightestMemoryOfTheMachineAndItsCgroupsCounts) {
  Write("proc/meminfo", "MemTotal: 99 kB\nMemAvailable:   50 kB\n");
  EXPECT_EQ(AvailableHostBytes(root), 50 * 1024);

  Write("proc/self/cgroup", "4:memory:/a\n0::/job/step\n");
  Write("sys/fs/cgroup/job/step/memory.max", "max\n");
  Write("sys/fs/cgroup/job/memory.max", "40000\n");
  Write("sys/fs/cgroup/job/memory.stat", "anon 1000\nfile 30000\nshmem 500\n");
  EXPECT_EQ(AvailableHostBytes(root), 38500);

  Write("sys/fs/cgroup/memory/a/memory.limit_in_bytes", "20000\n");
  EXPECT_EQ(AvailableHostBytes(root), 20000);
}

}  // namespace
}  // namespace hone

int main(int argc, char** argv) {
  hone::ServeIfSandboxChild(argc, argv);
  testing::InitGoogleMock(&argc, argv);
  std::string folder = testing::TempDir() + "hone-runner-XXXXXX";
  HONE_CHECK(mkdtemp(folder.data()) != nullptr);
  setenv("HONE_LOCK_DIR", folder.c_str(), 1);
  const int status = RUN_ALL_TESTS();
  std::error_code ignored;
  std::filesystem::remove_all(folder, ignored);
  return status;
}
