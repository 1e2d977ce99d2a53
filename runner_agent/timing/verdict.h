#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace hone {

// Seconds per call of two kernels, one timed right after the other.
struct Pair {
  double candidate;
  double reference;
  // Disturbed pairs count for a ratio or a verdict only while there are under three others.
  bool disturbed = false;
};

// A candidate that takes this many times as long as the reference is a clear loser.
inline constexpr double kClearlySlower = 1.25;

enum class Verdict : uint8_t { kUndecided, kClearLoser, kNoBetter, kWinner };

// Whether the candidate is faster, by a sequential probability ratio test of "2% faster" against
// "the same", with the noise estimated from the pairs and outliers clipped. Ask again after each
// new pair; if it is the `last`, the answer is never kUndecided. Needs at least one pair.
Verdict Judge(std::span<const Pair> pairs, bool last);

// The candidate's time over the reference's.
double MedianRatio(std::span<const Pair> pairs);

double Median(std::vector<double> values);

}  // namespace hone
