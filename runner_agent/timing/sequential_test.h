#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace hone {

// Holds the seconds per call of two kernels, one of which was timed right after the other.
struct Pair {
  double candidate;
  double reference;
  // Disturbed pairs are ignored once there are three undisturbed ones.
  bool disturbed = false;
};

// A candidate that takes this many times as long as the reference is dropped at once.
inline constexpr double kClearlySlowerRatio = 1.25;

enum class Decision : uint8_t { kUndecided, kClearlySlower, kNotFaster, kFaster };

// Decides whether the candidate is faster, by a sequential probability ratio test of "2% faster"
// against "the same". The noise is estimated from the pairs, and outliers are clipped. Call it
// again after each new pair; after the `last`, it never returns kUndecided. It needs at least one
// pair.
Decision Decide(std::span<const Pair> pairs, bool last);

// Returns the candidate's time over the reference's.
double MedianRatio(std::span<const Pair> pairs);

double Median(std::vector<double> values);

}  // namespace hone
