#include "common/workload/integer_range.h"

#include <algorithm>
#include <bit>
#include <initializer_list>

#include "common/workload/scalar.h"

namespace hone {
namespace {

__extension__ using Wide = __int128;

// Returns the range that spans these results once they are wrapped to the type. If they do not all
// wrap by the same amount, that is the whole type.
IntegerRange Spanning(std::initializer_list<Wide> values, Type type) {
  const auto [low, high] = std::minmax(values);
  const IntegerRange wrapped = {WrapInteger(static_cast<int64_t>(low), type),
                                WrapInteger(static_cast<int64_t>(high), type)};
  return Wide{wrapped.high} - wrapped.low == high - low ? wrapped : IntegerRange::Of(type);
}

Wide Quotient(Wide a, Wide b) { return a / b - static_cast<int>(a % b != 0 && (a < 0) != (b < 0)); }

IntegerRange Multiply(IntegerRange a, Wide low, Wide high, Type type) {
  return Spanning({a.low * low, a.low * high, a.high * low, a.high * high}, type);
}

IntegerRange Divide(IntegerRange a, Wide low, Wide high, Type type) {
  if (low <= 0 && high >= 0) {
    if (low == 0) return Spanning({a.low, a.high, 0}, type);
    return Spanning({a.low, a.high, -Wide{a.low}, -Wide{a.high}}, type);
  }
  return Spanning(
      {Quotient(a.low, low), Quotient(a.low, high), Quotient(a.high, low), Quotient(a.high, high)},
      type);
}

IntegerRange Remainder(IntegerRange a, IntegerRange b, Type type) {
  if (b.is_point() && b.low != 0 && Quotient(a.low, b.low) == Quotient(a.high, b.low)) {
    const Wide whole = Quotient(a.low, b.low) * b.low;
    return Spanning({a.low - whole, a.high - whole}, type);
  }
  const int64_t high = b.high > 0 ? b.high - 1 : 0;
  return {b.low < 0 ? b.low + 1 : 0, a.low >= 0 ? std::min(a.high, high) : high};
}

// Returns a mask of the bits in which the values of a range may differ, and of all the bits below
// them.
uint64_t VaryingBits(IntegerRange range) {
  const auto differing = static_cast<uint64_t>(range.low ^ range.high);
  return differing == 0 ? 0 : ~uint64_t{0} >> std::countl_zero(differing);
}

IntegerRange Bitwise(Op op, Type type, IntegerRange a, IntegerRange b) {
  // Each bit is least when all that may be 0 is 0, and greatest when all that may be 1 is 1.
  const uint64_t in_a = VaryingBits(a);
  const uint64_t in_b = VaryingBits(b);
  const auto apply = [op](uint64_t x, uint64_t y) {
    return ApplyToIntegers(op, Type::kI64, static_cast<int64_t>(x), static_cast<int64_t>(y));
  };
  IntegerRange result = {apply(a.low & ~in_a, b.low & ~in_b), apply(a.low | in_a, b.low | in_b)};
  if (op == Op::kXor) {
    const auto varying = static_cast<int64_t>(in_a | in_b);
    result = {result.low & ~varying, result.low | varying};
  }
  if (result.low > result.high) return IntegerRange::Of(type);  // The sign varies.
  for (const IntegerRange& mask : {a, b}) {
    if (op == Op::kAnd && mask.low >= 0) result.high = std::min(result.high, mask.high);
  }
  return result;
}

IntegerRange Decision(bool always, bool never) { return {always ? 1 : 0, never ? 0 : 1}; }

}  // namespace

IntegerRange IntegerRange::Of(Type type) { return {LowestInteger(type), HighestInteger(type)}; }

IntegerRange Hull(const IntegerRange& a, const IntegerRange& b) {
  return {std::min(a.low, b.low), std::max(a.high, b.high)};
}

IntegerRange WrapRange(IntegerRange range, Type type) {
  return Spanning({range.low, range.high}, type);
}

IntegerRange ApplyToRanges(Op op, Type type, IntegerRange a, IntegerRange b) {
  if (a.is_point() && b.is_point()) {
    const int64_t result = ApplyToIntegers(op, type, a.low, b.low);
    return {result, result};
  }
  const bool apart = a.high < b.low || b.high < a.low;
  if (op == Op::kShiftLeft || op == Op::kShiftRight) {
    const int64_t width = int64_t{8} * SizeOf(type);
    b = Remainder(b, {width, width}, Type::kI64);
  }
  switch (op) {
    case Op::kAdd:
      return Spanning({Wide{a.low} + b.low, Wide{a.high} + b.high}, type);
    case Op::kSub:
      return Spanning({Wide{a.low} - b.high, Wide{a.high} - b.low}, type);
    case Op::kMul:
      return Multiply(a, b.low, b.high, type);
    case Op::kFloorDiv:
      return Divide(a, b.low, b.high, type);
    case Op::kFloorMod:
      return Remainder(a, b, type);
    case Op::kShiftLeft:
      return Multiply(a, Wide{1} << b.low, Wide{1} << b.high, type);
    case Op::kShiftRight:
      return Divide(a, Wide{1} << b.low, Wide{1} << b.high, type);
    case Op::kAnd:
    case Op::kOr:
    case Op::kXor:
      return Bitwise(op, type, a, b);
    case Op::kLess:
      return Decision(a.high < b.low, a.low >= b.high);
    case Op::kLessEqual:
      return Decision(a.high <= b.low, a.low > b.high);
    case Op::kEqual:
      return Decision(false, apart);
    case Op::kNotEqual:
      return Decision(apart, false);
    case Op::kMin:
      return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Op::kMax:
      return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case Op::kNegate:
      return Multiply(a, -1, -1, type);
    case Op::kAbs:
      if (a.high <= 0) return Multiply(a, -1, -1, type);
      return a.low >= 0 ? a : Spanning({0, -Wide{a.low}, a.high}, type);
    default:
      return IntegerRange::Of(type);
  }
}

}  // namespace hone
