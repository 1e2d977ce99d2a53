// Random legal schedules of random workloads, compiled and run, against the interpreter.
// HONE_PROPERTY_CASES and HONE_PROPERTY_SEED set how many cases run and the first one's seed, and
// HONE_PROPERTY_GPU_CASES how many run on an emulated GPU.

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <set>

#include "builder_worker/compile.h"
#include "builder_worker/tile/lower.h"
#include "common/plan/make_plan.h"
#include "common/workload/parse.h"
#include "common/workload/print.h"
#include "tests/builder_worker/property/check.h"
#include "tests/builder_worker/property/emulated.h"
#include "tests/builder_worker/property/random_case.h"
#include "tests/builder_worker/property/random_decoder.h"
#include "tests/builder_worker/property/random_irregular.h"
#include "tests/builder_worker/property/random_sizes.h"
#include "tests/support/status_matchers.h"

namespace hone {
namespace {

constexpr int kDefaultCases = 150;
constexpr int kDefaultGpuCases = 60;
constexpr int kGpuCasesInBatch = 20;
constexpr int kSecondsPerCase = 120;

// An exception ends the child process, and does not carry on in its copy of the test.
absl::Status BuildAndCheck(const Case& test) noexcept {
  HONE_ASSIGN_OR_RETURN(const LoadedKernel kernel, Build(test));
  return Check(test, kernel);
}

// Checks in a child process, which a crash or a hang ends alone. If `verbose`, says what went
// wrong.
bool Passes(const Case& test, bool verbose) {
  const pid_t child = fork();
  HONE_CHECK(child >= 0);
  if (child == 0) {
    if (!verbose) close(STDERR_FILENO);
    alarm(kSecondsPerCase);
    const absl::Status status = BuildAndCheck(test);
    if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
    _exit(status.ok() ? 0 : 1);
  }
  int status = 0;
  HONE_CHECK(waitpid(child, &status, 0) == child);
  if (verbose && WIFSIGNALED(status)) std::fprintf(stderr, "%s\n", strsignal(WTERMSIG(status)));
  return status == 0;
}

// Takes away whole stages' steps and then single ones, as long as the case stays legal and fails.
Case Shrunk(Case test) {
  const auto remove = [&test](TensorId stage, size_t first, size_t count) {
    Case smaller = test;
    std::vector<Step>& steps = smaller.schedule.stages[stage];
    const auto start = steps.begin() + static_cast<ptrdiff_t>(first);
    steps.erase(start, start + static_cast<ptrdiff_t>(count));
    if (count > 0 && MakePlan(test.workload, smaller.schedule, test.target).ok() &&
        !Passes(smaller, /*verbose=*/false)) {
      test = std::move(smaller);
    }
  };
  const Schedule original = test.schedule;
  for (const auto& [stage, steps] : original.stages) remove(stage, 0, steps.size());
  for (const auto& [stage, steps] : original.stages) {
    for (size_t i = test.schedule.stages[stage].size(); i-- > 0;) remove(stage, i, 1);
  }
  std::erase_if(test.schedule.stages, [](const auto& stage) { return stage.second.empty(); });
  return test;
}

[[noreturn]] void ExitWithVerdict(const Case& test) {
  if (Passes(test, /*verbose=*/false)) _exit(0);
  const Case smaller = Shrunk(test);
  std::fprintf(stderr, "%s--- result\n", smaller.Description().c_str());
  Passes(smaller, /*verbose=*/true);
  _exit(1);
}

TEST(SchedulePropertyTest, EveryLegalScheduleComputesTheWorkload) {
  const uint64_t first = Setting("HONE_PROPERTY_SEED", 0);
  const uint64_t cases = Setting("HONE_PROPERTY_CASES", kDefaultCases);
  for (uint64_t seed = first; seed < first + cases; ++seed) {
    EXPECT_EXIT(ExitWithVerdict(RandomCase(seed)), testing::ExitedWithCode(0), "")
        << "seed " << seed;
  }
}

TEST(SchedulePropertyTest, TheDefaultCasesUseTheSpaceAndEveryStepOfACpu) {
  std::map<Verb, int> cases;
  int generated = 0;
  for (uint64_t seed = 0; seed < kDefaultCases; ++seed) {
    std::set<Verb> verbs;
    bool from_text = false;
    const Case test = RandomCase(seed);
    for (const auto& [stage, steps] : test.schedule.stages) {
      for (const Step& step : steps) {
        verbs.insert(step.verb);
        from_text |= step.line > 0;
      }
    }
    for (const Verb verb : verbs) ++cases[verb];
    generated += from_text ? 1 : 0;
  }
  EXPECT_GE(generated, kDefaultCases / 3);
  for (int number = 0; number <= static_cast<int>(Verb::kPrefetch); ++number) {
    const auto verb = static_cast<Verb>(number);
    EXPECT_GE(cases[verb], verb == Verb::kInstruction ? 2 : 8) << VerbName(verb);
  }
}

void CheckGpuCases(uint64_t count, Case (*make)(uint64_t seed)) {
  const uint64_t first = Setting("HONE_PROPERTY_SEED", 0);
  const uint64_t end = first + Setting("HONE_PROPERTY_GPU_CASES", count);
  for (uint64_t seed = first; seed < end;) {
    std::vector<Case> batch;
    for (; seed < end && batch.size() < kGpuCasesInBatch; ++seed) {
      batch.push_back(make(seed));
    }
    const absl::StatusOr<std::vector<LoadedKernel>> kernels = Emulate(batch);
    ASSERT_TRUE(kernels.ok()) << "seeds from " << batch[0].seed << ": " << kernels.status();
    for (size_t i = 0; i < batch.size(); ++i) {
      const absl::Status status = Check(batch[i], (*kernels)[i]);
      if (status.ok()) continue;
      ADD_FAILURE() << "seed " << batch[i].seed << ": " << status;
      EXPECT_EXIT(ExitWithVerdict(batch[i]), testing::ExitedWithCode(0), "");
    }
  }
}

TEST(SchedulePropertyTest, EveryLegalGpuScheduleComputesTheWorkload) {
  CheckGpuCases(kDefaultGpuCases, [](uint64_t seed) { return RandomGpuCase(seed); });
}

TEST(SchedulePropertyTest, EveryLegalGpuScheduleOnTensorCoresComputesTheProduct) {
  CheckGpuCases(kGpuCasesInBatch, RandomTensorCoreCase);
}

TEST(SizePropertyTest, EveryLegalGpuScheduleIsRightAcrossTheRange) {
  CheckGpuCases(kGpuCasesInBatch,
                [](uint64_t seed) { return RandomGpuCase(seed, RandomSourceWithSizes(seed)); });
}

TEST(SizePropertyTest, EveryLegalScheduleIsRightAcrossTheRange) {
  const uint64_t first = Setting("HONE_PROPERTY_SEED", 0);
  const uint64_t cases = Setting("HONE_PROPERTY_CASES", kDefaultCases / 2);
  for (uint64_t seed = first; seed < first + cases; ++seed) {
    EXPECT_EXIT(ExitWithVerdict(RandomCase(seed, RandomSourceWithSizes(seed))),
                testing::ExitedWithCode(0), "")
        << "seed " << seed;
  }
}

TEST(SizePropertyTest, TheDefaultCasesHaveBucketsAndEmptyTensors) {
  std::map<std::string, int> cases = {{"\nbucket ", 0}, {" in 0..", 0}, {"param L2 in", 0}};
  for (uint64_t seed = 0; seed < kDefaultCases / 2; ++seed) {
    const std::string description = RandomCase(seed, RandomSourceWithSizes(seed)).Description();
    for (auto& [text, count] : cases) count += description.find(text) != std::string::npos ? 1 : 0;
  }
  for (const auto& [text, count] : cases) EXPECT_GE(count, 5) << text;
}

TEST(DecoderPropertyTest, EveryLegalScheduleComputesTheWorkload) {
  const uint64_t first = Setting("HONE_PROPERTY_SEED", 0);
  const uint64_t cases = Setting("HONE_PROPERTY_CASES", kDefaultCases / 5);
  for (uint64_t seed = first; seed < first + cases; ++seed) {
    for (const auto source : {RandomBlockedProduct, RandomCachedAttention}) {
      EXPECT_EXIT(ExitWithVerdict(RandomCase(seed, source(seed))), testing::ExitedWithCode(0), "")
          << "seed " << seed;
    }
  }
}

TEST(IrregularPropertyTest, EveryLegalScheduleComputesTheWorkload) {
  const uint64_t first = Setting("HONE_PROPERTY_SEED", 0);
  const uint64_t cases = Setting("HONE_PROPERTY_CASES", kDefaultCases);
  for (uint64_t seed = first; seed < first + cases; ++seed) {
    EXPECT_EXIT(ExitWithVerdict(RandomCase(seed, RandomIrregularSource(seed))),
                testing::ExitedWithCode(0), "")
        << "seed " << seed;
  }
}

TEST(IrregularPropertyTest, EveryLegalGpuScheduleComputesTheWorkload) {
  CheckGpuCases(kDefaultGpuCases,
                [](uint64_t seed) { return RandomGpuCase(seed, RandomIrregularSource(seed)); });
}

TEST(IrregularPropertyTest, AWorkloadThatIsPrintedKeepsItsKey) {
  for (uint64_t seed = 0; seed < 1000; ++seed) {
    const std::string source = RandomIrregularSource(seed);
    const absl::StatusOr<Workload> workload = ParseWorkload(source);
    ASSERT_THAT(workload, IsOk()) << source;
    const std::string printed = PrintWorkload(WithCanonicalNames(*workload));
    const absl::StatusOr<Workload> again = ParseWorkload(printed);
    ASSERT_THAT(again, IsOk()) << source << printed;
    ASSERT_EQ(WorkloadKey(*again), WorkloadKey(*workload)) << source << printed;
  }
}

TEST(IrregularPropertyTest, TheDefaultCasesUseEveryFormOnBothDevices) {
  for (const bool on_gpu : {false, true}) {
    std::map<std::string, int> cases = {{".chains", 0}, {".first = ", 0},   {".count = ", 0},
                                        {".shares", 0}, {" the first ", 0}, {"reduced by *", 0}};
    for (uint64_t seed = 0; seed < (on_gpu ? kDefaultGpuCases : kDefaultCases); ++seed) {
      const Case test = (on_gpu ? RandomGpuCase : RandomCase)(seed, RandomIrregularSource(seed));
      const std::string program = tile::ProgramText(
          tile::Lower(Must(MakePlan(test.workload, test.schedule, test.target)), test.target));
      for (auto& [text, count] : cases) count += program.find(text) != std::string::npos ? 1 : 0;
    }
    for (const auto& [text, count] : cases) EXPECT_GE(count, 1) << text << " on a GPU: " << on_gpu;
  }
}

TEST(SchedulePropertyTest, TheDefaultGpuCasesUseWhatAGpuHas) {
  std::map<std::string, int> cases = {
      {"  mma_m16n8k16", 0},      {"  mma_m16n8k32", 0},   {"load_matrices<false>", 0},
      {"load_matrices<true>", 0}, {"  copy_async<16>", 0}, {"  copy_async<4>", 0},
      {"shuffle(v", 0},           {"_exchange + ", 0},     {"_shares + ", 0},
      {"= swizzle<", 0},          {"= load<4>", 0}};
  for (uint64_t seed = 0; seed < kDefaultGpuCases; ++seed) {
    const Case test = RandomGpuCase(seed);
    const std::string source =
        Must(ShowKernel(test.workload, test.schedule, test.target, KernelForm::kCuda));
    for (auto& [text, count] : cases) count += source.find(text) != std::string::npos ? 1 : 0;
  }
  for (const auto& [text, count] : cases) EXPECT_GE(count, 1) << text;
}

TEST(SchedulePropertyTest, TheDefaultGpuCasesOnTensorCoresUseEveryForm) {
  std::map<std::string, int> cases = {{"  mma_m16n8k8_tf32", 0},
                                      {"as round_factors", 0},
                                      {"the oldest fetch", 0},
                                      {" ? 0 : v", 0},  // This advances a ring's counter.
                                      {"_results + ", 0}};
  for (uint64_t seed = 0; seed < kGpuCasesInBatch; ++seed) {
    const Case test = RandomTensorCoreCase(seed);
    std::string all = test.Description();
    for (const KernelForm form : {KernelForm::kLoops, KernelForm::kCuda}) {
      all += Must(ShowKernel(test.workload, test.schedule, test.target, form));
    }
    for (auto& [text, count] : cases) count += all.find(text) != std::string::npos ? 1 : 0;
  }
  for (const auto& [text, count] : cases) EXPECT_GE(count, 1) << text;
}

TEST(SchedulePropertyTest, OneDroppedTermIsCaught) {
  const char* source = "param N = 1\ninput X: f32[999]\noutput S[] = sum[i:N](X[i])";
  const auto sum_of = [&](const char* terms) {
    return Case{.workload = Must(ParseWorkload(source, {{"N", terms}})), .target = HostTarget()};
  };
  const LoadedKernel short_one = Must(Build(sum_of("998")));
  const Recipe whole{.integers = {-3, 3}, .whole = true};
  EXPECT_THAT(RunOnce(sum_of("998"), short_one, whole, true), IsOk());
  EXPECT_THAT(RunOnce(sum_of("999"), short_one, whole, true),
              StatusIs(absl::StatusCode::kInternal, testing::HasSubstr("element 0 of S")));
}

}  // namespace
}  // namespace hone
