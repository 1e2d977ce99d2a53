#include "builder_worker/cpu/math.h"

#include <bit>
#include <cstdint>
#include <limits>
#include <numbers>
#include <span>

#include "llvm/IR/IntrinsicsX86.h"

// Unless a function says otherwise, its polynomials are minimax fits of the relative error of the
// whole function. Their coefficients were rounded one at a time, from the lowest, and the rest
// fitted again.

namespace hone {
namespace {

using llvm::Value;

constexpr int kFractionBits = 23;
constexpr int kExponentBias = 127;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Adding this rounds a small number to an integer, which is left in the low bits of the sum.
// Shifted left by kFractionBits, the sum's bits are then those of a power of two.
constexpr float kRounder = 0x1.8p23F + kExponentBias;

// These two add up to ln 2. The first has few bits, so that its product with an exponent is exact.
constexpr float kLn2High = 0x1.62e4p-1F;
constexpr float kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);

llvm::Constant* Real(const Value* like, float value) {
  return llvm::ConstantFP::get(like->getType(), value);
}

llvm::Constant* Integer(const Value* like, int32_t value) {
  return llvm::ConstantInt::getSigned(like->getType(), value);
}

}  // namespace

// With x = n ln 2 + r, the result is exp(r) scaled by 2^n. A masked softmax passes -inf in bulk,
// and many CPUs take a hundred cycles over an underflow, so those lanes reach 0 without one.
Value* MathEmitter::Exp(Value* x) {
  constexpr float kOverflows = 89;
  constexpr float kVanishes = -104.6F;  // At this x, n is -151 and the result is 0.
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(x->getType());
  const bool has_scalef =
      target_.Has("avx512f") && vector != nullptr && vector->getNumElements() == 16;

  x = AtMost(x, kOverflows);
  if (!has_scalef) x = AtLeast(x, kVanishes);
  // The exponent is biased twice, because subtracting the bits of `second` below removes one bias.
  Value* rounder = Real(x, kRounder + kExponentBias);
  Value* rounded = MultiplyAdd(x, Real(x, std::numbers::log2e_v<float>), rounder);
  Value* n = builder_.CreateFSub(rounded, rounder);
  Value* r = MultiplyAdd(n, Real(x, -kLn2Low), MultiplyAdd(n, Real(x, -kLn2High), x));
  Value* unscaled =
      Polynomial(r, {1, 0.999999702F, 0.499991477F, 0.166676491F, 0.0418981984F, 0.00828965101F});

  if (has_scalef) {
    constexpr int kCurrentRounding = 4;
    Value* nonzero = builder_.CreateFCmpUGT(x, Real(x, kVanishes));
    return builder_.CreateIntrinsic(
        llvm::Intrinsic::x86_avx512_mask_scalef_ps_512, {},
        {unscaled, n, Real(x, 0), builder_.CreateBitCast(nonzero, builder_.getInt16Ty()),
         builder_.getInt32(kCurrentRounding)});
  }
  // 2^n may be no normal number, so it is applied as 2^(n+24) 2^-24 if x < 0, else as 2^(n-1) 2.
  // At n = -151 the bits of the first factor are those of zero.
  Value* bits = Bits(x);
  Value* second = builder_.CreateSelect(builder_.CreateICmpSLT(bits, Integer(bits, 0)),
                                        Real(x, 0x1p-24F), Real(x, 2));
  Value* first =
      FromBits(builder_.CreateSub(builder_.CreateShl(Bits(rounded), kFractionBits), Bits(second)));
  return builder_.CreateFMul(builder_.CreateFMul(unscaled, first), second);
}

// With x = n ln 2 + r, this is 2^n (exp(r) - 1) + (2^n - 1), and exp(r) - 1 is its Taylor series.
// Half of it is computed first, because n may be 128.
Value* MathEmitter::Expm1(Value* x) {
  Value* clamped = AtLeast(AtMost(x, 89), -20);
  Value* rounder = Real(x, kRounder - 1);
  Value* rounded = MultiplyAdd(clamped, Real(x, std::numbers::log2e_v<float>), rounder);
  Value* n = builder_.CreateFSub(rounded, rounder);
  Value* r = MultiplyAdd(n, Real(x, -kLn2Low), MultiplyAdd(n, Real(x, -kLn2High), clamped));
  Value* tail = Polynomial(r, {1 / 2.F, 1 / 6.F, 1 / 24.F, 1 / 120.F, 1 / 720.F, 1 / 5040.F});
  Value* scale = PowerOfTwo(rounded);
  Value* half = MultiplyAdd(scale, MultiplyAdd(builder_.CreateFMul(r, r), tail, r),
                            builder_.CreateFSub(scale, Real(x, 0.5)));
  return builder_.CreateCopySign(builder_.CreateFAdd(half, half), x);
}

