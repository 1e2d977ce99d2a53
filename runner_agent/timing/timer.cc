#include "runner_agent/timing/timer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/time/clock.h"
#include "common/base/status.h"
#include "runner_agent/timing/sequential_test.h"

namespace hone {
namespace {

// Short samples keep a pair close in time, which is what makes its ratio steady.
constexpr double kSampleSeconds = 200e-6;
constexpr double kWarmUpSeconds = 40e-6;

// A call this long needs no warm-up, since cold caches and a sleeping pool add little to it.
constexpr double kLongCallSeconds = 1e-3;

// An alternation that is still undecided ends at either of these limits.
constexpr int kMostPairs = 60;
constexpr absl::Duration kLongestAlternation = absl::Seconds(1);

// A narrow winner must lead by this much again, in up to this many fresh pairs.
constexpr double kLeastConfirmedGain = 0.005;
constexpr size_t kMostConfirmingPairs = 24;

// A long timing is divided into this many samples.
constexpr double kSamplesInLongTiming = 50;

// A comparison takes this long, and has this many pairs unless they pass kLongestAlternation.
constexpr absl::Duration kShortestComparison = absl::Milliseconds(100);
constexpr size_t kFewestComparedPairs = 5;

// Takes the samples of one attempt at a timing, and adds up the time that they lose.
class Sampler {
 public:
  Sampler(Sandbox& sandbox, const TimingOptions& options) : sandbox_(sandbox), options_(options) {}

  absl::StatusOr<std::vector<Sample>> Take(const std::vector<Burst>& bursts) {
    if (options_.cancelled()) return absl::CancelledError();
    HONE_ASSIGN_OR_RETURN(std::vector<Sample> samples, sandbox_.Time(bursts, options_.call_limit));
    for (const Sample& sample : samples) {
      elapsed_seconds_ += sample.elapsed_seconds;
      lost_seconds_ += sample.lost_seconds;
    }
    return samples;
  }

  double lost_share() const { return lost_seconds_ > 0 ? lost_seconds_ / elapsed_seconds_ : 0; }

 private:
  Sandbox& sandbox_;
  const TimingOptions& options_;
  double elapsed_seconds_ = 0;
  double lost_seconds_ = 0;
};

absl::StatusOr<Timing> RepeatWhileDisturbed(
    Sandbox& sandbox, const TimingOptions& options,
    absl::FunctionRef<absl::StatusOr<Timing>(Sampler&)> attempt) {
  Sampler first(sandbox, options);
  HONE_ASSIGN_OR_RETURN(Timing best, attempt(first));
  double least_lost = first.lost_share();
  while (least_lost > kToleratedLoss && options.budget && options.budget->Allows(absl::Now())) {
    const absl::Time start = absl::Now();
    Sampler again(sandbox, options);
    HONE_ASSIGN_OR_RETURN(Timing timing, attempt(again));
    options.budget->Spend(start, absl::Now());
    if (again.lost_share() >= least_lost) continue;
    best = std::move(timing);
    least_lost = again.lost_share();
  }
  best.disturbed = least_lost > kToleratedLoss;
  return best;
}

Timing Summarise(const std::vector<Pair>& pairs, Decision decision) {
  Timing timing = {.ratio = MedianRatio(pairs), .wins = decision == Decision::kFaster};
  std::vector<double> references;
  for (const Pair& pair : pairs) {
    timing.samples.push_back(pair.candidate);
    references.push_back(pair.reference);
  }
  timing.reference_seconds = Median(references);
  return timing;
}

Burst BurstOf(Slot slot, double call_seconds, const TimingOptions& options, CacheMode cache) {
  const bool warms_up = cache != CacheMode::kCold && call_seconds < kLongCallSeconds;
  return {slot, warms_up ? kWarmUpSeconds : 0,
          std::max(kSampleSeconds, options.min_seconds / kSamplesInLongTiming)};
}

// Times pairs, a round at a time. The sides take turns to go first, since the first burst of a
// round finds the cores as the runner left them.
class Alternation {
 public:
  Alternation(const TimingOptions& options, double candidate_seconds, double reference_seconds,
              CacheMode cache) {
    // Short calls cost little, and one interruption can spoil a pair of them.
    for (int i = candidate_seconds < kLongCallSeconds ? 3 : 1; i > 0; --i) {
      bursts_.push_back(BurstOf(Slot::kReference, reference_seconds, options, cache));
      bursts_.push_back(BurstOf(Slot::kCandidate, candidate_seconds, options, cache));
    }
  }

  // Returns the seconds that the round spent on the candidate.
  absl::StatusOr<double> AddRound(Sampler& sampler, std::vector<Pair>& pairs) {
    HONE_ASSIGN_OR_RETURN(const std::vector<Sample> samples, sampler.Take(bursts_));
    const size_t side = bursts_[0].slot == Slot::kCandidate ? 0 : 1;
    double spent = 0;
    for (size_t i = 0; i < samples.size(); i += 2) {
      const Sample& candidate = samples[i + side];
      const Sample& reference = samples[i + 1 - side];
      pairs.push_back(
          {candidate.seconds, reference.seconds, candidate.disturbed() || reference.disturbed()});
      spent += candidate.elapsed_seconds;
    }
    std::ranges::reverse(bursts_);
    return spent;
  }

