// The runner on the test driver. Planted faults are the GPU check's, in tests/e2e/test_gpu.py.

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>

#include "gpu_check/planted.h"
#include "runner_agent/cuda/cuda_backend.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_driver/machine.h"

namespace hone {
namespace {

class GpuRunnerTest : public testing::Test {
 protected:
  GpuRunnerTest() {
    const std::filesystem::path folder = std::filesystem::path(HONE_TEST_DRIVER).parent_path();
    setenv("LD_LIBRARY_PATH", folder.c_str(), 1);  // For children.
    setenv("HONE_EMULATION_CACHE", std::getenv("HONE_LOCK_DIR"), 1);
    HONE_CHECK(dlopen(HONE_TEST_DRIVER, RTLD_NOW) != nullptr);
    nvml_ = static_cast<test_driver::NvmlScript*>(
        dlsym(dlopen((folder / "libnvidia-ml.so.1").c_str(), RTLD_NOW), "HoneTestNvml"));
    *nvml_ = {.processes = 1};
  }

  ~GpuRunnerTest() override {
    for (const char* name : {"HONE_TEST_GPU_MIB", "HONE_TEST_COMPUTE_MODE", "HONE_TEST_MIG",
                             "HONE_TEST_GPUS", "HONE_TEST_FIXED_TIMES"})
      unsetenv(name);
  }

  Batch Start(const std::vector<std::string>& names) {
    std::unique_ptr<Backend> backend = Must(MakeCudaBackend(0));
    Batch batch = Must(PlantedBatch(backend->target(), names));
    runner_.emplace(std::move(backend));
    return batch;
  }

  std::vector<TrialResult> Run(const Batch& batch) {
    std::vector<TrialResult> results;
    status_ = runner_->Run(batch, [&](const TrialResult& result) { results.push_back(result); });
    return results;
  }

  // Whether a trial with a single timing is marked as disturbed, and how often it was timed.
  std::pair<bool, int> TimeOnce(Batch batch) {
    batch.candidates[0].purpose = Purpose::kCheck;
    batch.options.repeats = 1;
    nvml_->readings = 0;
    const std::vector<TrialResult> results = Run(batch);
    EXPECT_THAT(results.at(0).timing, IsOk());
    return {results[0].timing->disturbed, nvml_->readings / 2};
  }

  test_driver::NvmlScript* nvml_;
  std::optional<Runner> runner_;
  absl::Status status_;
};

TEST_F(GpuRunnerTest, CandidatesAlternateWithTheBestInEveryCacheMode) {
  Batch batch = Start({"plain", "wide"});
  EXPECT_EQ(TargetText(batch.target),
            "cuda:sm_90:cache=warm:gpu=Test-GPU-90:multiprocessors=9:emulated=1");
  for (const CacheMode cache : {CacheMode::kWarm, CacheMode::kCold, CacheMode::kModel}) {
    batch.target.cache = cache;
    const std::vector<TrialResult> results = Run(batch);
    ASSERT_EQ(results.size(), 2) << status_;
    ASSERT_THAT(results[1].timing, IsOk());
    EXPECT_EQ(results[0].limits->operations_per_second, 9 * 128 * 2 * 1.8e9);
    EXPECT_EQ(results[1].reference_id, "plain");
    EXPECT_GT(results[1].timing->ratio, 0);
  }
}

TEST_F(GpuRunnerTest, AnEmulatedGpuServesNoRealTarget) {
  Batch batch = Start({"plain"});
  batch.target.emulated = false;
  EXPECT_THAT(Run(batch), testing::IsEmpty());
  EXPECT_THAT(status_,
              StatusIs(absl::StatusCode::kFailedPrecondition, testing::HasSubstr("cannot serve")));
}

TEST_F(GpuRunnerTest, ADisturbedTimingIsTakenAgainAndMarkedOnlyIfThatDoesNotHelp) {
  const Batch batch = Start({"plain"});
  using testing::Ge;
  using testing::Pair;
  EXPECT_THAT(TimeOnce(batch), Pair(false, Ge(1)));

  // Each new runner has the whole budget for timing again.
  nvml_->slow_readings = 1;
  EXPECT_THAT(TimeOnce(Start({"plain"})), Pair(false, Ge(2)));
  nvml_->idle_readings = 1;
  EXPECT_THAT(TimeOnce(Start({"plain"})), Pair(false, Ge(2)));

  nvml_->slow_readings = 1 << 30;
  EXPECT_TRUE(TimeOnce(batch).first);
  nvml_->slow_readings = 0;
  nvml_->processes = 2;
  EXPECT_TRUE(TimeOnce(batch).first);
  nvml_->processes = 1;
  EXPECT_FALSE(TimeOnce(batch).first);
}

TEST_F(GpuRunnerTest, AColdTimeHoldsNeitherTheFlushNorTheLaunchOfAGraph) {
  setenv("HONE_TEST_FIXED_TIMES", "1", 1);
  Batch batch = Start({"plain"});
  for (const CacheMode cache : {CacheMode::kCold, CacheMode::kModel}) {
    batch.target.cache = cache;
    EXPECT_THAT(Must(Run(batch).at(0).timing).samples,
                testing::Each(testing::DoubleNear(test_driver::kKernelSeconds, 1e-8)));
  }
}

TEST_F(GpuRunnerTest, AMigInstanceHasItsOwnLockMemoryAndProcesses) {
  setenv("HONE_TEST_MIG", "1", 1);
  setenv("HONE_TEST_GPUS", "90 90", 1);
  setenv("HONE_TEST_GPU_MIB", "64", 1);
  EXPECT_NE(Must(MakeCudaBackend(0))->own_lock(), Must(MakeCudaBackend(1))->own_lock());
  EXPECT_LE(Must(MakeCudaBackend(1))->AvailableBytes(), 64 << 20);
  const Batch batch = Start({"plain"});
  EXPECT_FALSE(TimeOnce(batch).first);
  // Only the whole card knows that it is hot.
  nvml_->slow_readings = 1 << 30;
  EXPECT_TRUE(TimeOnce(batch).first);
}

TEST_F(GpuRunnerTest, AGpuThatAdmitsOneProcessHasOneChildAtATime) {
  setenv("HONE_TEST_COMPUTE_MODE", "3", 1);
  Batch batch = Start({"plain"});
  nvml_->processes = 2;  // Which two children would explain.
  for (const int seed : {1, 2, 1}) {
    batch.seed = seed;
    EXPECT_TRUE(TimeOnce(batch).first);
  }
}

TEST_F(GpuRunnerTest, TooLittleMemoryCostsAKernelItsTrialAndRefusesAWorkload) {
  setenv("HONE_TEST_GPU_MIB", "1", 1);
  Batch batch = Start({"wide", "plain"});
  Kernel large = *batch.candidates[0].kernel;
  large.scratch_bytes = 2 << 20;
  batch.candidates[0].kernel = std::make_shared<Kernel>(large);
  const std::vector<TrialResult> results = Run(batch);
  ASSERT_EQ(results.size(), 2) << status_;
  EXPECT_EQ(FailureOf(results[0].timing.status()), Failure::kOutOfMemory);
  EXPECT_THAT(results[1].timing, IsOk());

  batch.target.cache = CacheMode::kCold;
  Run(batch);
  EXPECT_THAT(status_, StatusIs(absl::StatusCode::kInvalidArgument,
                                testing::ContainsRegex("out of memory for flushing.*smaller")));
}

}  // namespace
}  // namespace hone