// This is log(u) for the rounded sum u = 1 + x, plus what the rounding lost times the slope there.
Value* MathEmitter::Log1p(Value* x) {
  Value* u = builder_.CreateFAdd(x, Real(x, 1));
  Value* lost = builder_.CreateFSub(x, builder_.CreateFSub(u, Real(x, 1)));
  Value* correction = builder_.CreateFDiv(lost, u);
  // The correction is NaN at -1 and at infinity, where the logarithm is right without it.
  correction =
      builder_.CreateSelect(builder_.CreateFCmpORD(correction, correction), correction, Real(x, 0));
  return builder_.CreateCopySign(builder_.CreateFAdd(Log(u), correction), x);
}

// With x = 2^n (1 + f) and 1 + f within a factor of sqrt 2 from 1, this is n ln 2 + log(1 + f).
Value* MathEmitter::Log(Value* x) {
  constexpr auto kLeast = std::bit_cast<int32_t>(std::numbers::sqrt2_v<float> / 2);
  Value* subnormal = builder_.CreateFCmpOLT(x, Real(x, std::numeric_limits<float>::min()));
  Value* bits = Bits(builder_.CreateSelect(subnormal, builder_.CreateFMul(x, Real(x, 0x1p23F)), x));
  bits = builder_.CreateSub(
      bits, builder_.CreateSelect(subnormal, Integer(bits, kLeast + (23 << kFractionBits)),
                                  Integer(bits, kLeast)));
  Value* n = builder_.CreateSIToFP(builder_.CreateAShr(bits, kFractionBits), x->getType());
  Value* significand = FromBits(builder_.CreateAdd(
      builder_.CreateAnd(bits, (1 << kFractionBits) - 1), Integer(bits, kLeast)));
  Value* f = builder_.CreateFSub(significand, Real(x, 1));
  Value* tail = Polynomial(f, {-0.499999911F, 0.333339483F, -0.250017822F, 0.199621499F,
                               -0.165701061F, 0.14916946F, -0.143094078F, 0.0873942897F});
  Value* result = MultiplyAdd(n, Real(x, std::numbers::ln2_v<float>),
                              MultiplyAdd(builder_.CreateFMul(f, f), tail, f));

  result = builder_.CreateSelect(builder_.CreateFCmpOLT(x, Real(x, kInfinity)), result, x);
  result = builder_.CreateSelect(builder_.CreateFCmpOLT(x, Real(x, 0)),
                                 llvm::ConstantFP::getNaN(x->getType()), result);
  return builder_.CreateSelect(builder_.CreateFCmpOEQ(x, Real(x, 0)), Real(x, -kInfinity), result);
}

// tanh a = h / (h + 1), where h = (exp(2a) - 1) / 2 and 2a = n ln 2 + 2r.
Value* MathEmitter::Tanh(Value* x) {
  Value* a = AtMost(builder_.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x), 10);
  Value* rounded = MultiplyAdd(a, Real(x, 2 * std::numbers::log2e_v<float>), Real(x, kRounder));
  Value* n = builder_.CreateFSub(rounded, Real(x, kRounder));
  Value* r = MultiplyAdd(n, Real(x, -std::numbers::ln2_v<float> / 2), a);
  Value* tail =
      Polynomial(r, {0.99999994F, 0.666661859F, 0.333339483F, 0.133860439F, 0.0443863198F});
  Value* scale = PowerOfTwo(rounded);
  Value* h = MultiplyAdd(scale, MultiplyAdd(builder_.CreateFMul(r, r), tail, r),
                         MultiplyAdd(scale, Real(x, 0.5), Real(x, -0.5)));
  return builder_.CreateCopySign(builder_.CreateFDiv(h, builder_.CreateFAdd(h, Real(x, 1))), x);
}

