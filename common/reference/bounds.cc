#include "common/reference/bounds.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <limits>

namespace hone {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kLargest = std::numeric_limits<double>::max();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kLeastNormalSingle = std::numeric_limits<float>::min();
constexpr RealBounds kOnlyNan = {kNan, kInfinity, -kInfinity, true};

// A function such as exp may be off by this many roundings, each half a unit in the last place.
constexpr double kFunctionRoundings = 16;

// However long an f32 sum is, its error is at most this fraction of the sum of its terms'
// magnitudes. common/plan/core/summation.h explains how kernels keep to that.
constexpr double kLongSumError = 1e-4;

// The limits of f32 or f64.
struct Arithmetic {
  // This is the relative error of one rounding, with a margin for our own f64 arithmetic.
  double rounding;
  double smallest;  // This is the smallest positive subnormal.
  double largest;
  double largest_whole;  // Every whole number up to this is exact.
};

template <typename T>
constexpr Arithmetic MakeArithmetic(double margin) {
  using Limits = std::numeric_limits<T>;
  return {margin * Limits::epsilon() / 2, Limits::denorm_min(), Limits::max(),
          2 / Limits::epsilon()};
}

const Arithmetic& ArithmeticOf(Type type) {
  static constexpr Arithmetic kSingle = MakeArithmetic<float>(1.001);
  static constexpr Arithmetic kDouble = MakeArithmetic<double>(2.5);
  return type == Type::kF64 ? kDouble : kSingle;
}

// Returns whether `x` is a whole number of magnitude below 2^51.
bool IsWhole(double x) { return x + 0x1.8p52 - 0x1.8p52 == x && std::abs(x) < 0x1p51; }

RealBounds Anything(double value) { return {value, -kInfinity, kInfinity, true}; }

// Returns the smallest bounds that contain all `ends`. A NaN among them only sets `may_be_nan`.
RealBounds Spanning(double value, std::initializer_list<double> ends, bool may_be_nan) {
  RealBounds result = {value, kInfinity, -kInfinity, may_be_nan};
  for (const double end : ends) {
    result.may_be_nan |= std::isnan(end);
    result.low = std::min(result.low, end);
    result.high = std::max(result.high, end);
  }
  return result;
}

RealBounds Either(const RealBounds& a, const RealBounds& b) {
  return {a.value, std::min(a.low, b.low), std::max(a.high, b.high), a.may_be_nan || b.may_be_nan};
}

RealBounds Negate(const RealBounds& a) { return {-a.value, -a.high, -a.low, a.may_be_nan}; }

// Widens the bounds to allow for a relative and an absolute error, neither of which changes a sign,
// and for overflow to infinity.
RealBounds Widen(RealBounds bounds, Type type, double roundings, double absolute) {
  const Arithmetic& arithmetic = ArithmeticOf(type);
  const double relative = roundings * arithmetic.rounding;
  const auto lower = [&](double low) {
    if (low >= 0) return std::max(low * (1 - relative) - absolute, 0.0);
    low = low * (1 + relative) - absolute;
    return low < -arithmetic.largest ? -kInfinity : low;
  };
  bounds.low = lower(bounds.low);
  bounds.high = -lower(-bounds.high);
  return bounds;
}

// Rounds the bounds of an operation that a kernel rounds correctly. Rounding the ends is enough: it
// never changes the order of two numbers, and an f64 result that is rounded again to f32 is the
// correctly rounded f32 result.
RealBounds Round(const RealBounds& bounds, Type type) {
  return {bounds.value, RoundFloat(bounds.low, type), RoundFloat(bounds.high, type),
          bounds.may_be_nan};
}

bool IsInfinite(const RealBounds& a) { return a.low == kInfinity || a.high == -kInfinity; }
bool MayBeInfinite(const RealBounds& a) { return a.low == -kInfinity || a.high == kInfinity; }

RealBounds Add(const RealBounds& a, const RealBounds& b) {
  const bool opposite_infinities =
      (a.high == kInfinity && b.low == -kInfinity) || (a.low == -kInfinity && b.high == kInfinity);
  // An end is NaN where one operand is surely an infinity, so the result is that infinity or NaN.
  return {a.value + b.value, std::fmin(a.low + b.low, kInfinity),
          std::fmax(a.high + b.high, -kInfinity),
          a.may_be_nan || b.may_be_nan || opposite_infinities};
}

RealBounds Multiply(const RealBounds& a, const RealBounds& b) {
  const double value = a.value * b.value;
  const bool may_be_nan = a.may_be_nan || b.may_be_nan || (a.Contains(0) && MayBeInfinite(b)) ||
                          (b.Contains(0) && MayBeInfinite(a));
  // A kernel may skip a product with a literal zero, and here any zero may be such a literal.
  if ((a.low == 0 && a.high == 0) || (b.low == 0 && b.high == 0)) return {value, 0, 0, may_be_nan};
  if (a.only_nan() || b.only_nan()) return kOnlyNan;
  return Spanning(value, {a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high},
                  may_be_nan);
}

RealBounds Divide(const RealBounds& a, const RealBounds& b) {
  const double value = a.value / b.value;
  const bool may_be_nan = a.may_be_nan || b.may_be_nan;
  // A zero may have either sign, so dividing by it may give either infinity.
  if (b.Contains(0)) {
    return {value, -kInfinity, kInfinity, may_be_nan || a.Contains(0) || MayBeInfinite(b)};
  }
  return Spanning(value, {a.low / b.low, a.low / b.high, a.high / b.low, a.high / b.high},
                  may_be_nan);
}

// Returns the bounds of a function that is non-decreasing from `least` on, and NaN below that.
RealBounds Monotonic(Op op, const RealBounds& a, double least = -kInfinity) {
  if (a.high < least) return kOnlyNan;
  const double value = ApplyToReals(op, a.value, 0);
  const auto at = [&](double x) { return x == a.value ? value : ApplyToReals(op, x, 0); };
  return {value, at(std::max(a.low, least)), at(a.high), a.may_be_nan || a.low < least};
}

RealBounds Approximate(const RealBounds& bounds, Type type, double roundings = kFunctionRoundings) {
  return Widen(bounds, type, roundings, roundings * ArithmeticOf(type).smallest);
}

// Returns the bounds of a sine or a cosine, using that neither has a slope steeper than 1.
RealBounds SinOrCos(Op op, Type type, const RealBounds& a) {
  const double value = ApplyToReals(op, a.value, 0);
  if (MayBeInfinite(a)) return IsInfinite(a) ? kOnlyNan : Approximate({value, -1, 1, true}, type);
  const double middle = a.low / 2 + a.high / 2;
  const double at_middle = ApplyToReals(op, middle, 0);
  const double reach = std::max(a.high - middle, middle - a.low) +
                       2 * ArithmeticOf(type).rounding * std::min(std::abs(middle), 1.0);
  return Approximate(
      {value, std::max(at_middle - reach, -1.0), std::min(at_middle + reach, 1.0), a.may_be_nan},
      type);
}

RealBounds PowerOfNumbers(Type type, const RealBounds& a, const RealBounds& b, double value) {
  const bool fixed_exponent = b.low == b.high;
  const bool whole_exponent = fixed_exponent && std::floor(b.low) == b.low && std::isfinite(b.low);
  if (a.Contains(0) && b.low < 0) return Anything(value);
  RealBounds power = {};
  if ((fixed_exponent && a.low == a.high) || a.low >= 0 || whole_exponent) {
    const double nearest_zero = std::clamp(0.0, a.low, a.high);
    power = Spanning(value,
                     {std::pow(a.low, b.low), std::pow(a.low, b.high), std::pow(a.high, b.low),
                      std::pow(a.high, b.high), std::pow(nearest_zero, b.low)},
                     false);
  } else if (fixed_exponent && std::isfinite(a.low) && std::isfinite(b.low)) {
    if (a.high < 0) return kOnlyNan;
    power = {value, 0, std::pow(a.high, b.low), true};
  } else {
    return Anything(value);
  }
  // A kernel may compute exp(b * log(a)), whose error grows with the logarithm of the result.
  const double logarithm = std::abs(std::log(std::abs(value)));
  return Approximate(power, type,
                     kFunctionRoundings + (std::isfinite(logarithm) ? 2 * logarithm : 0));
}

RealBounds Power(Type type, const RealBounds& a, const RealBounds& b) {
  const double value = std::pow(a.value, b.value);
  const RealBounds one = {value, 1, 1, false};
  if ((a.is_point() && a.low == 1) || (b.is_point() && b.low == 0)) return one;
  RealBounds power = a.only_nan() || b.only_nan() ? kOnlyNan : PowerOfNumbers(type, a, b, value);
  power.may_be_nan |= a.may_be_nan || b.may_be_nan;
  const bool may_be_one = (a.may_be_nan && b.Contains(0)) || (b.may_be_nan && a.Contains(1));
  return may_be_one ? Either(one, power) : power;
}

// A remainder is exact. It rises with the dividend until that reaches a multiple of the divisor.
RealBounds Remainder(const RealBounds& a, const RealBounds& b) {
  const double value = std::fmod(a.value, b.value);
  const bool may_be_nan = a.may_be_nan || b.may_be_nan || MayBeInfinite(a) || b.Contains(0);
  const double low = std::fmod(a.low, b.low);
  const double high = std::fmod(a.high, b.low);
  const bool within_a_period = a.high - a.low < std::abs(b.low) / 2 && low <= high;
  if (b.low == b.high && (a.low == a.high || within_a_period)) {
    return Spanning(value, {low, high}, may_be_nan);
  }
  const double divisor = std::max(-b.low, b.high);
  return {value, std::clamp(a.low, -divisor, 0.0), std::clamp(a.high, 0.0, divisor), may_be_nan};
}

RealBounds ApplyToRealBounds(Op op, Type type, const RealBounds& a, const RealBounds& b) {
  if (op == Op::kMul) return Round(Multiply(a, b), type);
  if (op == Op::kPow) return Power(type, a, b);
  if (a.only_nan() || b.only_nan()) return kOnlyNan;
  switch (op) {
    case Op::kAdd:
      return Round(Add(a, b), type);
    case Op::kSub:
      return Round(Add(a, Negate(b)), type);
    case Op::kDiv:
      return Round(Divide(a, b), type);
    case Op::kMin:
    case Op::kMax:
      return {ApplyToReals(op, a.value, b.value), ApplyToReals(op, a.low, b.low),
              ApplyToReals(op, a.high, b.high), a.may_be_nan || b.may_be_nan};
    case Op::kNegate:
      return Negate(a);
    case Op::kAbs:
      return {std::abs(a.value), std::max({a.low, -a.high, 0.0}), std::max(-a.low, a.high),
              a.may_be_nan};
    case Op::kSqrt:
      return Round(Monotonic(op, a, 0), type);
    case Op::kLog:
      return Approximate(Monotonic(op, a, 0), type);
    case Op::kLog1p:
      return Approximate(Monotonic(op, a, -1), type);
    case Op::kFmod:
      return Remainder(a, b);
    case Op::kExp:
    case Op::kExpm1:
    case Op::kTanh:
    case Op::kAtan:
    case Op::kErf:
      return Approximate(Monotonic(op, a), type);
    case Op::kErfc: {
      RealBounds falling = Monotonic(op, a);
      std::swap(falling.low, falling.high);
      return Approximate(falling, type, 2 * kFunctionRoundings);
    }
    case Op::kSin:
    case Op::kCos:
      return SinOrCos(op, type, a);
    default:
      return Monotonic(op, a);
  }
}

ValueBounds CompareReals(Op op, const RealBounds& a, const RealBounds& b) {
  const bool numbers = !a.only_nan() && !b.only_nan();
  const bool may_be_below = numbers && a.low < b.high;
  const bool may_be_above = numbers && a.high > b.low;
  const bool may_be_equal = numbers && a.low <= b.high && b.low <= a.high;
  const bool may_be_unordered = a.may_be_nan || b.may_be_nan;
  IntegerRange range = {1, 0};
  for (const auto& [possible, left] : {std::pair{may_be_below, -1.0},
                                       {may_be_equal, 0.0},
                                       {may_be_above, 1.0},
                                       {may_be_unordered, kNan}}) {
    const auto holds = static_cast<int64_t>(ApplyToReals(op, left, 0));
    if (possible) range = Hull(range, {holds, holds});
  }
  const auto value = static_cast<int64_t>(ApplyToReals(op, a.value, b.value));
  return {.integer = std::clamp(value, range.low, range.high), .range = range};
}

}  // namespace

