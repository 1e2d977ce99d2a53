// Random forms of attention, in blocks of keys and under random schedules, against the interpreter.
// HONE_PROPERTY_CASES and HONE_PROPERTY_GPU_CASES set how many cases run, and HONE_PROPERTY_SEED
// the first one's seed.

#include <gtest/gtest.h>

#include <algorithm>
#include <ranges>
#include <vector>

#include "absl/strings/match.h"
#include "common/plan/make_plan.h"
#include "common/rewrite/in_f64.h"
#include "common/workload/parse.h"
#include "tests/builder_worker/compile/cases.h"
#include "tests/builder_worker/property/check.h"
#include "tests/builder_worker/property/emulated.h"
#include "tests/builder_worker/property/random_attention.h"
#include "tests/support/status_matchers.h"

namespace hone {
namespace {

constexpr uint64_t kCpuCases = 24;
constexpr uint64_t kGpuCases = 12;

auto SeedsFor(const char* setting, uint64_t usual) {
  const uint64_t first = Setting("HONE_PROPERTY_SEED", 0);
  return std::views::iota(first, first + Setting(setting, usual));
}

TEST(AttentionPropertyTest, EveryCpuScheduleComputesIt) {
  for (const uint64_t seed : SeedsFor("HONE_PROPERTY_CASES", kCpuCases)) {
    const Case test = RandomAttentionCase(seed);
    const absl::StatusOr<LoadedKernel> kernel = Build(test);
    EXPECT_THAT(kernel.ok() ? Check(test, *kernel) : kernel.status(), IsOk()) << test.Description();
  }
}

TEST(AttentionPropertyTest, EveryGpuScheduleComputesIt) {
  constexpr size_t kCompiledTogether = 12;
  std::vector<Case> all;
  for (const uint64_t seed : SeedsFor("HONE_PROPERTY_GPU_CASES", kGpuCases)) {
    all.push_back(RandomAttentionCase(seed, Device::kCuda));
  }
  for (const char* form : {"as online_softmax", "as split_softmax", "instruction mma", "param N in",
                           "G = 2", "j <= i", " at t by ", "Mix_dot3"}) {
    const auto has_form = [&](const Case& test) {
      return absl::StrContains(test.Description(), form);
    };
    EXPECT_TRUE(std::ranges::any_of(all, has_form)) << "no case has " << form;
  }
  for (size_t first = 0; first < all.size(); first += kCompiledTogether) {
    const auto cases =
        std::span(all).subspan(first, std::min(kCompiledTogether, all.size() - first));
    const std::vector<LoadedKernel> kernels = Must(Emulate(cases));
    for (size_t i = 0; i < cases.size(); ++i) {
      EXPECT_THAT(Check(cases[i], kernels[i]), IsOk()) << cases[i].Description();
    }
  }
}

// The masks hide whole blocks and whole rows, which must give the same zeros and the same NaNs.
TEST(AttentionPropertyTest, InF64AVariantEqualsItsOriginal) {
  for (const uint64_t seed : SeedsFor("HONE_PROPERTY_CASES", kCpuCases)) {
    const Case test = RandomAttentionVariant(seed);
    SizePoint point;
    for (const Size& size : test.workload.sizes) {
      point.push_back(size.low + static_cast<int64_t>(seed * 7 % (size.high - size.low + 1)));
    }
    const auto values = [&](const Workload& workload) {
      return Interpret(rewrite::InF64(AtPoint(workload, point)), {.reals = {-2, 2}}, seed);
    };
    ASSERT_THAT(values(Must(ApplyRewrites(test.workload, test.schedule.rewrites))),
                testing::Pointwise(testing::NanSensitiveDoubleNear(1e-11), values(test.workload)))
        << test.Description();
  }
}

TEST(AttentionTest, ThePassesMustAddTheTermsOfAScoreInOneOrder) {
  const auto plan = [](const std::string& steps) {
    const Case test = CaseOf("attention", {{"L", "48"}},
                             "rewrite Mix as split_softmax by 16\n" + steps, HostTarget());
    return MakePlan(test.workload, test.schedule, test.target).status();
  };
  EXPECT_THAT(plan("Mix_dot1: split d by 8\nMix_dot2: split d by 8; pack K at t"), IsOk());
  EXPECT_THAT(plan("Mix_dot1: split d by 8\nMix_dot2: split d by 4"),
              StatusIs(absl::StatusCode::kInvalidArgument,
                       testing::HasSubstr("line 3: 'Mix_dot2' repeats the sum 'Mix_dot1'")));
}

TEST(AttentionTest, WhatIsNotQuiteAttentionIsRefusedWithTheReason) {
  const auto refusal = [](const std::string& exp, const std::string& more = "") {
    const Workload workload = Must(ParseWorkload(R"(input Q: f32[40, 8]
input K: f32[40, 8]
S[i:40, j:40] = sum[d:8](Q[i, d] * K[j, d])
Peak[i:40] = max[j:40](S[i, j])
Exp[i:40, j:40] = )" + exp + R"(
output Y[i:40, d:8] = sum[j:40](Exp[i, j] * K[j, d])
)" + more));
    const RewriteStep step{"online_softmax", 5, {16}};
    return ApplyRewrites(workload, {&step, 1}).status();
  };
  const auto says = [](const char* text) {
    return StatusIs(absl::StatusCode::kInvalidArgument, testing::HasSubstr(text));
  };
  EXPECT_THAT(refusal("exp(S[i, j] - Peak[i])"), IsOk());
  EXPECT_THAT(refusal("exp(S[i, j] - Peak[j])"), says("not values times exp(score - peak)"));
  EXPECT_THAT(refusal("exp((S[i, j] - Peak[i]) * -1)"), says("not values times exp(score - peak)"));
  EXPECT_THAT(refusal("exp(S[j, i] - Peak[i])"), says("the greatest of the same row"));
  EXPECT_THAT(refusal("exp(S[i, j] - Peak[i]) if j < i else 0"),
              says("the greatest of the same row"));
  EXPECT_THAT(refusal("exp(S[i, j] - Peak[i]) / Peak[i]"), says("not divided by their own sum"));
  EXPECT_THAT(refusal("exp(S[i, j] - Peak[i])", "output Z[i:40] = Exp[i, i]"),
              says("other stages need 'S' too"));
}

}  // namespace
}  // namespace hone
