#pragma once

#include <span>

#include "common/target/target.h"
#include "llvm/IR/IRBuilder.h"

namespace hone {

// Returns the type of `like` with `element` as its element type: a vector of the same length, or a
// scalar.
inline llvm::Type* Like(const llvm::Value* like, llvm::Type* element) {
  return like->getType()->getWithNewType(element);
}

namespace math {

// An f32 or f64 scalar or vector in the code that is being emitted. Its operators emit
// instructions, so that a numerical method reads as its formulas. Each rounds once, and LLVM fuses
// none of them, so a result is the same in every lane of every width, and when it is folded.
class Real {
 public:
  // An operand is another Real, or a number, which takes the type of the Real that it meets.
  class Operand {
   public:
    Operand(double number) : number_(number) {}
    Operand(const Real& real) : value_(real.value_) {}

   private:
    friend class Real;
    double number_ = 0;
    llvm::Value* value_ = nullptr;
  };

  Real(llvm::IRBuilder<>& builder, const Target& target, llvm::Value* value)
      : builder_(&builder), target_(&target), value_(value) {}

  llvm::IRBuilder<>& builder() const { return *builder_; }
  const Target& target() const { return *target_; }
  llvm::Value* value() const { return value_; }

  bool single() const { return value_->getType()->getScalarType()->isFloatTy(); }
  bool has_fma() const { return target_->Has("fma"); }
  int fraction_bits() const { return single() ? 23 : 52; }
  int exponent_bias() const { return single() ? 127 : 1023; }
  // Adding this rounds a small number to an integer, which is left in the low bits of the sum.
  double rounder() const { return single() ? 0x1.8p23 : 0x1.8p52; }

  // These return another value in the same code. Like and FromBits give it this one's type.
  Real With(llvm::Value* value) const { return {*builder_, *target_, value}; }
  Real Like(Operand operand) const;
  Real FromBits(llvm::Value* bits) const;
  llvm::Value* Bits() const;

  Real operator-() const { return With(builder_->CreateFNeg(value_)); }
  Real operator+(Operand b) const { return With(builder_->CreateFAdd(value_, Like(b).value_)); }
  Real operator-(Operand b) const { return With(builder_->CreateFSub(value_, Like(b).value_)); }
  Real operator*(Operand b) const { return With(builder_->CreateFMul(value_, Like(b).value_)); }
  Real operator/(Operand b) const { return With(builder_->CreateFDiv(value_, Like(b).value_)); }

  // A comparison gives an i1 for each lane, which is false if either side is NaN.
  llvm::Value* operator<(Operand b) const {
    return builder_->CreateFCmpOLT(value_, Like(b).value_);
  }
  llvm::Value* operator>(Operand b) const { return Like(b) < *this; }
  llvm::Value* Equals(Operand b) const { return builder_->CreateFCmpOEQ(value_, Like(b).value_); }

  // Returns `other` in the lanes where `condition` holds, and this value in the rest.
  Real Unless(llvm::Value* condition, Operand other) const {
    return With(builder_->CreateSelect(condition, Like(other).value_, value_));
  }

 private:
  llvm::IRBuilder<>* builder_;
  const Target* target_;
  llvm::Value* value_;
};

Real Abs(Real x);
Real CopySign(Real size, Real sign);

// These clamp `x` on one side, and leave a NaN as it is.
Real AtMost(Real x, double limit);
Real AtLeast(Real x, double limit);

// Returns a b + c, which is rounded once if the target has such an instruction, and else twice.
Real MultiplyAdd(Real a, Real::Operand b, Real::Operand c);

// Returns the upper half of the digits of x. The product of two such halves is exact.
Real UpperHalf(Real x);

// Returns what was lost when a b was rounded to `product`.
Real ProductError(Real a, Real b, Real product);

// A number with twice the type's precision, as the sum of a large part and a small one.
struct Pair {
  Real high;
  Real low;
};

// Returns the rounded sum and what it lost. `large` must be 0 or the larger in size.
Pair ExactSum(Real large, Real small);

// Evaluates the polynomial whose coefficients are listed from the constant term up.
Real Polynomial(Real x, std::span<const double> ascending);

}  // namespace math
}  // namespace hone