RealBounds RealBounds::Exactly(double value) {
  return std::isnan(value) ? kOnlyNan : RealBounds{value, value, value, false};
}

ValueBounds ApplyToBounds(Op op, Type type, const ValueBounds& a, const ValueBounds& b) {
  if (!IsFloat(type)) {
    return {.integer = ApplyToIntegers(op, type, a.integer, b.integer),
            .range = ApplyToRanges(op, type, a.range, b.range)};
  }
  const bool same = a.origin != 0 && a.origin == b.origin && !a.real.may_be_nan;
  const RealBounds zero = RealBounds::Exactly(0);
  if (IsComparison(op)) return CompareReals(op, same ? zero : a.real, same ? zero : b.real);
  if (op == Op::kSub && same && !MayBeInfinite(a.real)) return {zero};
  if ((op == Op::kMax || op == Op::kMin) && !a.real.may_be_nan && !b.real.may_be_nan) {
    // An operand that is certain to be chosen keeps its origin.
    if (a.real.low > b.real.high) return op == Op::kMax ? a : b;
    if (b.real.low > a.real.high) return op == Op::kMax ? b : a;
  }
  return {ApplyToRealBounds(op, type, a.real, b.real)};
}

RealBounds SummedProduct(Type type, const RealBounds& a, const RealBounds& b) {
  const RealBounds product = Multiply(a, b);
  if (product.only_nan() || IsInfinite(a) || IsInfinite(b)) return product;
  // Our own f64 may have rounded the product, or overflowed where a fused multiply-add does not.
  RealBounds unrounded = {product.value, std::min(product.low, kLargest),
                          std::max(product.high, -kLargest), product.may_be_nan};
  if (type == Type::kF64 && product.is_point() && std::fma(a.low, b.low, -product.low) != 0) {
    unrounded = Widen(unrounded, type, 1, 0);
  }
  return Either(unrounded, Round(product, type));
}

