#include "runner_agent/timing/sequential_test.h"

#include <algorithm>
#include <cmath>

namespace hone {
namespace {

// The test works on logarithms of the ratio, so 0.02 is about 2% of the time.
constexpr double kGain = 0.02;
constexpr double kUsualNoise = 0.03;
constexpr double kUsualNoiseWeight = 3;  // The usual noise weighs as much as this many pairs.

// These are Wald's bounds for a false winner in 1 of 200 tests, and a missed one in 1 of 12.
constexpr double kEvidenceToWin = 5.2;
constexpr double kEvidenceToLose = -2.5;

// A difference far from both hypotheses is judged sooner by its standard errors.
constexpr double kErrorsToWin = 4;
constexpr double kErrorsToWinAtLast = 2;

// On a noisy machine, waiting for proof that a candidate is no better would take most of the time.
// So the bound for losing rises, until after this many pairs any lack of a lead is enough.
constexpr double kErrorsToLoseAtFirst = -2;
constexpr double kPairsUntilNoLeadLoses = 24;

constexpr int kFewestPairsToWin = 7;
constexpr int kFewestPairsToLose = 2;

std::vector<double> LogRatios(std::span<const Pair> pairs) {
  const bool has_enough_undisturbed = std::ranges::count(pairs, false, &Pair::disturbed) >= 3;
  std::vector<double> ratios;
  for (const Pair& pair : pairs) {
    if (pair.disturbed && has_enough_undisturbed) continue;
    ratios.push_back(std::log(pair.candidate / pair.reference));
  }
  return ratios;
}

}  // namespace

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

double MedianRatio(std::span<const Pair> pairs) { return std::exp(Median(LogRatios(pairs))); }

Decision Decide(std::span<const Pair> pairs, bool last) {
  const std::vector<double> ratios = LogRatios(pairs);
  if (std::ranges::min(ratios) > std::log(kClearlySlowerRatio)) return Decision::kClearlySlower;

  const auto count = static_cast<double>(ratios.size());
  const double median = Median(ratios);
  std::vector<double> deviations = ratios;
  for (double& deviation : deviations) deviation = std::abs(deviation - median);
  // The factor turns a median absolute deviation into a normal distribution's standard deviation.
  const double spread = 1.4826 * Median(deviations);
  const double variance =
      ((kUsualNoiseWeight * kUsualNoise * kUsualNoise) + ((count - 1) * spread * spread)) /
      (kUsualNoiseWeight + count - 1);
  const double noise = std::sqrt(variance);

  double lead = 0;  // This sums each pair's lead over the midpoint of the two hypotheses.
  for (const double ratio : ratios) {
    lead -= std::clamp(ratio, median - (1.5 * noise), median + (1.5 * noise)) + (kGain / 2);
  }
  const double evidence = lead * kGain / variance;
  const double errors = lead / (noise * std::sqrt(count));

  const double errors_to_lose =
      kErrorsToLoseAtFirst *
      std::max(0.0, 1 - (static_cast<double>(pairs.size()) / kPairsUntilNoLeadLoses));

  if (last) return errors >= kErrorsToWinAtLast ? Decision::kFaster : Decision::kNotFaster;
  if (count >= kFewestPairsToWin && (evidence >= kEvidenceToWin || errors >= kErrorsToWin)) {
    return Decision::kFaster;
  }
  if (count >= kFewestPairsToLose && (evidence <= kEvidenceToLose || errors <= errors_to_lose)) {
    return Decision::kNotFaster;
  }
  return Decision::kUndecided;
}

}  // namespace hone
