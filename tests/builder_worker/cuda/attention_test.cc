// The default schedules of long attention, as far as they can be judged without a GPU.

#include "builder_worker/cuda/nvrtc.h"
#include "common/plan/make_plan.h"
#include "tests/builder_worker/cuda/counts.h"
#include "tests/builder_worker/cuda/gpu_cases.h"
#include "tests/builder_worker/property/emulated.h"

namespace hone {
namespace {

class LongAttentionTest : public testing::TestWithParam<std::tuple<std::string, std::string>> {};

TEST_P(LongAttentionTest, IsOneLaunchWithoutScratchSpillsOrConflicts) {
  const auto& [name, model] = GetParam();
  const Case test = Untuned(name, {{"L", "8192"}}, GpuNamed(model));
  const Plan plan = Must(MakePlan(test.workload, test.schedule, test.target));
  EXPECT_EQ(plan.run.size(), 1);
  EXPECT_EQ(std::ranges::count(plan.buffers, BufferScope::kScratch, &Buffer::scope), 0);

  // The same schedule on two shorter sequences has the same conflicts for each row, so none of them
  // is in a loop over the keys.
  const auto count = [&](const char* length) {
    const Case shorter = CaseOf(name, {{"H", "2"}, {"L", length}}, "", test.target);
    return Must(CountAccesses(shorter.workload, test.schedule, test.target, /*blocks=*/64));
  };
  const emulation::AccessCounts counts = count("256");
  EXPECT_EQ(count("512").bank_conflicts, 2 * counts.bank_conflicts);
  EXPECT_LE(counts.stores.Ratio(), 1.25);

  if (const auto found = cuda::DescribeNvrtc(); !found.ok()) GTEST_SKIP() << found.status();
  const CodeCounts code = Must(CountCode(test.workload, test.schedule, test.target));
  EXPECT_EQ(code.spilled_bytes, 0);
  EXPECT_EQ(code.main_loop.has_value(), name == "attention_f16") << "a loop on tensor cores";
}

INSTANTIATE_TEST_SUITE_P(, LongAttentionTest,
                         testing::Values(std::tuple("attention", "sm_80"),
                                         std::tuple("attention", "sm_90:math=fast"),
                                         std::tuple("attention_f16", "sm_90"),
                                         std::tuple("attention_f16", "sm_80:math=fast")));

TEST(ShortenedAttentionTest, TheDefaultsForALongSequenceAgreeWithTheInterpreter) {
  std::vector<Case> tests;
  for (const auto& [name, math] :
       {std::pair("attention_f16", "ieee"), std::pair("attention_f16", "fast"),
        std::pair("attention", "tf32")}) {
    const Target target = Emulated(absl::StrCat("sm_80:math=", math));
    tests.push_back(CaseOf(name, {{"H", "2"}, {"L", "128"}, {"D", "16"}}, "", target));
    tests.back().schedule = Untuned(name, {{"L", "8192"}, {"D", "16"}}, target).schedule;
  }
  const std::vector<LoadedKernel> kernels = Must(Emulate(tests));
  for (size_t i = 0; i < tests.size(); ++i) {
    EXPECT_THAT(RunOnce(tests[i], kernels[i], {.reals = {-2, 2}}, true), IsOk())
        << tests[i].Description();
  }
}

// A query sees 128 keys however long the sequence is, and no block reads the others.
TEST(MaskedAttentionTest, BlocksOfKeysThatAreMaskedAreNotRead) {
  const Target target = GpuNamed("sm_80:math=fast");
  const Schedule schedule =
      Untuned("attention_f16", {{"L", "8192"}, {"D", "16"}, {"W", "128"}}, target).schedule;
  const Case test =
      CaseOf("attention_f16", {{"H", "2"}, {"L", "1024"}, {"D", "16"}, {"W", "128"}}, "", target);
  const emulation::AccessCounts counts =
      Must(CountAccesses(test.workload, schedule, target, /*blocks=*/64));
  constexpr int64_t kSectorsOfTensor = 2 * 1024 * 16 * 2 / 32;
  EXPECT_LE(counts.loads.ideal, 7 * kSectorsOfTensor);
  EXPECT_GE(counts.loads.ideal, 3 * kSectorsOfTensor);
}

}  // namespace
}  // namespace hone
