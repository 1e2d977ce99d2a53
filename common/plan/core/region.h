#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "common/index/facts.h"

namespace hone {

// The `extent` consecutive integers that start at `origin`.
struct Interval {
  Index origin;
  int64_t extent;
};

// Returns an interval that contains `index` for all values of the variables that are not `fixed`.
// Its origin uses only fixed variables. With i fixed and 0 <= j < 8, the index 8*i + j + 1 has
// origin 8*i + 1 and extent 8.
Interval IntervalOf(const Index& index, std::span<const Var> fixed, const Facts& facts);

// Returns the smallest interval that contains both, or nullopt if the distance between their
// origins is not a constant.
std::optional<Interval> Union(const Interval& a, const Interval& b);

}  // namespace hone
