// Random schedules of the kinds of workload where a small liberty gives a wrong answer, or where
// planning can run away. Each is checked on the data that shows it, on a CPU and an emulated GPU.

#include <gtest/gtest.h>

#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "tests/builder_worker/property/check.h"
#include "tests/builder_worker/property/emulated.h"
#include "tests/builder_worker/property/random_case.h"
#include "tests/support/status_matchers.h"

namespace hone {
namespace {

class Draws {
 public:
  explicit Draws(uint64_t seed) : random_(seed) {}

  int Between(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }
  const char* OneOf(std::initializer_list<const char*> choices) {
    return choices.begin()[random_() % choices.size()];
  }

 private:
  std::mt19937_64 random_;
};

// Sums of small whole numbers are exact, so one lost term shows.
const Recipe kWhole{.integers = {-3, 3}, .whole = true};

using SourceMaker = std::string (*)(Draws& draws, bool emulated);

void CheckRandomCases(SourceMaker make_source, int cpu_cases, int gpu_cases,
                      std::initializer_list<Recipe> recipes) {
  const auto check = [&](const Case& test, const LoadedKernel& kernel) {
    for (const Recipe& recipe : recipes) {
      EXPECT_THAT(RunOnce(test, kernel, recipe, test.seed % 2 == 0), IsOk()) << test.Description();
    }
  };
  std::vector<Case> emulated;
  for (int seed = 0; seed < cpu_cases + gpu_cases; ++seed) {
    Draws draws(seed);
    if (seed < gpu_cases) {
      emulated.push_back(RandomGpuCase(seed, make_source(draws, /*emulated=*/true)));
    } else {
      const Case test = RandomCase(seed, make_source(draws, /*emulated=*/false));
      check(test, Must(Build(test)));
    }
  }
  const std::vector<LoadedKernel> kernels = Must(Emulate(emulated));
  for (size_t i = 0; i < emulated.size(); ++i) check(emulated[i], kernels[i]);
}

// A product that one reader takes the maximum of, and another subtracts that maximum from.
std::string ScaledSoftmax(Draws& draws, bool /*emulated*/) {
  return absl::Substitute(R"(param M = $0, N = $1
input X: f32[M, N]
Scaled[i:M, j:N] = $2
Peak[i:M] = max[j:N](Scaled[i, j])
Exp[i:M, j:N] = exp(Scaled[i, j] - Peak[i])
Total[i:M] = sum[j:N](Exp[i, j])
output Y[i:M, j:N] = Exp[i, j] / Total[i]
output Zero[i:M] = sum[j:N](Scaled[i, j] - Scaled[i, j])
)",
                          draws.Between(1, 9), draws.Between(2, 70),
                          draws.OneOf({"X[i, j] * 0.1443", "X[i, j] * X[i, 0]", "X[i, j] / 7"}));
}

TEST(DelicatePropertyTest, AnElementHasOneValueForAllItsReaders) {
  CheckRandomCases(ScaledSoftmax, 20, 6, {{.reals = {-1e18, 1e18}}, {.reals = {-2, 2}}});
}

// Whole quotients, which a reciprocal misses, that reach a step by way of another stage.
std::string Quotients(Draws& draws, bool /*emulated*/) {
  return absl::Substitute(R"(param M = $0, N = $1
input X: f32[M, N]
input D: f32[M]
Multiple[i:M, j:N] = X[i, j] * D[i]
Quotient[i:M, j:N] = Multiple[i, j] / D[i]
output Step[i:M, j:N] = $2(Quotient[i, j])
output Share[i:M, j:N] = X[i, j] / D[i]
)",
                          draws.Between(1, 40), draws.Between(1, 40),
                          draws.OneOf({"floor", "ceil", "i32"}));
}

TEST(DelicatePropertyTest, QuotientsAreCorrectlyRoundedForAnyDivisor) {
  CheckRandomCases(
      Quotients, 20, 6,
      {{.integers = {1, 200}, .whole = true}, {.reals = {1e-42, 1e-39}}, {.reals = {1e38, 3e38}}});
}

std::string LongSum(Draws& draws, bool emulated) {
  const int results = draws.Between(1, 5);
  const int terms = draws.Between(1, 10) * (emulated ? 10'000 : 400'000) / results;
  const int inner = draws.Between(0, 1) == 0 ? 1 : draws.Between(2, 3000);
  const bool results_first = draws.Between(0, 1) == 0;
  return absl::Substitute(R"(param M = $0, A = $1, B = $2
input X: f32[$3]
output Y[i:M] = sum[a:A, b:B](X[$4]$5)
)",
                          results, terms / inner + 1, inner, results_first ? "M, A, B" : "A, B, M",
                          results_first ? "i, a, b" : "a, b, i", draws.OneOf({"", " * 0.7"}));
}

// Equal terms are all rounded the same way, so their errors do not cancel.
TEST(DelicatePropertyTest, ASumOfAnyLengthIsWithinItsBound) {
  CheckRandomCases(LongSum, 40, 10, {{.reals = {0.1, 0.1}}, kWhole});
}

std::string LongProduct(Draws& draws, bool emulated) {
  return absl::Substitute(R"(param M = $0, N = $1, K = $2
input X: $3[M, K]
$4 W: $3[K, N]
output Y[i:M, j:N] = sum[k:K](f32(X[i, k]) * f32(W[k, j]))
)",
                          draws.Between(1, 16), draws.Between(1, emulated ? 16 : 70),
                          draws.Between(1281, 7000), draws.OneOf({"f32", "f16"}),
                          draws.OneOf({"input", "const"}));
}

TEST(DelicatePropertyTest, ALongProductLosesNoTermBetweenItsBlocks) {
  CheckRandomCases(LongProduct, 20, 8, {kWhole});
}

// Each stage uses its index twice, so that written out the last one's would have 2^30 terms.
std::string IndexChain(Draws& draws, bool /*emulated*/) {
  constexpr int kStages = 30;
  std::string source = "input T0: f32[30]\n";
  for (int stage = 1; stage <= kStages; ++stage) {
    const char* index = draws.OneOf({"j // 5 + j % 5 * 6", "j // 3 + j % 3 * 10", "abs(j - 2)",
                                     "29 - abs(27 - j)", "(j // 2 + j % 7) % 30"});
    absl::StrAppend(&source, stage == kStages ? "output T" : "T", stage, "[j:30] = T", stage - 1,
                    "[", index, "]\n");
  }
  return source;
}

TEST(DelicatePropertyTest, AChainOfIndexChangesIsPlannedAndComputed) {
  CheckRandomCases(IndexChain, 8, 3, {{.reals = {-2, 2}}});
}

}  // namespace
}  // namespace hone