 private:
  std::vector<Burst> bursts_;
};

// The pairs that made a winner flatter it, and the ratios of a job's winners multiply. So a narrow
// winner's ratio comes from pairs that had no part in choosing it.
absl::StatusOr<Timing> Confirm(Sampler& sampler, Alternation& alternation,
                               std::vector<Pair> pairs) {
  const absl::Time end = absl::Now() + kLongestAlternation / 2;
  std::vector<Pair> fresh;
  while (fresh.size() < std::min(pairs.size(), kMostConfirmingPairs) &&
         (fresh.size() < 2 || absl::Now() < end)) {
    HONE_RETURN_IF_ERROR(alternation.AddRound(sampler, fresh).status());
  }
  pairs.insert(pairs.end(), fresh.begin(), fresh.end());
  const bool stands = MedianRatio(fresh) < 1 - kLeastConfirmedGain;
  Timing timing = Summarise(pairs, stands ? Decision::kFaster : Decision::kNotFaster);
  timing.ratio = MedianRatio(fresh);
  return timing;
}

absl::StatusOr<Timing> AlternateUntilDecided(Sampler& sampler, Alternation& alternation,
                                             const TimingOptions& options) {
  const absl::Time end = absl::Now() + kLongestAlternation;
  std::vector<Pair> pairs;
  double spent = 0;
  while (true) {
    HONE_ASSIGN_OR_RETURN(const double seconds, alternation.AddRound(sampler, pairs));
    spent += seconds;
    const bool last = pairs.size() >= kMostPairs || (pairs.size() >= 2 && absl::Now() > end);
    const bool enough = std::ssize(pairs) >= options.repeats && spent >= options.min_seconds;
    if (!enough && pairs.size() > kMostPairs) continue;
    const Decision decision = Decide(pairs, last);
    if (enough && decision == Decision::kFaster && MedianRatio(pairs) > 1 / kClearlySlowerRatio) {
      return Confirm(sampler, alternation, std::move(pairs));
    }
    if (decision == Decision::kClearlySlower || (enough && decision != Decision::kUndecided)) {
      return Summarise(pairs, decision);
    }
  }
}

}  // namespace

absl::StatusOr<Timing> TimeAgainstReference(Sandbox& sandbox, const TimingOptions& options,
                                            const Sample& candidate_call, double reference_seconds,
                                            CacheMode cache) {
  // The call that was made to check a slow candidate may be all that is needed.
  const bool seems_slow =
      cache != CacheMode::kCold && !candidate_call.disturbed() &&
      candidate_call.seconds > (kClearlySlowerRatio * reference_seconds) + kLongCallSeconds;
  Alternation alternation(options, candidate_call.seconds, reference_seconds, cache);
  return RepeatWhileDisturbed(sandbox, options, [&](Sampler& sampler) -> absl::StatusOr<Timing> {
    if (seems_slow) {
      HONE_ASSIGN_OR_RETURN(
          const std::vector<Sample> reference,
          sampler.Take({BurstOf(Slot::kReference, reference_seconds, options, cache)}));
      const std::vector<Pair> pairs = {{candidate_call.seconds, reference.front().seconds}};
      if (Decide(pairs, false) == Decision::kClearlySlower)
        return Summarise(pairs, Decision::kClearlySlower);
    }
    return AlternateUntilDecided(sampler, alternation, options);
  });
}

absl::StatusOr<Timing> CompareWithReference(Sandbox& sandbox, const TimingOptions& options,
                                            const Sample& candidate_call, double reference_seconds,
                                            CacheMode cache) {
  Alternation alternation(options, candidate_call.seconds, reference_seconds, cache);
  return RepeatWhileDisturbed(sandbox, options, [&](Sampler& sampler) -> absl::StatusOr<Timing> {
    const absl::Time start = absl::Now();
    std::vector<Pair> pairs;
    absl::Duration spent;
    while (spent < kShortestComparison ||
           pairs.size() < (spent < kLongestAlternation ? kFewestComparedPairs : 2)) {
      HONE_RETURN_IF_ERROR(alternation.AddRound(sampler, pairs).status());
      spent = absl::Now() - start;
    }
    return Summarise(pairs, Decide(pairs, /*last=*/true));
  });
}

absl::StatusOr<Timing> TimeAlone(Sandbox& sandbox, const TimingOptions& options,
                                 double candidate_seconds, double seconds) {
  constexpr int kFewestSamples = 3;
  constexpr double kSecondsAtOnce = 0.1;
  seconds = std::max(seconds, options.min_seconds);
  const double sample_seconds = std::max(kSampleSeconds, seconds / kSamplesInLongTiming);
  const double at_once =
      std::min(seconds, kSecondsAtOnce) / std::max(sample_seconds, candidate_seconds);
  std::vector<Burst> bursts(static_cast<size_t>(std::ceil(at_once)),
                            {Slot::kCandidate, 0, sample_seconds});
  return RepeatWhileDisturbed(sandbox, options, [&](Sampler& sampler) -> absl::StatusOr<Timing> {
    Timing timing;
    double spent = 0;
    while (spent < seconds ||
           std::ssize(timing.samples) < std::max(kFewestSamples, options.repeats)) {
      // Clocks and caches take a while to settle.
      bursts.front().warm_up_seconds = spent == 0 && candidate_seconds < seconds ? seconds / 10 : 0;
      HONE_ASSIGN_OR_RETURN(const std::vector<Sample> more, sampler.Take(bursts));
      for (const Sample& sample : more) {
        timing.samples.push_back(sample.seconds);
        spent += sample.elapsed_seconds;
      }
    }
    return timing;
  });
}

}  // namespace hone