ValueBounds CastBounds(const ValueBounds& bounds, Type from, Type to) {
  if (!IsFloat(from)) {
    if (!IsFloat(to)) {
      return {.integer = WrapInteger(bounds.integer, to), .range = WrapRange(bounds.range, to)};
    }
    return {{FromInteger(bounds.integer, to).real, FromInteger(bounds.range.low, to).real,
             FromInteger(bounds.range.high, to).real}};
  }
  const RealBounds& real = bounds.real;
  const Scalar value = FromReal(real.value, to);
  const Scalar low = FromReal(real.low, to);
  const Scalar high = FromReal(real.high, to);
  if (IsFloat(to)) return {{value.real, low.real, high.real, real.may_be_nan}};
  if (real.only_nan()) return ValueBounds::Exactly(0);
  IntegerRange range = {low.integer, high.integer};
  if (real.may_be_nan) range = Hull(range, {0, 0});
  return {.integer = std::clamp(value.integer, range.low, range.high), .range = range};
}

RealBounds OrFlushed(RealBounds bounds) {
  if (bounds.low > 0 && bounds.low < kLeastNormalSingle) bounds.low = 0;
  if (bounds.high < 0 && bounds.high > -kLeastNormalSingle) bounds.high = 0;
  return bounds;
}

ValueBounds EitherBounds(const ValueBounds& expected, const ValueBounds& other) {
  return {Either(expected.real, other.real), expected.integer, Hull(expected.range, other.range)};
}

