#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "common/workload/parse.h"
#include "runner_agent/check/baseline_output.h"
#include "runner_agent/check/test_data.h"
#include "runner_agent/timing/sequential_test.h"

namespace hone {
namespace {

struct Tally {
  int wins = 0;  // Of 200.
  double mean_pairs = 0;
};

// Alternations of a candidate that takes `ratio` times as long, on a machine whose speed drifts and
// where one sample in twenty is interrupted.
Tally Simulate(double ratio, double noise, unsigned seed) {
  constexpr int kRuns = 200;
  std::mt19937 random(seed);
  std::normal_distribution<double> normal;
  const auto interruption = [&] { return random() % 20 == 0 ? 3.0 : 1.0; };
  Tally tally;
  for (int run = 0; run < kRuns; ++run) {
    std::vector<Pair> pairs;
    Decision decision = Decision::kUndecided;
    while (decision == Decision::kUndecided) {
      for (int i = 0; i < 3; ++i) {
        const double drift = std::exp(0.2 * normal(random));
        const double error = std::exp(noise * normal(random));
        pairs.push_back({drift * ratio * error * interruption(), drift * interruption()});
      }
      decision = Decide(pairs, pairs.size() >= 60);
    }
    tally.wins += decision == Decision::kFaster ? 1 : 0;
    tally.mean_pairs += static_cast<double>(pairs.size()) / kRuns;
  }
  return tally;
}

TEST(DecisionTest, NoiseSeldomMovesTheBest) {
  EXPECT_EQ(Simulate(1, 0.005, 1).wins, 0);
  EXPECT_LE(Simulate(1, 0.025, 1).wins, 4);
  EXPECT_LE(Simulate(1, 0.1, 1).wins, 10);
}

TEST(DecisionTest, AGainOfTwoPercentMovesItUnderUsualNoise) {
  EXPECT_GE(Simulate(0.98, 0.025, 2).wins, 160);
}

TEST(DecisionTest, LargeDifferencesAreDecidedSoon) {
  const Tally faster = Simulate(0.7, 0.1, 3);
  EXPECT_GE(faster.wins, 198);
  EXPECT_LT(faster.mean_pairs, 11);
  const Tally slower = Simulate(1.1, 0.025, 4);
  EXPECT_EQ(slower.wins, 0);
  EXPECT_LT(slower.mean_pairs, 4);
}

TEST(DecisionTest, OnePairCanDropACandidateAndCannotCrownOne) {
  EXPECT_EQ(Decide(std::vector<Pair>{{2, 1}}, false), Decision::kClearlySlower);
  EXPECT_EQ(Decide(std::vector<Pair>{{1.1, 1}}, false), Decision::kUndecided);
  EXPECT_EQ(Decide(std::vector<Pair>{{0.1, 1}}, false), Decision::kUndecided);
}

// The parameter is the most bytes to copy: with 0, outputs are kept as slabs.
class BaselineOutputTest : public testing::TestWithParam<int64_t> {
 protected:
  static constexpr int64_t kElements = 100'003;

  BaselineOutputTest() : baseline_(kElements) {
    RandomBits random(1);
    DrawTensor(tensor_, {.reals = {-1, 1}, .extremes = 1e-3}, random, baseline_.data());
    baseline_[700] = std::numeric_limits<float>::infinity();
    baseline_output_ = BaselineOutput::Of(tensor_, baseline_.data(),
                                          {.absolute = 1e-6, .relative = 1e-6}, GetParam());
    rounded_ = baseline_;
    for (float& value : rounded_) value *= 1 + (random.Next() % 2 == 0 ? 2e-7F : -2e-7F);
  }

  bool WorstHolds(const std::vector<float>& output, int64_t element) const {
    const std::vector<Mismatch> mismatches = baseline_output_->Compare(output.data());
    return !mismatches.empty() && mismatches[0].first <= element &&
           element < mismatches[0].first + mismatches[0].count;
  }

