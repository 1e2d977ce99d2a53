#include "common/value/power.h"

#include <cmath>
#include <limits>

namespace hone {
namespace {

// A power may be off by 16 roundings. Each factor brings one, and a reciprocal brings another.
constexpr double kLargestExponent = 16;
constexpr double kLeastExponent = -8;

Value WholePower(const Value& base, int exponent) {
  if (exponent <= 1) return exponent == 1 ? base : MakeConstant(base->type, 1);
  const Value half = WholePower(base, exponent / 2);
  const Value square = MakeOperation(Op::kMul, {half, half});
  return exponent % 2 == 0 ? square : MakeOperation(Op::kMul, {square, base});
}

}  // namespace

// A negative exponent takes the reciprocal first. Every partial product then lies between 1 and the
// result, so none overflows unless the result does.
Value SpellOutPower(const Value& base, double exponent) {
  if (!(exponent >= kLeastExponent && exponent <= kLargestExponent) ||
      std::floor(2 * exponent) != 2 * exponent) {
    return nullptr;
  }
  const auto number = [&](double real) { return MakeConstant(base->type, real); };
  const auto reciprocal = [&](const Value& x) { return MakeOperation(Op::kDiv, {number(1), x}); };
  const auto whole = static_cast<int>(std::abs(exponent));
  if (whole == std::abs(exponent)) return WholePower(exponent < 0 ? reciprocal(base) : base, whole);
  // The reciprocal of a subnormal overflows, though its square root would not.
  if (exponent == -0.5) return reciprocal(SpellOutPower(base, 0.5));

  // Unlike a square root, a fractional power ignores the sign of -0 and of -inf. Adding 0 removes
  // the first. The reciprocal of -inf is -0, which leaves only a sign to remove at the end.
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  Value x = MakeOperation(Op::kAdd, {base, number(0)});
  x = exponent < 0
          ? reciprocal(x)
          : MakeOperation(Op::kSelect, {MakeOperation(Op::kEqual, {base, number(-kInfinity)}),
                                        number(kInfinity), x});
  Value root = MakeOperation(Op::kSqrt, {x});
  if (whole == 0) return root;
  const Value power = MakeOperation(Op::kMul, {WholePower(x, whole), root});
  return exponent < 0 && whole % 2 == 0 ? MakeOperation(Op::kAbs, {power}) : power;
}

}  // namespace hone
