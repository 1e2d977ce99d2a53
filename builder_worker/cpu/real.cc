#include "builder_worker/cpu/real.h"

#include <cstdint>

namespace hone::math {

Real Real::Like(Operand operand) const {
  return With(operand.value_ != nullptr
                  ? operand.value_
                  : llvm::ConstantFP::get(value_->getType(), operand.number_));
}

Real Real::FromBits(llvm::Value* bits) const {
  return With(builder_->CreateBitCast(bits, value_->getType()));
}

llvm::Value* Real::Bits() const {
  return builder_->CreateBitCast(value_,
                                 hone::Like(value_, builder_->getIntNTy(single() ? 32 : 64)));
}

Real Abs(Real x) {
  return x.With(x.builder().CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x.value()));
}

Real CopySign(Real size, Real sign) {
  return size.With(size.builder().CreateCopySign(size.value(), sign.value()));
}

Real AtMost(Real x, double limit) { return x.Unless(x > limit, limit); }
Real AtLeast(Real x, double limit) { return x.Unless(x < limit, limit); }

// LLVM's `fmuladd` would not do: it folds constants with one rounding, whatever the target has.
Real MultiplyAdd(Real a, Real::Operand b, Real::Operand c) {
  if (!a.has_fma()) return a * b + c;
  return a.With(a.builder().CreateIntrinsic(llvm::Intrinsic::fma, {a.value()->getType()},
                                            {a.value(), a.Like(b).value(), a.Like(c).value()}));
}

Real UpperHalf(Real x) {
  const uint64_t kept = x.single() ? 0xfffff000 : 0xfffffffff8000000;
  return x.FromBits(x.builder().CreateAnd(x.Bits(), kept));
}

// Without a fused multiply-add, this is Dekker's product of halves.
Real ProductError(Real a, Real b, Real product) {
  if (a.has_fma()) return MultiplyAdd(a, b, -product);
  const Real upper_a = UpperHalf(a);
  const Real upper_b = UpperHalf(b);
  return upper_a * upper_b - product + upper_a * (b - upper_b) + (a - upper_a) * b;
}

Pair ExactSum(Real large, Real small) {
  const Real sum = large + small;
  return {sum, large - sum + small};
}

// Each step of Horner's rule waits for the one before. A long polynomial's upper terms, which add
// little to the error, are therefore taken in pairs, with half as many steps in the square of x.
Real Polynomial(Real x, std::span<const double> ascending) {
  constexpr size_t kLongestChain = 9;
  constexpr size_t kUnpaired = 2;
  size_t left = ascending.size() - 1;
  Real sum = x.Like(ascending[left]);
  if (ascending.size() > kLongestChain) {
    if (left % 2 != 0) sum = MultiplyAdd(sum, x, ascending[--left]);
    for (const Real square = x * x; left > kUnpaired; left -= 2) {
      sum = MultiplyAdd(sum, square, MultiplyAdd(x, ascending[left - 1], ascending[left - 2]));
    }
  }
  while (left > 0) sum = MultiplyAdd(sum, x, ascending[--left]);
  return sum;
}

}  // namespace hone::math
