#include "coordinator/search/cost_model.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>
#include <utility>

namespace hone {
namespace {

// The model takes this many trials to predict from, and this many to fit its lengths to.
constexpr size_t kMaxRows = 256;
constexpr size_t kMaxFittedRows = 160;
constexpr int kFirstFitSteps = 12;
constexpr int kRefitSteps = 5;
constexpr size_t kMaxCachedInputs = 20000;

// It matters little how slow a slow trial is. Differences below the median speed, or below
// kSlowSpeed if that is lower, count only by the share kSlowWeight.
constexpr double kSlowSpeed = 0.6;
constexpr double kSlowWeight = 0.2;
// In a related search, a failure counts as slower than this share of the timed trials.
constexpr double kFailureRank = 0.9;
// The model of failures gives values near 0 or 1, and is taken to be off by about this much.
constexpr double kSuccessDoubt = 0.15;

// The likely relevances move this far, in logarithms, towards those that related searches show.
constexpr double kInheritance = 0.8;

// Trials in the form that a GaussianProcess takes, the fastest first.
struct TrainingSet {
  std::vector<GaussianProcess::Input> inputs;
  std::vector<double> speeds;
};

// Returns at most `count` observations, the fastest first. Half are the fastest of all, and half
// are spread evenly over the rest.
std::vector<Observation> Sample(std::span<const Observation> observations, size_t count) {
  std::vector<Observation> sample(observations.begin(), observations.end());
  SortByTime(sample);
  if (sample.size() <= count) return sample;
  const size_t kept = count / 2;
  for (size_t i = kept; i < count; ++i) {
    sample[i] = sample[kept + (i - kept) * (sample.size() - kept) / (count - kept)];
  }
  sample.resize(count);
  return sample;
}

// Returns the speeds of observations that are in order of time, as shares of the first one's.
std::vector<double> SpeedsOf(std::span<const Observation> sample) {
  std::vector<double> speeds;
  for (const auto& [candidate, time] : sample) {
    if (time) speeds.push_back(sample[0].time.value_or(0) / *time);
  }
  const auto at_rank = [&](double rank) {
    return speeds[static_cast<size_t>(rank * static_cast<double>(speeds.size() - 1))];
  };
  if (speeds.size() >= 8) {
    const double slow = std::min(kSlowSpeed, at_rank(0.5));
    for (double& speed : speeds) speed = std::max(speed, std::lerp(slow, speed, kSlowWeight));
  }
  // A failure must be clearly worse than the best, even if the timed trials are few or all alike.
  const double failed = speeds.empty() ? 0 : std::min(kSlowSpeed, at_rank(kFailureRank));
  speeds.resize(sample.size(), failed);
  return speeds;
}

template <typename InputOf>
TrainingSet TrainingSetOf(std::span<const Observation> observations, size_t rows,
                          const InputOf& input_of) {
  const std::vector<Observation> sample = Sample(observations, rows);
  TrainingSet set{.speeds = SpeedsOf(sample)};
  for (const Observation& observation : sample)
    set.inputs.push_back(input_of(*observation.candidate));
  return set;
}

// Trains `process`, after `steps` steps of fitting its lengths, and returns what it now follows.
template <typename InputOf>
TrainingSet Train(GaussianProcess& process, std::span<const Observation> observations, int steps,
                  const InputOf& input_of) {
  if (steps > 0) {
    const TrainingSet set = TrainingSetOf(observations, kMaxFittedRows, input_of);
    process.Fit(set.inputs, set.speeds, steps);
  }
  TrainingSet set = TrainingSetOf(observations, kMaxRows, input_of);
  process.Condition(set.inputs, set.speeds);
  return set;
}

std::vector<GaussianProcess> RelatedModels(const FeatureMap& features,
                                           std::span<const std::vector<Observation>> related) {
  std::vector<GaussianProcess> models;
  for (const std::vector<Observation>& trials : related) {
    Train(models.emplace_back(features.relevances()), trials, kFirstFitSteps,
          [&](const PlannedCandidate& candidate) {
            return GaussianProcess::Input{features.Of(candidate)};
          });
  }
  return models;
}

// Returns the likely relevances of the features, and last that of the mean guess.
std::vector<double> LikelyRelevances(const FeatureMap& features,
                                     std::span<const GaussianProcess> related) {
  std::vector<double> relevances = features.relevances();
  for (const GaussianProcess& other : related) {
    const std::vector<double> theirs = other.relevances();
    for (size_t i = 0; i < relevances.size(); ++i) {
      relevances[i] *= std::pow(theirs[i] / features.relevances()[i],
                                kInheritance / static_cast<double>(related.size()));
    }
  }
  relevances.push_back(1);
  return relevances;
}

}  // namespace

double NormalShareBelow(double z) { return std::erfc(-z / std::numbers::sqrt2) / 2; }

CostModel::CostModel(const Space& space, const PlannedCandidate& reference,
                     std::span<const std::vector<Observation>> related)
    : features_(space, reference),
      related_(RelatedModels(features_, related)),
      process_(LikelyRelevances(features_, related_)) {
  if (space.HasEstimate()) best_estimate_ = reference.estimate.seconds;
}

const GaussianProcess::Input& CostModel::InputOf(const PlannedCandidate& candidate) {
  if (inputs_.size() >= kMaxCachedInputs) inputs_.clear();
  const auto [entry, added] = inputs_.try_emplace(candidate.key);
  if (!added) return entry->second;
  GaussianProcess::Input input{features_.Of(candidate)};
  std::vector<float> guesses;
  guesses.reserve(related_.size() + 1);
  for (const GaussianProcess& other : related_)
    guesses.push_back(static_cast<float>(other.Mean(input)));
  if (best_estimate_) {
    const double speed = *best_estimate_ / candidate.estimate.seconds;
    guesses.push_back(std::isfinite(speed) ? static_cast<float>(std::min(speed, 2.0)) : 1);
  }
  // The mean guess is a feature too, so that speed need not be in proportion to it.
  const float mean = std::reduce(guesses.begin(), guesses.end()) /
                     std::max(1.0F, static_cast<float>(guesses.size()));
  input.features.push_back(std::clamp(mean, 0.0F, 1.0F));
  input.guesses = std::move(guesses);
  return entry->second = std::move(input);
}

void CostModel::Learn(std::span<const Observation> observations) {
  const size_t count = observations.size();
  int steps = 0;
  if (count > fitted_to_ + fitted_to_ / 8) {
    steps = count > 2 * fitted_to_ ? kFirstFitSteps : kRefitSteps;
    fitted_to_ = count;
  }
  // Trials are timed against the best of their moment, so their common scale drifts with each win.
  absl::flat_hash_map<uint64_t, float> ages;
  for (size_t i = 0; i < count; ++i) {
    ages[observations[i].candidate->key] =
        static_cast<float>(count - 1 - i) / static_cast<float>(count);
  }
  // Failures have a model of their own. As speeds they would make a cliff, and keep the search from
  // the fast candidates that often lie next to those that fail.
  std::vector<Observation> timed(observations.begin(), observations.end());
  if (std::erase_if(timed, [](const Observation& trial) { return !trial.time; }) > 0) {
    LearnFailures(observations, steps);
  }
  if (timed.empty()) timed.assign(observations.begin(), observations.end());
  const TrainingSet set = Train(process_, timed, steps, [&](const PlannedCandidate& candidate) {
    GaussianProcess::Input input = InputOf(candidate);
    input.age = ages[candidate.key];
    return input;
  });
  best_speed_ = -std::numeric_limits<double>::infinity();
  for (const GaussianProcess::Input& input : set.inputs)
    best_speed_ = std::max(best_speed_, process_.Mean(input));
}

void CostModel::LearnFailures(std::span<const Observation> observations, int steps) {
  GaussianProcess& process =
      success_ ? *success_ : success_.emplace(LikelyRelevances(features_, {}));
  std::vector<GaussianProcess::Input> inputs;
  std::vector<double> successes;
  for (const auto& [candidate, time] : Sample(observations, kMaxRows)) {
    inputs.push_back({InputOf(*candidate).features});
    successes.push_back(time ? 1 : 0);
  }
  process.Fit(inputs, successes, steps);
  process.Condition(inputs, successes);
}

void CostModel::NotePending(const PlannedCandidate& candidate) {
  const GaussianProcess::Input& input = InputOf(candidate);
  best_speed_ = std::max(best_speed_, process_.Mean(input));
  process_.Assume(input);
}

std::vector<CostModel::Prediction> CostModel::Predict(std::span<const CandidatePtr> candidates) {
  std::vector<GaussianProcess::Input> inputs;
  inputs.reserve(candidates.size());
  for (const CandidatePtr& candidate : candidates) inputs.push_back(InputOf(*candidate));
  std::vector<Prediction> predictions;
  for (const auto& [speed, deviation] : process_.Predict(inputs)) {
    const double success = success_ ? success_->Mean({inputs[predictions.size()].features}) : 1;
    predictions.push_back({speed, deviation, NormalShareBelow((success - 0.5) / kSuccessDoubt)});
  }
  return predictions;
}

std::optional<double> HeldOutAccuracy(const Space& space, const PlannedCandidate& reference,
                                      std::span<const Observation> observations) {
  constexpr size_t kFolds = 5;
  constexpr size_t kLeastObservations = 16;
  if (observations.size() < kLeastObservations) return std::nullopt;
  double right = 0;
  double pairs = 0;
  for (size_t fold = 0; fold < kFolds; ++fold) {
    std::vector<Observation> seen;
    std::vector<CandidatePtr> unseen;
    std::vector<double> times;
    for (size_t i = 0; i < observations.size(); ++i) {
      const auto& [candidate, time] = observations[i];
      if (i % kFolds != fold) {
        seen.push_back(observations[i]);
      } else if (time) {
        unseen.push_back(candidate);
        times.push_back(*time);
      }
    }
    CostModel model(space, reference);
    model.Learn(seen);
    const std::vector<CostModel::Prediction> speeds = model.Predict(unseen);
    for (size_t i = 0; i < times.size(); ++i) {
      for (size_t j = 0; j < times.size(); ++j) {
        if (times[i] >= times[j]) continue;
        ++pairs;
        if (speeds[i].speed >= speeds[j].speed)
          right += speeds[i].speed > speeds[j].speed ? 1 : 0.5;
      }
    }
  }
  if (pairs == 0) return std::nullopt;
  return right / pairs;
}

}  // namespace hone
