#pragma once

#include <cstdint>
#include <span>

#include "common/workload/integer_range.h"
#include "common/workload/scalar.h"

namespace hone {

// The f64 result of some float arithmetic, and all that a right kernel may hold in its place. The
// ends need not be values of the kernel's type.
struct RealBounds {
  double value = 0;
  double low = 0;
  double high = 0;
  bool may_be_nan = false;

  static RealBounds Exactly(double value);

  bool only_nan() const { return low > high; }
  bool is_point() const { return low == high && !may_be_nan; }
  bool Contains(double number) const { return low <= number && number <= high; }
};

// The same for a value of any type: `real` for a float, and otherwise `integer` and `range`.
struct ValueBounds {
  RealBounds real;
  int64_t integer = 0;
  IntegerRange range = {0, 0};
  // Names the stage element whose value this is, or is 0. An element has one value for all its
  // readers, so two floats of one origin are equal however wide their bounds are. That is what
  // keeps `exp(S[j] - max(S))` from overflowing.
  uint64_t origin = 0;

  static ValueBounds Exactly(int64_t value) { return {.integer = value, .range = {value, value}}; }
};

// Any Op but kCast and kSelect, on operands of `type`. One with a single operand takes it twice.
ValueBounds ApplyToBounds(Op op, Type type, const ValueBounds& a, const ValueBounds& b);

// A product that is a term of a sum. A kernel may round it first, or fuse it with the addition.
RealBounds SummedProduct(Type type, const RealBounds& a, const RealBounds& b);

ValueBounds CastBounds(const ValueBounds& bounds, Type from, Type to);

// Keeps the value of `expected`, and admits all that either admits.
ValueBounds EitherBounds(const ValueBounds& expected, const ValueBounds& other);

// Keeps the value of `expected`, and admits everything.
ValueBounds AnyBounds(const ValueBounds& expected, Type type);

// A sum of floats, added in any order.
class SumBounds {
 public:
  explicit SumBounds(Type type) : type_(type) {}

  void Add(const RealBounds& term);

  // Adds each a[i] * b[i], of exact factors, and is much quicker than Add.
  void AddProducts(std::span<const double> a, std::span<const double> b);

  RealBounds Total() const;

 private:
  // The sum of the terms' lower ends, or of their upper ends.
  struct End {
    double positive = 0;  // The sum of the finite ones above zero.
    double negative = 0;  // The size of the sum of those below.
    bool plus_infinity = false;
    bool minus_infinity = false;

    void Add(double end);
  };

  Type type_;
  double value_ = 0;
  End low_;
  End high_;
  double terms_ = 0;
  bool whole_ = true;  // Each term so far is exactly one whole number.
  bool may_be_nan_ = false;
};

}  // namespace hone
