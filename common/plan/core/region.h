#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "common/index/facts.h"

namespace hone {

// `extent` consecutive integers from `origin`.
struct Interval {
  Index origin;
  int64_t extent;
};

// An interval that holds `index` for all values of the variables that are not `fixed`. Its origin
// uses only fixed ones.
Interval IntervalOf(const Index& index, std::span<const Var> fixed, const Facts& facts);

// The smallest interval that holds both; nothing if their distance varies.
std::optional<Interval> Union(const Interval& a, const Interval& b);

}  // namespace hone
