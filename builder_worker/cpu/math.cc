// These are the functions that are built on the exponential and the logarithm, and the arctangent.

#include "builder_worker/cpu/math.h"

#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "llvm/IR/IntrinsicsX86.h"

// Unless a function says otherwise, its polynomials are minimax fits of the relative error of the
// whole function. Their coefficients were rounded one at a time, from the lowest, and the rest
// fitted again.

namespace hone::math {
namespace {

using std::numbers::ln2;
using std::numbers::log2e;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// These two add up to ln 2. The first has few bits, so that its product with an exponent is exact.
double Ln2High(Real x) { return x.single() ? 0x1.62e4p-1 : 0x1.62e42fefa38p-1; }
double Ln2Low(Real x) { return x.single() ? ln2 - Ln2High(x) : 0x1.ef35793c7673p-45; }

// Above the first of these, exp is infinite. At the second it is 0, and x / ln 2 rounds to the
// exponent that TimesPowerOfTwo takes for 0.
double Overflows(Real x) { return x.single() ? 89 : 710; }
double Vanishes(Real x) { return x.single() ? -104.6 : -745.8; }

// A whole number n. `biased` holds n plus a bias in its low bits.
struct Exponent {
  Real n;
  Real biased;
};

Exponent NearestExponent(Real x, Real::Operand factor, int bias) {
  const Real biased = MultiplyAdd(x, factor, x.rounder() + bias);
  return {biased - (x.rounder() + bias), biased};
}

// Returns 2^n, for an exponent that has the type's own bias.
Real PowerOfTwo(const Exponent& exponent) {
  const Real& biased = exponent.biased;
  return biased.FromBits(biased.builder().CreateShl(biased.Bits(), biased.fraction_bits()));
}

Real LessMultipleOfLn2(Real x, Real n) {
  return MultiplyAdd(n, -Ln2Low(x), MultiplyAdd(n, -Ln2High(x), x));
}

// Returns (exp(r) - 1 - r) / r^2, for r within ln 2 / 2 of zero. In f32 it is the Taylor series.
Real ExpTail(Real r) {
  if (r.single()) {
    return Polynomial(r, std::array{1 / 2., 1 / 6., 1 / 24., 1 / 120., 1 / 720., 1 / 5040.});
  }
  return Polynomial(
      r, std::array{0.5, 0.16666666666666677, 0.04166666666666661, 0.008333333333321442,
                    0.0013888888888923814, 0.00019841269886577525, 2.480158723750318e-05,
                    2.7557243767561786e-06, 2.755735291392054e-07, 2.5109189362164277e-08,
                    2.0889496945520783e-09});
}

// Returns exp(x), as 2^n times what `unscaled` gives for x and n, where x is about n ln 2. A masked
// softmax passes -inf in bulk, and many CPUs take a hundred cycles over an underflow, so those
// lanes reach 0 without one.
Real TimesPowerOfTwo(Real x, llvm::function_ref<Real(Real x, Real n)> unscaled) {
  llvm::IRBuilder<>& builder = x.builder();
  const bool has_scalef =
      x.target().Has("avx512f") &&
      x.value()->getType() == llvm::FixedVectorType::get(builder.getFloatTy(), 16);
  x = AtMost(x, Overflows(x));
  if (!has_scalef) x = AtLeast(x, Vanishes(x));
  // The exponent is biased twice, because subtracting the bits of `second` below removes one bias.
  const Exponent exponent = NearestExponent(x, log2e, 2 * x.exponent_bias());
  const Real significand = unscaled(x, exponent.n);

  if (has_scalef) {
    constexpr int kCurrentRounding = 4;
    llvm::Value* nonzero = builder.CreateFCmpUGT(x.value(), x.Like(Vanishes(x)).value());
    return x.With(
        builder.CreateIntrinsic(llvm::Intrinsic::x86_avx512_mask_scalef_ps_512, {},
                                {significand.value(), exponent.n.value(), x.Like(0).value(),
                                 builder.CreateBitCast(nonzero, builder.getInt16Ty()),
                                 builder.getInt32(kCurrentRounding)}));
  }
  // 2^n may be no normal number, so it is applied as two factors. In f32 they are 2^(n+24) and
  // 2^-24 if x < 0, and else 2^(n-1) and 2. At n = -151 the bits of the first are those of zero.
  const Real second =
      x.Like(2).Unless(builder.CreateIsNeg(x.Bits()), std::ldexp(1, -1 - x.fraction_bits()));
  const Real first = x.FromBits(builder.CreateSub(PowerOfTwo(exponent).Bits(), second.Bits()));
  return significand * first * second;
}

// A positive number as 2^n m, where m is within a factor of sqrt 2 from 1.
struct Factored {
  Real n;
  Real m;
};

Factored Factor(Real x) {
  llvm::IRBuilder<>& builder = x.builder();
  const int shift = x.fraction_bits();
  llvm::Value* subnormal = x < std::ldexp(1, 1 - x.exponent_bias());
  llvm::Value* least = x.Like(std::numbers::sqrt2 / 2).Bits();
  // The offset makes the exponent's field grow where m passes sqrt 2.
  llvm::Value* bits = builder.CreateAdd(x.Unless(subnormal, x * std::ldexp(1, shift)).Bits(),
                                        builder.CreateSub(x.Like(1).Bits(), least));
  const Real m =
      x.FromBits(builder.CreateAdd(builder.CreateAnd(bits, (uint64_t{1} << shift) - 1), least));
  // Only AVX-512 converts 64-bit integers, so the field is placed in a float's low bits instead.
  const Real biased =
      x.FromBits(builder.CreateOr(builder.CreateLShr(bits, shift), x.Like(x.rounder()).Bits()));
  const double bias = x.rounder() + x.exponent_bias();
  return {biased - x.Like(bias).Unless(subnormal, bias + shift), m};
}

// Returns `log`, which is right for a positive and finite x, mended for every other x.
Real WithEndsOfLog(Real log, Real x) {
  return x.Unless(x < kInfinity, log).Unless(x < 0, std::nan("")).Unless(x.Equals(0), -kInfinity);
}

// Returns (2 atanh(s) - 2 s) / s^3, given s^2 and that s is within 0.172 of zero.
Real AtanhTail(Real square) {
  if (square.single()) {
    return Polynomial(square, std::array{0.666666627, 0.400008529, 0.28509891, 0.240343064});
  }
  return Polynomial(square, std::array{0.6666666666666666, 0.400000000000049, 0.2857142856941996,
                                       0.2222222260581667, 0.18181778427984924, 0.1538698653298569,
                                       0.13252182568823467, 0.13234608673003712});
}

// Returns the logarithm of a positive and finite x, with about five more bits than the type has.
// It is n ln 2 + 2 atanh(s), where s = (m - 1) / (m + 1).
Pair PreciseLog(Real x) {
  const auto [n, m] = Factor(x);
  const Pair divisor = ExactSum(x.Like(1), m);
  const Real inverse = x.Like(1) / divisor.high;
  const Real s = (m - 1) * inverse;
  const Real product = s * divisor.high;
  const Real remainder = x.has_fma() ? MultiplyAdd(-s, divisor.high, m - 1)
                                     : m - 1 - product - ProductError(s, divisor.high, product);
  const Real lost = MultiplyAdd(-s, divisor.low, remainder) * inverse;
  const Real square = s * s;
  const Pair head = ExactSum(n * Ln2High(x), s + s);
  // What s lost is multiplied by the slope of 2 atanh, which is about 2 + 2 s^2.
  const Real small =
      MultiplyAdd(lost, MultiplyAdd(square, 2, 2), MultiplyAdd(n, Ln2Low(x), head.low));
  return ExactSum(head.high, MultiplyAdd(s * square, AtanhTail(square), small));
}

// Returns exp(x + lost), where `lost` is tiny beside x. Before its last rounding, the result is off
// by well under half a unit, so a result that the type can hold comes out exactly.
Real PreciseExp(Real x, Real lost) {
  return TimesPowerOfTwo(x, [&](Real clamped, Real n) {
    const Pair r = ExactSum(MultiplyAdd(n, -Ln2High(x), clamped), MultiplyAdd(n, -Ln2Low(x), lost));
    const Pair head = ExactSum(x.Like(1), r.high);
    return head.high +
           MultiplyAdd(r.high * r.high, ExpTail(r.high), MultiplyAdd(r.low, head.high, head.low));
  });
}

}  // namespace

Real Exp(Real x) {
  return TimesPowerOfTwo(x, [](Real clamped, Real n) {
    const Real r = LessMultipleOfLn2(clamped, n);
    if (!r.single()) return MultiplyAdd(MultiplyAdd(ExpTail(r), r, 1), r, 1);
    return Polynomial(
        r, std::array{1.0, 0.999999702, 0.499991477, 0.166676491, 0.0418981984, 0.00828965101});
  });
}

// With x = n ln 2 + r, this is 2^n (exp(r) - 1) + (2^n - 1). Half of it is computed first, because
// 2^n may overflow.
Real Expm1(Real x) {
  const Real clamped = AtLeast(AtMost(x, Overflows(x)), -40);
  const Exponent exponent = NearestExponent(clamped, log2e, x.exponent_bias() - 1);
  const Real r = LessMultipleOfLn2(clamped, exponent.n);
  const Real scale = PowerOfTwo(exponent);
  const Real half = MultiplyAdd(scale, MultiplyAdd(r * r, ExpTail(r), r), scale - 0.5);
  return CopySign(half + half, x);
}

// With x = 2^n (1 + f), this is n ln 2 + log(1 + f). In f64 one polynomial in f would be too long,
// so with s = f / (2 + f) that is 2 atanh(s), whose first term 2 s is f - s f.
Real Log(Real x) {
  const auto [n, m] = Factor(x);
  const Real f = m - 1;
  if (x.single()) {
    const Real tail =
        Polynomial(f, std::array{-0.499999911, 0.333339483, -0.250017822, 0.199621499, -0.165701061,
                                 0.14916946, -0.143094078, 0.0873942897});
    return WithEndsOfLog(MultiplyAdd(n, ln2, MultiplyAdd(f * f, tail, f)), x);
  }
  const Real s = f / (m + 1);
  const Real square = s * s;
  return WithEndsOfLog(
      MultiplyAdd(n, ln2, MultiplyAdd(s, MultiplyAdd(square, AtanhTail(square), -f), f)), x);
}

// This is log(u) for the rounded sum u = 1 + x, plus what the rounding lost times the slope there.
Real Log1p(Real x) {
  const Real u = x + 1;
  const Real correction = (x - (u - 1)) / u;
  // The correction is NaN at -1 and at infinity, where the logarithm is right without it.
  return CopySign(Log(u) + x.Like(0).Unless(correction.Equals(correction), correction), x);
}

// tanh a = h / (h + 1), where h = (exp(2a) - 1) / 2 and 2a = n ln 2 + 2r.
Real Tanh(Real x) {
  const Real a = AtMost(Abs(x), x.single() ? 10 : 20);
  const Exponent exponent = NearestExponent(a, 2 * log2e, x.exponent_bias());
  const Real r = MultiplyAdd(exponent.n, -ln2 / 2, a);
  const Real tail = x.single() ? Polynomial(r, std::array{0.99999994, 0.666661859, 0.333339483,
                                                          0.133860439, 0.0443863198})
                               : ExpTail(r + r) * 2;
  const Real scale = PowerOfTwo(exponent);
  const Real h = MultiplyAdd(scale, MultiplyAdd(r * r, tail, r), MultiplyAdd(scale, 0.5, -0.5));
  return CopySign(h / (h + 1), x);
}

// erf a = 1 - exp(a q), where q is smooth enough for one polynomial to cover every a. In f32 the
// base is 2. With a q = n + r, the 1 cancels exactly where n is 0, which keeps the relative error
// small near zero.
Real Erf(Real x) {
  const Real a = AtMost(Abs(x), x.single() ? 4 : 6);
  if (!x.single()) {
    const Real q = Polynomial(
        a, std::array{-1.1283791670955126,     -0.6366197723675902,     -0.10277260330133377,
                      0.019128446993215052,    0.00020919485453973062,  -0.001696207684022623,
                      0.0005901325303107016,   -2.5904915092884306e-05, -6.441930882995753e-05,
                      2.9573319512552202e-05,  -3.1661232940258964e-06, -3.137075200048499e-06,
                      2.040903569499553e-06,   -5.732738907366097e-07,  1.3194567134767044e-08,
                      6.507071978948937e-08,   -3.4351262286710076e-08, 1.0708781798358473e-08,
                      -2.3467024568208686e-09, 3.738340953494764e-10,   -4.2753050581171163e-11,
                      3.342764776493498e-12,   -1.604053719421338e-13,  3.56709745111234e-15});
    return CopySign(Expm1(a * q), x);
  }
  const Real q = Polynomial(
      a, std::array{-1.62790704, -0.918447256, -0.148282349, 0.0276581701, 0.000171476611,
                    -0.00233373512, 0.000867831754, -0.000155337068, 1.15518369e-05});
  const Exponent exponent = NearestExponent(a, q, x.exponent_bias());
  const Real r = MultiplyAdd(a, q, -exponent.n);
  const Real slope = Polynomial(r, std::array{0.693147182, 0.240226492, 0.0555036739, 0.00961830933,
                                              0.00133873883, 0.000153828398});
  const Real scale = PowerOfTwo(exponent);
  return CopySign(MultiplyAdd(scale * r, slope, scale - 1), x);
}

// erfc a = exp(-a^2) / (a + c) times a polynomial in a / (a + c), or in f64 in (a - c) / (a + c),
// and erfc -a = 2 - erfc a. The exponential magnifies the rounding error of a^2, so that error is
// made up for by one more factor.
Real Erfc(Real x) {
  const Real a = AtMost(Abs(x), x.single() ? 10.1 : 27.3);
  const double c = x.single() ? 2 : 4;
  const Real inverse = x.Like(1) / (a + c);
  const Real polynomial =
      x.single()
          ? Polynomial(a * inverse,
                       std::array{2.0, -2.51350546, 0.972534537, 0.429170847, -0.235699341,
                                  -0.0511951372, -0.291875869, 0.371712863, -0.116967194})
          : Polynomial(
                MultiplyAdd(a + a, inverse, -1),
                std::array{
                    1.095995661000491,       -0.9765487290808823,     0.773208702265246,
                    -0.5408538313131979,     0.3308515878776274,      -0.17401093724122738,
                    0.0763815149166259,      -0.026370053319487434,   0.006112055582247589,
                    -0.00028095905357605056, -0.00045505225829683195, 0.00017681385842519047,
                    -3.636646793668408e-06,  -1.886454919291401e-05,  4.697421458709845e-06,
                    1.4324364568776571e-06,  -8.494041612951553e-07,  -8.699085686254548e-08,
                    1.2499578365189106e-07,  9.821954803602347e-09,   -1.4047330253933815e-08,
                    -2.865517761641351e-09});
  const Real scaled = inverse * polynomial;
  const Real square = a * a;
  const Real tail = MultiplyAdd(scaled, -ProductError(a, a, square), scaled) * Exp(-square);
  return tail.Unless(x < 0, x.Like(2) - tail);
}

// atan a = pi / 2 - atan(1 / a), so one odd polynomial from 0 to 1 covers every a. Its terms after
// the first interpolate the function at Chebyshev's points.
Real Atan(Real x) {
  const Real a = Abs(x);
  const Real r = a.Unless(a > 1, x.Like(1) / a);
  const Real square = r * r;
  const Real tail =
      x.single()
          ? Polynomial(square, std::array{-0.333333317, 0.199997393, -0.142785687, 0.110337641,
                                          -0.0865688043, 0.0625016944, -0.035871539, 0.0135077714,
                                          -0.00238699732})
          : Polynomial(
                square,
                std::array{-0.3333333333333333,   0.19999999999999554,   -0.14285714285648404,
                           0.11111111107234799,   -0.09090908969557403,  0.07692305354678655,
                           -0.06666636435777692,  0.05882074956371294,   -0.05261265735709454,
                           0.04752086773576656,   -0.04308119655330471,  0.03872640214042632,
                           -0.033750132001619734, 0.027567942297344675,  -0.020238706986393514,
                           0.012756172907694296,  -0.006575683344151698, 0.0026229778919060888,
                           -0.000751847252697382, 0.0001368724853148122, -1.1832505417555692e-05});
  const Real angle = MultiplyAdd(r * square, tail, r);
  return CopySign(angle.Unless(a > 1, x.Like(std::numbers::pi / 2) - angle), x);
}

// This is exp(y log |x|), with the logarithm and the product in extra precision.
Real Pow(Real x, Real y) {
  llvm::IRBuilder<>& builder = x.builder();
  const Real a = Abs(x);
  const Pair log = PreciseLog(a);
  // Every larger exponent is even, and gives the same 0, 1 or infinity as this one.
  constexpr double kHuge = 0x1p70;
  y = AtLeast(AtMost(y, kHuge), -kHuge);
  const Real product = y * WithEndsOfLog(log.high, a);
  const Real lost = MultiplyAdd(y, log.low, ProductError(y, log.high, product));
  const Real size = PreciseExp(product, x.Like(0).Unless(Abs(product) < -Vanishes(x), lost));

  llvm::Value* whole = Floor(y).Equals(y);
  llvm::Value* odd = builder.CreateAnd(whole, Floor(y * 0.5) < y * 0.5);
  llvm::Value* undefined = builder.CreateAnd({x < 0, a < kInfinity, builder.CreateNot(whole)});
  return CopySign(size, x.Like(1).Unless(odd, x))
      .Unless(undefined, std::nan(""))
      .Unless(builder.CreateOr(y.Equals(0), x.Equals(1)), 1);
}

}  // namespace hone::math
