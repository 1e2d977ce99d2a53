#pragma once

#include <cstdint>
#include <span>

#include "common/workload/integer_range.h"
#include "common/workload/scalar.h"

namespace hone {

// The f64 result of some float arithmetic, and the interval of results that a correct kernel may
// give in its place. The ends need not be representable in the kernel's type.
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

// The expected result and the allowed results for a value of any type. A float uses `real`, and any
// other type uses `integer` and `range`.
struct ValueBounds {
  RealBounds real;
  int64_t integer = 0;
  IntegerRange range = {0, 0};
  // This identifies the stage element that the value came from, or is 0 for none. An element has
  // one value for all its readers, so two floats of one origin are equal however wide their bounds
  // are. That is what keeps the bounds of `exp(S[j] - max(S))` from overflowing.
  uint64_t origin = 0;

  static ValueBounds Exactly(int64_t value) { return {.integer = value, .range = {value, value}}; }
};

// Returns the bounds of `op` on operands of `type`. `op` may be any Op but kCast and kSelect. For a
// unary one, pass the operand twice.
ValueBounds ApplyToBounds(Op op, Type type, const ValueBounds& a, const ValueBounds& b);

// Returns the bounds of a product that is a term of a sum. A kernel may round it first, or fuse it
// with the addition.
RealBounds SummedProduct(Type type, const RealBounds& a, const RealBounds& b);

ValueBounds CastBounds(const ValueBounds& bounds, Type from, Type to);

// Returns bounds that also admit zero if `bounds` admit a number that is subnormal in f32.
RealBounds OrFlushed(RealBounds bounds);

// Returns bounds that keep the value of `expected`, and admit all that either argument admits.
ValueBounds EitherBounds(const ValueBounds& expected, const ValueBounds& other);

// Returns bounds that keep the value of `expected`, and admit every value of `type`.
ValueBounds AnyBounds(const ValueBounds& expected, Type type);

// Accumulates the bounds of a product of floats that a kernel may multiply in any order.
class ProductBounds {
 public:
  explicit ProductBounds(Type type) : type_(type) {}

  void Multiply(const RealBounds& factor);
  RealBounds Total() const;

 private:
  Type type_;
  RealBounds product_ = {1, 1, 1};
  double growth_ = 1;  // No product of some of the factors is larger than this.
  double factors_ = 0;
};

// Accumulates the bounds of a sum of floats that a kernel may add in any order.
class SumBounds {
 public:
  // If `flushes` is set, any partial sum that is subnormal may become zero.
  explicit SumBounds(Type type, bool flushes = false) : type_(type), flushes_(flushes) {}

  void Add(const RealBounds& term);

  // Adds each a[i] * b[i], where the factors are exact. This is much quicker than Add.
  void AddProducts(std::span<const double> a, std::span<const double> b);

  // Adds each a[i] * b[i], where only `b` is exact. This too is much quicker than Add.
  void AddProducts(std::span<const ValueBounds> a, std::span<const double> b);

  RealBounds Total() const;

 private:
  // The sum of the terms' lower ends, or of their upper ends.
  struct End {
    double positive = 0;  // This sums the finite ends above zero.
    double negative = 0;  // This sums the magnitudes of the finite ends below zero.
    bool plus_infinity = false;
    bool minus_infinity = false;

    void Add(double end);
  };

  Type type_;
  bool flushes_;
  double value_ = 0;
  End low_;
  End high_;
  double terms_ = 0;
  bool whole_ = true;  // This holds while every term is exactly one whole number.
  bool may_be_nan_ = false;
};

}  // namespace hone
