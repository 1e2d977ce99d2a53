#include "coordinator/search/gaussian_process.h"

#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <random>

namespace hone {
namespace {

using Input = GaussianProcess::Input;

// Returns a process that is fitted to `value` at 60 random inputs. Each has two features, a guess
// that has nothing to do with them, and an age.
GaussianProcess FittedTo(const std::function<double(const Input&)>& value) {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the test must be repeatable.
  const auto draw = [&] { return static_cast<float>(random() % 1000) / 1000; };
  std::vector<Input> inputs;
  std::vector<double> values;
  for (int i = 0; i < 60; ++i) {
    inputs.push_back({.features = {draw(), draw()}, .guesses = {draw()}, .age = draw()});
    values.push_back(value(inputs.back()));
  }
  GaussianProcess process({1, 1});
  process.Fit(inputs, values, 20);
  process.Condition(inputs, values);
  return process;
}

double Wave(const Input& input) { return std::sin(8 * input.features[0]); }

TEST(GaussianProcessTest, FindsTheFeatureThatMatters) {
  const GaussianProcess process = FittedTo(Wave);
  EXPECT_GT(process.relevances()[0], 20 * process.relevances()[1]);
  const Input input{{0.3, 0.9}, {0.1}};
  EXPECT_NEAR(process.Mean(input), Wave(input), 0.03);
}

TEST(GaussianProcessTest, LearnsTheWeightOfAGuessEvenIfItIsNegative) {
  const GaussianProcess process =
      FittedTo([](const Input& input) { return Wave(input) - input.guesses[0]; });
  EXPECT_NEAR(process.Mean({{0.5, 0.5}, {1}}) - process.Mean({{0.5, 0.5}, {0}}), -1, 0.05);
}

TEST(GaussianProcessTest, PredictsOnTheScaleOfThePresentWhenValuesHaveDrifted) {
  const GaussianProcess process =
      FittedTo([](const Input& input) { return Wave(input) - input.age; });
  const Input input{{0.3, 0.5}, {0.5}};
  EXPECT_NEAR(process.Mean(input), Wave(input), 0.1);
}

TEST(GaussianProcessTest, AnAssumedValueLowersTheDeviationAndLeavesTheMean) {
  GaussianProcess process({4});
  process.Condition(std::vector<Input>{{{0}}, {{0.1}}}, std::vector<double>{1, 2});
  const std::vector<Input> far = {{{0.9}}};
  const GaussianProcess::Prediction before = process.Predict(far)[0];
  process.Assume(far[0]);
  EXPECT_DOUBLE_EQ(process.Predict(far)[0].mean, before.mean);
  EXPECT_LT(process.Predict(far)[0].deviation, before.deviation / 4);
}

}  // namespace
}  // namespace hone
