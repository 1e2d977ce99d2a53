#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "common/workload/expr.h"
#include "common/workload/type.h"

namespace hone {

// Holds one value of the language. A float is in `real`, already rounded to its type, and any other
// value is in `integer`, already wrapped to its type.
struct Scalar {
  Type type = Type::kI32;
  int64_t integer = 0;
  double real = 0;

  double AsDouble() const { return IsFloat(type) ? real : static_cast<double>(integer); }

  // A float has the fewest digits that read back as the same value, and a point or an exponent.
  std::string ToString() const;
};

// These return the ends of an integer type, or of kBool.
int64_t LowestInteger(Type type);
int64_t HighestInteger(Type type);

// Keeps the low bits of `value` that an integer type has.
int64_t WrapInteger(int64_t value, Type type);

struct FloatFormat {
  int precision;     // The significand has this many bits, the leading one included.
  int min_exponent;  // The smallest normal number is 2 to this power.
  double largest;    // This is the largest finite number.
};
FloatFormat FormatOf(Type type);

// Returns the nearest value of a float type. Ties go to even, and a value that is too large to
// infinity.
double RoundFloat(double value, Type type);

// These return what a cast to `type` makes of a number.
Scalar FromInteger(int64_t value, Type type);
Scalar FromReal(double value, Type type);
Scalar CastScalar(const Scalar& value, Type type);

// These apply any Op but kCast and kSelect to operands of one type. An Op with one operand ignores
// `b`, and a comparison gives 0 or 1. ApplyToReals works in f64 and leaves rounding to the caller.
int64_t ApplyToIntegers(Op op, Type type, int64_t a, int64_t b);
double ApplyToReals(Op op, double a, double b);
Scalar ApplyToScalars(Op op, const Scalar& a, const Scalar& b);

// These load and store element `index` of a dense tensor, whose memory needs no alignment.
Scalar LoadScalar(const void* data, Type type, int64_t index);
void StoreScalar(void* data, int64_t index, const Scalar& value);

// These fill `out` with every `stride`th element of a tensor, from `first` on.
void LoadReals(const void* data, Type type, int64_t first, int64_t stride, std::span<double> out);
void LoadIntegers(const void* data, Type type, int64_t first, int64_t stride,
                  std::span<int64_t> out);

// Returns what a sum, prod, max or min of no terms gives.
Scalar IdentityOf(Op reduction, Type type);

}  // namespace hone