// erf a = 1 - 2^(a q), where q is smooth enough for one polynomial to cover every a. With
// a q = n + r, the 1 cancels exactly where n is 0, which keeps the relative error small near zero.
Value* MathEmitter::Erf(Value* x) {
  Value* a = AtMost(builder_.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x), 4);
  Value* q =
      Polynomial(a, {-1.62790704F, -0.918447256F, -0.148282349F, 0.0276581701F, 0.000171476611F,
                     -0.00233373512F, 0.000867831754F, -0.000155337068F, 1.15518369e-05F});
  Value* rounded = MultiplyAdd(a, q, Real(x, kRounder));
  Value* r = MultiplyAdd(a, q, builder_.CreateFSub(Real(x, kRounder), rounded));
  Value* slope = Polynomial(r, {0.693147182F, 0.240226492F, 0.0555036739F, 0.00961830933F,
                                0.00133873883F, 0.000153828398F});
  Value* scale = PowerOfTwo(rounded);
  return builder_.CreateCopySign(
      MultiplyAdd(builder_.CreateFMul(scale, r), slope, builder_.CreateFSub(scale, Real(x, 1))), x);
}

// erfc a = exp(-a^2) / (a + 2) times a polynomial in a / (a + 2), and erfc -a = 2 - erfc a. The
// exponential magnifies the rounding error of a^2, so that error is made up for by one more factor.
Value* MathEmitter::Erfc(Value* x) {
  Value* a = AtMost(builder_.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x), 10.1F);
  Value* square = builder_.CreateFMul(a, a);
  Value* excess = ExcessOfSquare(a, square);
  Value* inverse = builder_.CreateFDiv(Real(x, 1), builder_.CreateFAdd(a, Real(x, 2)));
  Value* scaled = builder_.CreateFMul(
      inverse, Polynomial(builder_.CreateFMul(a, inverse),
                          {2, -2.51350546F, 0.972534537F, 0.429170847F, -0.235699341F,
                           -0.0511951372F, -0.291875869F, 0.371712863F, -0.116967194F}));
  Value* tail =
      builder_.CreateFMul(MultiplyAdd(scaled, excess, scaled), Exp(builder_.CreateFNeg(square)));
  return builder_.CreateSelect(builder_.CreateFCmpOLT(x, Real(x, 0)),
                               builder_.CreateFSub(Real(x, 2), tail), tail);
}

// Without a fused multiply-add, x is split in two halves, of which the upper has an exact square.
Value* MathEmitter::ExcessOfSquare(Value* x, Value* square) {
  if (target_.Has("fma")) return MultiplyAdd(builder_.CreateFNeg(x), x, square);
  Value* upper = FromBits(builder_.CreateAnd(Bits(x), 0xfffff000));
  return MultiplyAdd(builder_.CreateFSub(upper, x), builder_.CreateFAdd(upper, x),
                     MultiplyAdd(builder_.CreateFNeg(upper), upper, square));
}

// Returns 2^n, given `rounded` = n + kRounder.
Value* MathEmitter::PowerOfTwo(Value* rounded) {
  return FromBits(builder_.CreateShl(Bits(rounded), kFractionBits));
}

Value* MathEmitter::AtMost(Value* x, float limit) {
  return builder_.CreateSelect(builder_.CreateFCmpOLT(Real(x, limit), x), Real(x, limit), x);
}

Value* MathEmitter::AtLeast(Value* x, float limit) {
  return builder_.CreateSelect(builder_.CreateFCmpOGT(Real(x, limit), x), Real(x, limit), x);
}

Value* MathEmitter::MultiplyAdd(Value* a, Value* b, Value* c) {
  return builder_.CreateIntrinsic(llvm::Intrinsic::fmuladd, {a->getType()}, {a, b, c});
}

Value* MathEmitter::Polynomial(Value* x, std::initializer_list<float> ascending) {
  const std::span<const float> coefficients(ascending);
  Value* sum = Real(x, coefficients.back());
  for (size_t i = coefficients.size() - 1; i > 0; --i) {
    sum = MultiplyAdd(sum, x, Real(x, coefficients[i - 1]));
  }
  return sum;
}

Value* MathEmitter::Bits(Value* x) {
  return builder_.CreateBitCast(x, Like(x, builder_.getInt32Ty()));
}

Value* MathEmitter::FromBits(Value* bits) {
  return builder_.CreateBitCast(bits, Like(bits, builder_.getFloatTy()));
}

}  // namespace hone
