#include "runner_agent/timing/timer.h"

#include <algorithm>
#include <cmath>

#include "absl/time/clock.h"
#include "common/base/status.h"
#include "runner_agent/timing/verdict.h"

namespace hone {
namespace {

// Short samples keep a pair close in time, which is what makes its ratio steady.
constexpr double kSampleSeconds = 200e-6;
constexpr double kWarmUpSeconds = 40e-6;

// A call this long is not changed by what ran before it: the caches that it finds, the pool asleep.
constexpr double kLongCallSeconds = 1e-3;

// Where an alternation ends undecided.
constexpr int kMostPairs = 60;
constexpr absl::Duration kLongestAlternation = absl::Seconds(1);

// A winner must lead by this much again in fresh pairs, of which it gets at most this many.
constexpr double kLeastReplayedGain = 0.005;
constexpr size_t kMostReplayedPairs = 24;

// The samples that a least time is divided into.
constexpr double kSamplesInLongTiming = 50;

absl::StatusOr<std::vector<double>> Time(Sandbox& sandbox, const TimingOptions& options,
                                         const std::vector<Burst>& bursts) {
  if (options.cancelled()) return absl::CancelledError();
  return sandbox.Time(bursts, options.call_limit);
}

Timing Summarise(const std::vector<Pair>& pairs, Verdict verdict) {
  Timing timing = {.ratio = MedianRatio(pairs), .wins = verdict == Verdict::kWinner};
  std::vector<double> references;
  for (const Pair& pair : pairs) {
    timing.samples.push_back(pair.candidate);
    references.push_back(pair.reference);
  }
  timing.reference_seconds = Median(references);
  return timing;
}

// Times pairs, a round at a time. The sides take turns to go first, since the first burst of a
// round finds the cores as the runner left them.
class Alternation {
 public:
  Alternation(Sandbox& sandbox, const TimingOptions& options, Burst reference, Burst candidate,
              int pairs_at_once)
      : sandbox_(sandbox), options_(options) {
    for (int i = 0; i < pairs_at_once; ++i) bursts_.insert(bursts_.end(), {reference, candidate});
  }

  absl::Status AddRound(std::vector<Pair>& pairs) {
    HONE_ASSIGN_OR_RETURN(const std::vector<double> seconds, Time(sandbox_, options_, bursts_));
    const size_t candidate = bursts_[0].slot == Slot::kCandidate ? 0 : 1;
    for (size_t i = 0; i < seconds.size(); i += 2) {
      pairs.push_back(
          {.candidate = seconds[i + candidate], .reference = seconds[i + 1 - candidate]});
    }
    std::ranges::reverse(bursts_);
    return absl::OkStatus();
  }

 private:
  Sandbox& sandbox_;
  const TimingOptions& options_;
  std::vector<Burst> bursts_;
};

// The pairs that made a winner flatter it, and the ratios of a job's winners multiply. So a narrow
// winner's ratio comes from pairs that had no part in choosing it.
absl::StatusOr<Timing> Replay(Alternation& alternation, std::vector<Pair> pairs) {
  const absl::Time end = absl::Now() + kLongestAlternation / 2;
  std::vector<Pair> fresh;
  while (fresh.size() < std::min(pairs.size(), kMostReplayedPairs) &&
         (fresh.size() < 2 || absl::Now() < end)) {
    HONE_RETURN_IF_ERROR(alternation.AddRound(fresh));
  }
  pairs.insert(pairs.end(), fresh.begin(), fresh.end());
  const bool stands = MedianRatio(fresh) < 1 - kLeastReplayedGain;
  Timing timing = Summarise(pairs, stands ? Verdict::kWinner : Verdict::kNoBetter);
  timing.ratio = MedianRatio(fresh);
  return timing;
}

}  // namespace

absl::StatusOr<Timing> TimeAgainstReference(Sandbox& sandbox, const TimingOptions& options,
                                            double candidate_seconds, double reference_seconds,
                                            CacheMode cache) {
  const bool warm = cache != CacheMode::kCold;
  const double sample_seconds =
      std::max(kSampleSeconds, options.min_seconds / kSamplesInLongTiming);
  const auto burst = [&](Slot slot, double call_seconds) {
    return Burst{slot, warm && call_seconds < kLongCallSeconds ? kWarmUpSeconds : 0,
                 sample_seconds};
  };
  const Burst reference = burst(Slot::kReference, reference_seconds);
  const Burst candidate = burst(Slot::kCandidate, candidate_seconds);

  // The call that was made to check a slow candidate may be all that is needed.
  if (warm && candidate_seconds > (kClearlySlower * reference_seconds) + kLongCallSeconds) {
    HONE_ASSIGN_OR_RETURN(const std::vector<double> seconds, Time(sandbox, options, {reference}));
    const std::vector<Pair> pairs = {{candidate_seconds, seconds.front()}};
    if (Judge(pairs, false) == Verdict::kClearLoser) return Summarise(pairs, Verdict::kClearLoser);
  }

  // Short calls cost little, and one interruption can spoil a pair of them.
  Alternation alternation(sandbox, options, reference, candidate,
                          candidate_seconds < kLongCallSeconds ? 3 : 1);
  const absl::Time end = absl::Now() + kLongestAlternation;
  std::vector<Pair> pairs;
  double spent = 0;
  while (true) {
    const size_t before = pairs.size();
    HONE_RETURN_IF_ERROR(alternation.AddRound(pairs));
    for (const Pair& pair : std::span(pairs).subspan(before)) {
      spent += std::max(pair.candidate, sample_seconds);
    }
    const bool last = pairs.size() >= kMostPairs || (pairs.size() >= 2 && absl::Now() > end);
    const bool enough = std::ssize(pairs) >= options.repeats && spent >= options.min_seconds;
    if (!enough && pairs.size() > kMostPairs) continue;
    const Verdict verdict = Judge(pairs, last);
    if (enough && verdict == Verdict::kWinner && MedianRatio(pairs) > 1 / kClearlySlower) {
      return Replay(alternation, std::move(pairs));
    }
    if (verdict == Verdict::kClearLoser || (enough && verdict != Verdict::kUndecided)) {
      return Summarise(pairs, verdict);
    }
  }
}

absl::StatusOr<std::vector<double>> TimeAlone(Sandbox& sandbox, const TimingOptions& options,
                                              double candidate_seconds, double seconds) {
  constexpr int kFewestSamples = 3;
  constexpr double kSecondsAtOnce = 0.1;
  seconds = std::max(seconds, options.min_seconds);
  const double sample_seconds = std::max(kSampleSeconds, seconds / kSamplesInLongTiming);
  const double at_once =
      std::min(seconds, kSecondsAtOnce) / std::max(sample_seconds, candidate_seconds);
  std::vector<Burst> bursts(static_cast<size_t>(std::ceil(at_once)),
                            {Slot::kCandidate, 0, sample_seconds});
  std::vector<double> samples;
  double spent = 0;
  while (spent < seconds || std::ssize(samples) < std::max(kFewestSamples, options.repeats)) {
    // Clocks and caches take a while to settle.
    bursts.front().warm_up_seconds =
        samples.empty() && candidate_seconds < seconds ? seconds / 10 : 0;
    HONE_ASSIGN_OR_RETURN(const std::vector<double> more, Time(sandbox, options, bursts));
    for (const double sample : more) {
      samples.push_back(sample);
      spent += std::max(sample, sample_seconds);
    }
  }
  return samples;
}

}  // namespace hone
