// Random convolutions under random rewrites and schedules, against the interpreter.
// HONE_PROPERTY_CASES and HONE_PROPERTY_SEED set how many cases run and the first one's seed.

#include <gtest/gtest.h>

#include <cmath>
#include <map>
#include <numeric>
#include <vector>

#include "absl/strings/match.h"
#include "common/rewrite/in_f64.h"
#include "common/rewrite/toom_cook.h"
#include "common/workload/parse.h"
#include "tests/builder_worker/property/check.h"
#include "tests/builder_worker/property/emulated.h"
#include "tests/builder_worker/property/random_convolution.h"
#include "tests/support/status_matchers.h"

namespace hone {
namespace {

using testing::HasSubstr;

constexpr uint64_t kDefaultCases = 60;

std::vector<uint64_t> Seeds() {
  std::vector<uint64_t> seeds(Setting("HONE_PROPERTY_CASES", kDefaultCases));
  std::iota(seeds.begin(), seeds.end(), Setting("HONE_PROPERTY_SEED", 0));
  return seeds;
}

TEST(RewritePropertyTest, EveryScheduleOfAVariantComputesIt) {
  for (const uint64_t seed : Seeds()) {
    const Case test = RandomRewriteCase(seed);
    const absl::StatusOr<LoadedKernel> kernel = Build(test);
    EXPECT_THAT(kernel.ok() ? Check(test, *kernel) : kernel.status(), IsOk()) << test.Description();
  }
}

TEST(RewritePropertyTest, SoDoesEveryGpuSchedule) {
  std::vector<Case> cases;
  for (const uint64_t seed : Seeds()) {
    if (seed % 10 == 0 || seed % 15 == 3) cases.push_back(RandomRewriteCase(seed, Device::kCuda));
  }
  const std::vector<LoadedKernel> kernels = Must(Emulate(cases));
  for (size_t i = 0; i < cases.size(); ++i) {
    EXPECT_THAT(Check(cases[i], kernels[i]), IsOk()) << cases[i].Description();
  }
}

TEST(RewritePropertyTest, InF64AVariantEqualsItsOriginalAndLosesNoNan) {
  for (const uint64_t seed : Seeds()) {
    const Case test = RandomRewriteCase(seed);
    SizePoint point;
    for (const Size& size : test.workload.sizes)
      point.push_back(size.low + (seed / 4 % (size.high - size.low + 1)));
    const Workload original = rewrite::InF64(AtPoint(test.workload, point));
    const Workload variant =
        rewrite::InF64(AtPoint(Must(ApplyRewrites(test.workload, test.schedule.rewrites)), point));
    Recipe recipe{.reals = {-1, 1}};
    const std::vector<double> finite = Interpret(original, recipe, seed);
    ASSERT_THAT(Interpret(variant, recipe, seed),
                testing::Pointwise(testing::DoubleNear(1e-11), finite))
        << test.Description();

    recipe.extremes = 0.001;
    const std::vector<double> expected = Interpret(original, recipe, seed);
    const std::vector<double> actual = Interpret(variant, recipe, seed);
    for (size_t i = 0; i < expected.size(); ++i) {
      ASSERT_TRUE(std::isfinite(expected[i]) || !std::isfinite(actual[i])) << test.Description();
    }
  }
}

TEST(RewritePropertyTest, TheDefaultCasesHaveEveryKindOfVariant) {
  std::map<std::string, int> cases = {
      {"as polyphase", 0}, {"as overlap_add", 0}, {"as strassen", 0},           {"as separate", 0},
      {"Conv_data2", 0},   {"by 1, ", 0},         {"param L1 in", 0},           {"x*2", 0},
      {"r*2", 0},          {"at Conv_tiles", 0},  {"epilogue of Conv_tiles", 0}};
  for (uint64_t seed = 0; seed < kDefaultCases; ++seed) {
    const std::string description = RandomRewriteCase(seed).Description();
    for (auto& [text, count] : cases) count += absl::StrContains(description, text) ? 1 : 0;
  }
  for (const auto& [text, count] : cases) EXPECT_GE(count, 1) << text;
}

TEST(ToomCookTest, EveryAlgorithmIsExactInF32AndComputesTheConvolution) {
  int algorithms = 0;
  for (int stride = 1; stride <= 3; ++stride) {
    for (int taps = stride + 1; taps <= 7 * stride; ++taps) {
      for (int tile = 2; const auto found = rewrite::ToomCook(tile, taps, stride); ++tile) {
        ++algorithms;
        const auto& [data, filter, divisors, outputs] = *found;
        for (const rewrite::Matrix& matrix : {data, filter, {divisors}, outputs}) {
          for (const std::vector<double>& row : matrix) {
            for (const double value : row) ASSERT_EQ(static_cast<float>(value), value);
          }
        }
        for (int all = 0; all < tile * taps * std::ssize(data[0]); ++all) {
          const int output = all % tile;
          const int tap = all / tile % taps;
          const int input = all / tile / taps;
          double weight = 0;
          for (size_t p = 0; p < data.size(); ++p) {
            weight += outputs[output][p] * filter[p][tap] * data[p][input] / divisors[p];
          }
          ASSERT_NEAR(weight, input == (output * stride) + tap ? 1 : 0, 1e-12);
        }
      }
    }
  }
  EXPECT_GT(algorithms, 100);
}

absl::Status Refusal(const std::string& source, const RewriteStep& step) {
  return ApplyRewrites(Must(ParseWorkload(source)), {&step, 1}).status();
}

TEST(RewriteTest, ARewriteThatDoesNotFitSaysWhy) {
  const auto convolution = [](const char* type, const char* term) {
    return absl::StrCat("input X: ", type, "[40, 512]\nconst F: ", type, "[5, 512]\n",
                        "output Y[i:30] = sum[r:5, c:512](", term, ")");
  };
  const std::string plain = convolution("f32", "X[i + r, c] * F[r, c]");
  const auto says = [](const char* text) {
    return StatusIs(absl::StatusCode::kInvalidArgument, HasSubstr(text));
  };
  EXPECT_THAT(Refusal(plain, {"winograd", 2, {4}}), IsOk());
  EXPECT_THAT(Refusal(plain, {"winograd", 2, {5}}), says("needs over 8 points"));
  EXPECT_THAT(Refusal(plain, {"winograd", 2, {0}}), says("does not fit in i"));
  EXPECT_THAT(Refusal(plain, {"winograd", 2, {2, 2}}), says("a number for each"));
  EXPECT_THAT(Refusal(plain, {"winograd", 0, {2}}), says("there is no rewrite"));
  EXPECT_THAT(Refusal(convolution("f32", "X[i + r, c] * f32(i) * F[r, c]"), {"winograd", 2, {2}}),
              says("sliding window"));
  EXPECT_THAT(Refusal(convolution("i8", "f32(X[i + r, c]) * f32(F[r, c])"), {"winograd", 2, {2}}),
              says("must stay exact"));
  EXPECT_THAT(Refusal("input X: f32[8, 8, 2048]\nconst F: f32[3, 3, 2048]\n"
                      "output Y[i:6, j:6] = sum[r:3, s:3, c:2048](X[i + r, j + s, c] * F[r, s, c])",
                      {"winograd", 2, {6, 6}}),
              says("would err by about 4e-05"));
}

}  // namespace
}  // namespace hone
