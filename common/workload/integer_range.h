#pragma once

#include <cstdint>

#include "common/workload/expr.h"

namespace hone {

// Holds the values that an integer or a condition may have, ends included.
struct IntegerRange {
  int64_t low;
  int64_t high;

  static IntegerRange Of(Type type);

  bool is_point() const { return low == high; }
  bool Contains(const IntegerRange& other) const { return low <= other.low && other.high <= high; }
};

IntegerRange Hull(const IntegerRange& a, const IntegerRange& b);

// These return a range that holds every result of ApplyToIntegers, or of WrapInteger. They are
// exact for ranges of one value.
IntegerRange ApplyToRanges(Op op, Type type, IntegerRange a, IntegerRange b);
IntegerRange WrapRange(IntegerRange range, Type type);

}  // namespace hone