ValueBounds AnyBounds(const ValueBounds& expected, Type type) {
  if (IsFloat(type)) return {Anything(expected.real.value)};
  return {.integer = expected.integer, .range = IntegerRange::Of(type)};
}

void ProductBounds::Multiply(const RealBounds& factor) {
  product_ = hone::Multiply(product_, factor);
  if (!factor.only_nan()) growth_ *= std::max({-factor.low, factor.high, 1.0});
  ++factors_;
}

RealBounds ProductBounds::Total() const {
  const Arithmetic& arithmetic = ArithmeticOf(type_);
  const double error = std::expm1(factors_ * arithmetic.rounding);
  if (product_.only_nan()) return product_;
  if (!(growth_ * (1 + error) <= arithmetic.largest) || error >= 1) return Anything(product_.value);
  // What one product loses by underflow, the remaining factors may enlarge.
  return Widen(product_, type_, error / arithmetic.rounding,
               factors_ * (1 + error) * (growth_ * arithmetic.smallest));
}

void SumBounds::End::Add(double end) {
  if (std::isinf(end)) {
    (end > 0 ? plus_infinity : minus_infinity) = true;
  } else {
    (end > 0 ? positive : negative) += std::abs(end);
  }
}

void SumBounds::Add(const RealBounds& term) {
  value_ += term.value;
  low_.Add(term.low);
  high_.Add(term.high);
  ++terms_;
  whole_ = whole_ && term.is_point() && IsWhole(term.low);
  may_be_nan_ |= term.may_be_nan;
}

