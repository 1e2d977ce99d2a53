#include "common/rewrite/toom_cook.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/base/arithmetic.h"

namespace hone::rewrite {
namespace {

using Row = std::vector<double>;

// Returns the finite points of an algorithm that has `count` with infinity. They come in pairs of
// opposite signs, which share half of their transforms' work. Among the multiples of 1/8, these
// make ErrorGrowth least, or within a few percent of it with fewer multiplications.
Row FinitePoints(int64_t count) {
  const Row magnitudes[] = {{1}, {1}, {0.5, 1.25}, {0.625, 1.5}, {0.25, 0.875, 1.75}, {0.5, 1, 2}};
  Row points;
  if (count % 2 == 0) points.push_back(0);
  for (const double magnitude : magnitudes[count - 3]) {
    points.insert(points.end(), {magnitude, -magnitude});
  }
  return points;
}

// Returns the coefficients, from the constant on, of the polynomial that has these roots.
Row WithRoots(const Row& roots) {
  Row coefficients = {1};
  for (const double root : roots) {
    coefficients.insert(coefficients.begin(), 0);
    for (size_t i = 0; i + 1 < coefficients.size(); ++i) {
      coefficients[i] -= root * coefficients[i + 1];
    }
  }
  return coefficients;
}

Row Powers(double base, int64_t count) {
  Row powers = {1};
  while (std::ssize(powers) < count) powers.push_back(powers.back() * base);
  return powers;
}

Row OneAt(int64_t position) {
  Row row(position + 1);
  row.back() = 1;
  return row;
}

// Returns a row of `length` that has these values from `first` on, `step` apart.
Row Spread(const Row& values, int64_t first, int64_t step, int64_t length) {
  Row row(length);
  for (int64_t i = 0; i < std::ssize(values); ++i) row[first + (i * step)] = values[i];
  return row;
}

double SquaredNorm(const Row& row) {
  return std::inner_product(row.begin(), row.end(), row.begin(), 0.0);
}

}  // namespace

double BilinearAlgorithm::ErrorGrowth() const {
  double worst = 0;
  for (const Row& output : outputs) {
    double variance = 0;
    for (int64_t p = 0; p < products(); ++p) {
      variance +=
          std::pow(output[p] / divisors[p], 2) * SquaredNorm(data[p]) * SquaredNorm(filter[p]);
    }
    worst = std::max(worst, variance);
  }
  return std::sqrt(worst / static_cast<double>(filter[0].size()));
}

// Output i and tap k meet at input i + k, as x^i times x^k is x^(i + k). Interpolating that
// product from its values at the points gives the matrices: the data's are Lagrange's polynomials.
std::optional<BilinearAlgorithm> ToomCook(int64_t tile, int64_t taps, int64_t stride) {
  if (tile > kMostPoints || tile + CeilDiv(taps, stride) - 1 > kMostPoints) return std::nullopt;
  BilinearAlgorithm algorithm{.outputs = Matrix(tile)};
  for (int64_t phase = 0; phase < stride; ++phase) {
    const auto add = [&](const Row& data, const Row& filter, double divisor, Row outputs) {
      algorithm.data.push_back(Spread(data, phase, stride, (stride * (tile - 1)) + taps));
      algorithm.filter.push_back(Spread(filter, phase, stride, taps));
      algorithm.divisors.push_back(divisor);
      outputs.resize(tile);
      for (int64_t i = 0; i < tile; ++i) algorithm.outputs[i].push_back(outputs[i]);
    };
    const int64_t own_taps = CeilDiv(taps - phase, stride);
    if (own_taps == 1) {
      for (int64_t i = 0; i < tile; ++i) add(OneAt(i), {1}, 1, OneAt(i));
      continue;
    }
    const Row points = FinitePoints(tile + own_taps - 1);
    for (const double point : points) {
      Row others = points;
      std::erase(others, point);
      double divisor = 1;
      for (const double other : others) divisor *= point - other;
      add(WithRoots(others), Powers(point, own_taps), divisor, Powers(point, tile));
    }
    add(WithRoots(points), OneAt(own_taps - 1), 1, OneAt(tile - 1));
  }
  return algorithm;
}

}  // namespace hone::rewrite