  Tensor tensor_ = {.role = Role::kOutput, .type = Type::kF32, .shape = {kElements}};
  std::vector<float> baseline_;
  std::vector<float> rounded_;
  std::unique_ptr<BaselineOutput> baseline_output_;
};

TEST_P(BaselineOutputTest, RoundingIsNoMismatch) {
  EXPECT_TRUE(baseline_output_->Compare(rounded_.data()).empty());
}

TEST_P(BaselineOutputTest, OneWrongElementIsFoundAnywhere) {
  for (const int64_t element : {int64_t{0}, int64_t{701}, int64_t{51'200}, kElements - 1}) {
    for (const float error : {1e-3F, std::numeric_limits<float>::quiet_NaN()}) {
      std::vector<float> output = rounded_;
      output[element] += error;
      EXPECT_TRUE(WorstHolds(output, element)) << element << " " << error;
    }
  }
}

TEST_P(BaselineOutputTest, ALostInfinityAndAnExchangeAreFound) {
  std::vector<float> output = rounded_;
  output[700] = std::numeric_limits<float>::max();
  EXPECT_TRUE(WorstHolds(output, 700));
  output = rounded_;
  std::swap(output[300], output[301]);
  EXPECT_TRUE(WorstHolds(output, 300) || WorstHolds(output, 301));
}

TEST_P(BaselineOutputTest, AFaultRanksAboveAnyNumberOfSmallMismatches) {
  for (float& value : rounded_) value *= 1.001F;
  rounded_[90'000] += 5;
  EXPECT_TRUE(WorstHolds(rounded_, 90'000));
}

INSTANTIATE_TEST_SUITE_P(CopiedAndInSlabs, BaselineOutputTest,
                         testing::Values(BaselineOutput::kMostBytesToCopy, 0));

TEST(TestDataTest, AMagnitudeFillsItsShareOfALargeTensorAndNoMore) {
  const Tensor tensor = {.role = Role::kInput, .type = Type::kF32, .shape = {1'200'000}};
  std::vector<float> data(tensor.elements(), std::nanf(""));
  RandomBits random(1);
  DrawTensor(tensor, {.reals = {0.5, 1}, .magnitude = Magnitude::kSubnormal, .scaled_share = 0.5},
             random, data.data());
  const auto half = data.begin() + 600'000;
  EXPECT_TRUE(std::all_of(data.begin(), half, [](float x) { return x > 0 && x <= 0x1p-138F; }));
  EXPECT_TRUE(std::all_of(half, data.end(), [](float x) { return x >= 0.5F && x <= 1; }));
}

TEST(TestDataTest, RowStartsAscendThroughAllTheTerms) {
  const Workload workload = *ParseWorkload(
      "input S: i32[51]\ninput X: f32[999]\n"
      "output Y[i:50] = sum[k:999](X[k] if S[i] <= k < S[i + 1] else 0)");
  RandomBits random(1);
  std::vector<int32_t> starts(51);
  DrawTensor(workload.tensors[0], RecipesFor(workload, DataSet::kRandom, {})[0], random,
             starts.data());
  EXPECT_TRUE(std::ranges::is_sorted(starts));
  EXPECT_EQ(starts.front(), 0);
  EXPECT_EQ(starts.back(), 999);
}

TEST(TestDataTest, EveryRecipeKeepsToAStatedRange) {
  const std::vector<Tensor> tensors = {
      {.type = Type::kI32, .shape = {500}, .range = DataRange{0, 6}},
      {.type = Type::kI8, .shape = {500}, .range = DataRange{-100, -90}},
      {.type = Type::kF32, .shape = {500}, .range = DataRange{10.5, 20}},
      {.type = Type::kF32, .shape = {500}, .range = DataRange{-20, -10}},
      {.type = Type::kF16, .shape = {500}, .range = DataRange{0.25, 0.5}},
      {.type = Type::kF64, .shape = {500}, .range = DataRange{-0.5, 0.5}}};
  RandomBits random(1);
  std::vector<double> data(500);
  for (const DataSet set : {DataSet::kRandom, DataSet::kWhole}) {
    for (const Recipe& recipe : RecipesFor({}, set, {})) {
      for (const Tensor& tensor : tensors) {
        DrawTensor(tensor, recipe, random, data.data());
        std::vector<double> values(500);
        for (int i = 0; i < 500; ++i)
          values[i] = LoadScalar(data.data(), tensor.type, i).AsDouble();
        const DataRange range = tensor.range.value_or(DataRange{});
        const auto [low, high] = std::ranges::minmax(values);
        EXPECT_GE(low, range.low);
        EXPECT_LE(high, range.high);
        EXPECT_LT(low, high) << range.low << ".." << range.high;
      }
    }
  }
}

}  // namespace
}  // namespace hone