void SumBounds::AddProducts(std::span<const double> a, std::span<const double> b) {
  // Both sums are doubled, since |p| + p and |p| - p separate the signs without a branch.
  double positive = 0;
  double negative = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    const double product = a[i] * b[i];
    positive += std::abs(product) + product;
    negative += std::abs(product) - product;
  }
  if (!std::isfinite(positive + negative)) {
    for (size_t i = 0; i < a.size(); ++i) {
      Add(SummedProduct(type_, RealBounds::Exactly(a[i]), RealBounds::Exactly(b[i])));
    }
    return;
  }
  value_ += (positive - negative) / 2;
  for (End* end : {&low_, &high_}) {
    end->positive += positive / 2;
    end->negative += negative / 2;
  }
  terms_ += static_cast<double>(a.size());
  whole_ = whole_ && std::ranges::all_of(a, IsWhole) && std::ranges::all_of(b, IsWhole);
}

void SumBounds::AddProducts(std::span<const ValueBounds> a, std::span<const double> b) {
  SumBounds sum = *this;
  // These sum the positive and the negative ends apart, and are doubled as above.
  double low_rises = 0;
  double low_falls = 0;
  double high_rises = 0;
  double high_falls = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    const RealBounds& factor = a[i].real;
    const double low = std::min(factor.low * b[i], factor.high * b[i]);
    const double high = std::max(factor.low * b[i], factor.high * b[i]);
    low_rises += std::abs(low) + low;
    low_falls += std::abs(low) - low;
    high_rises += std::abs(high) + high;
    high_falls += std::abs(high) - high;
    sum.value_ += factor.value * b[i];
    sum.may_be_nan_ |= factor.may_be_nan || MayBeInfinite(factor);
    sum.whole_ = sum.whole_ && factor.is_point() && IsWhole(factor.low) && IsWhole(b[i]);
  }
  if (sum.may_be_nan_ || !std::isfinite(low_rises + low_falls + high_rises + high_falls)) {
    for (size_t i = 0; i < a.size(); ++i) {
      Add(SummedProduct(type_, a[i].real, RealBounds::Exactly(b[i])));
    }
    return;
  }
  *this = sum;
  low_.positive += low_rises / 2;
  low_.negative += low_falls / 2;
  high_.positive += high_rises / 2;
  high_.negative += high_falls / 2;
  terms_ += static_cast<double>(a.size());
}

RealBounds SumBounds::Total() const {
  const Arithmetic& arithmetic = ArithmeticOf(type_);
  // In any order, no partial sum exceeds `rise` or goes below -`fall`.
  const double rise = high_.positive;
  const double fall = low_.negative;
  if (whole_ && rise < arithmetic.largest_whole && fall < arithmetic.largest_whole) {
    return RealBounds::Exactly(rise - fall);
  }
  // A term is rounded once for each other term at most, and once as a product.
  const double error = std::min(std::expm1((terms_ + 1) * arithmetic.rounding), kLongSumError);
  const double underflow = terms_ * (flushes_ ? kLeastNormalSingle : arithmetic.smallest);
  const bool may_rise = high_.plus_infinity || !(rise * (1 + error) <= arithmetic.largest);
  const bool may_fall = low_.minus_infinity || !(fall * (1 + error) <= arithmetic.largest);
  const auto lower = [&](double positive, double negative, bool may_overflow) {
    if (may_overflow) return -kInfinity;
    const double low =
        std::min(positive, kLargest) * (1 - error) - negative * (1 + error) - underflow;
    return negative == 0 ? std::max(low, 0.0) : low;
  };
  return {value_, low_.plus_infinity ? kInfinity : lower(low_.positive, fall, may_fall),
          high_.minus_infinity ? -kInfinity : -lower(high_.negative, rise, may_rise),
          may_be_nan_ || (may_rise && may_fall)};
}

}  // namespace hone
