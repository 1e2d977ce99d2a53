#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace hone::rewrite {

using Matrix = std::vector<std::vector<double>>;

// Computes a tile of a one-dimensional convolution with few multiplications, as
//
//   outputs * ((filter * taps / divisors) x (data * inputs))
//
// where `x` multiplies element by element. Every coefficient is exact in f32.
struct BilinearAlgorithm {
  // These three have a row for each multiplication.
  Matrix data;
  Matrix filter;
  std::vector<double> divisors;
  Matrix outputs;  // This has a row for each output, and a column for each multiplication.

  int64_t products() const { return static_cast<int64_t>(data.size()); }

  // Returns how many times larger the worst output's rounding error is than in a plain sum, on
  // independent random data.
  double ErrorGrowth() const;
};

// An algorithm may use this many points for each phase of its stride. Errors grow too fast past it.
inline constexpr int64_t kMostPoints = 8;

// Returns the Toom-Cook algorithm for `tile` outputs of a filter with `taps` taps, which must be at
// least `stride`. Taps that are `stride` apart form a phase, which is a convolution of stride 1.
// Returns nothing if a phase would need more than kMostPoints points.
std::optional<BilinearAlgorithm> ToomCook(int64_t tile, int64_t taps, int64_t stride);

}  // namespace hone::rewrite
