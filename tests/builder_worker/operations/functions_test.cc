// These tests hold each function to libm's version of it in long double.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <iomanip>
#include <limits>
#include <numbers>
#include <random>

#include "tests/builder_worker/operations/harness.h"
#include "tests/support/status_matchers.h"

namespace hone {
namespace {

constexpr Op kFunctions[] = {Op::kExp, Op::kExpm1, Op::kLog,   Op::kLog1p, Op::kTanh,
                             Op::kErf, Op::kErfc,  Op::kSin,   Op::kCos,   Op::kAtan,
                             Op::kPow, Op::kFmod,  Op::kFloor, Op::kCeil,  Op::kRound};

long double Exact(Op op, long double a, long double b) {
  switch (op) {
    case Op::kExp:
      return std::exp(a);
    case Op::kExpm1:
      return std::expm1(a);
    case Op::kLog:
      return std::log(a);
    case Op::kLog1p:
      return std::log1p(a);
    case Op::kTanh:
      return std::tanh(a);
    case Op::kErf:
      return std::erf(a);
    case Op::kErfc:
      return std::erfc(a);
    case Op::kSin:
      return std::sin(a);
    case Op::kCos:
      return std::cos(a);
    case Op::kAtan:
      return std::atan(a);
    case Op::kPow:
      return std::pow(a, b);
    case Op::kFmod:
      return std::fmod(a, b);
    case Op::kFloor:
      return std::floor(a);
    case Op::kCeil:
      return std::ceil(a);
    default:
      return std::nearbyint(a);
  }
}

// Returns the error that builder_worker/cpu/math.h allows, in units in the last place.
double AllowedUlps(Op op, long double exact) {
  if (op >= Op::kFmod) return 0;
  if (op != Op::kPow) return op == Op::kErfc ? 8 : 3;
  return 1 + std::fmin(std::abs(std::log(std::abs(static_cast<double>(exact)))), 745) / 16;
}

template <typename T>
double Ulps(T actual, long double exact) {
  using Limits = std::numeric_limits<T>;
  const auto rounded = static_cast<T>(exact);
  if (std::isnan(exact)) return std::isnan(actual) ? 0 : INFINITY;
  if (std::isnan(actual) || std::signbit(actual) != std::signbit(exact)) return INFINITY;
  if (actual == rounded) return 0;
  if (std::isinf(rounded)) return INFINITY;
  const int exponent = std::max(std::ilogb(rounded), Limits::min_exponent - 1);
  return static_cast<double>(std::abs(actual - exact) /
                             std::ldexp(1.0L, exponent + 1 - Limits::digits));
}

template <typename T>
struct Arguments {
  std::vector<T> a;
  std::vector<T> b;

  void Add(long double first, long double second) {
    a.push_back(static_cast<T>(first));
    b.push_back(static_cast<T>(second));
  }
};

// Returns all pairs of special values, and `count` draws of each kind of argument that is hard.
// The kinds alternate, so that a vector holds huge arguments beside ordinary ones.
template <typename T>
Arguments<T> ArgumentsFor(Op op, int count) {
  using Limits = std::numeric_limits<T>;
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  Arguments<T> all;
  std::vector<T> special = {0,
                            0.5,
                            1,
                            1.5,
                            2,
                            2.5,
                            3,
                            1 / Limits::epsilon() + 1,
                            1 / Limits::epsilon() - T{0.5},
                            1 - Limits::epsilon() / 2,
                            1 + Limits::epsilon(),
                            Limits::denorm_min(),
                            Limits::min(),
                            Limits::max(),
                            Limits::infinity(),
                            Limits::quiet_NaN()};
  for (size_t i = special.size(); i-- > 0;) special.push_back(-special[i]);
  for (const T a : special) {
    for (const T b : special) all.Add(a, b);
  }
  std::mt19937_64 seeded(1);
  const auto any = [&] { return std::bit_cast<T>(static_cast<Bits>(seeded())); };
  const auto within = [&](double size) {
    return std::uniform_real_distribution<long double>(-size, size)(seeded);
  };
  const double logarithms = -std::log(Limits::denorm_min()) + 2;
  for (int i = 0; i < count; ++i) {
    const long double scaled = within(1) * std::exp2(within(60));
    const long double quarter_turns = std::round(scaled) * std::numbers::pi_v<long double> / 2;
    const long double tiny = within(1) * Limits::min();
    for (const long double drawn :
         {static_cast<long double>(any()), within(2), within(30), within(logarithms), scaled,
          1 + within(1) * std::exp2(within(25) - 25), quarter_turns, tiny}) {
      const auto a = static_cast<T>(drawn);
      if (i % 4 == 0) {
        all.Add(a, any());
      } else if (op == Op::kPow) {
        // The results cover the type's whole range, or lie near 1.
        const long double b = within(i % 4 == 1 ? 2 : logarithms) / std::log(std::abs(a));
        all.Add(a, a < 0 ? std::round(b) : b);
      } else {
        // The quotients have any size, and half of them are next to a whole number.
        const long double quotient = std::exp2(within(30) + 28);
        all.Add(a, a / (i % 2 == 0 ? quotient : std::round(quotient)));
      }
    }
  }
  return all;
}

template <typename T>
std::vector<T> ResultsOf(const Case& c, int lanes, Arguments<T> arguments) {
  const size_t count = arguments.a.size();
  std::vector<T> results(count + lanes);
  arguments.a.resize(results.size());
  arguments.b.resize(results.size());
  for (size_t i = 0; i < count; i += lanes)
    c.function(&arguments.a[i], &arguments.b[i], &results[i]);
  results.resize(count);
  return results;
}

template <typename T>
bool SameBits(T a, T b) {
  return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}

std::vector<Case> FunctionsOf(Type type) {
  std::vector<Case> cases;
  for (const Op op : kFunctions) cases.push_back({op, type, type});
  return cases;
}

// A target's arithmetic depends only on whether it has fused multiply-adds, so the baseline and the
// host cover SSE2, AVX2 and AVX-512.
template <typename Number, bool OnHost>
struct Variant {
  using T = Number;
  static constexpr Type kType = sizeof(T) == 4 ? Type::kF32 : Type::kF64;

  static std::vector<Case> Compiled(std::vector<Case> cases, int lanes, bool scalef = false) {
    Compile(cases, {"", OnHost ? HostTarget() : Target{.model = "x86-64"}, lanes, scalef});
    return cases;
  }
};

template <typename>
class FunctionTest : public testing::Test {};
using Variants = testing::Types<Variant<float, false>, Variant<float, true>, Variant<double, false>,
                                Variant<double, true>>;
TYPED_TEST_SUITE(FunctionTest, Variants);

TYPED_TEST(FunctionTest, IsWithinItsBoundOverTheWholeRange) {
  using T = TypeParam::T;
  const char* draws = std::getenv("HONE_TEST_FUNCTION_DRAWS");
  for (const Case& c : TypeParam::Compiled(FunctionsOf(TypeParam::kType), 4)) {
    const Arguments<T> arguments = ArgumentsFor<T>(c.op, draws ? std::stoi(draws) : 10'000);
    const std::vector<T> results = ResultsOf(c, 4, arguments);
    double worst = 0;
    for (size_t i = 0; i < results.size(); ++i) {
      const long double exact = Exact(c.op, arguments.a[i], arguments.b[i]);
      const double error = Ulps(results[i], exact);
      worst = std::max(worst, error);
      if (error <= AllowedUlps(c.op, exact)) continue;
      ADD_FAILURE() << std::setprecision(17) << OpName(c.op) << " of " << arguments.a[i] << " and "
                    << arguments.b[i] << " gave " << results[i] << ", which is " << error
                    << " units from " << exact;
      break;
    }
    this->RecordProperty("ulps_of_" + std::string(OpName(c.op)), std::to_string(worst));
  }
}

TYPED_TEST(FunctionTest, HasOneValueInEveryWidth) {
  using T = TypeParam::T;
  const std::vector<Case> cases = FunctionsOf(TypeParam::kType);
  const std::vector<Case> scalar = TypeParam::Compiled(cases, 1);
  for (const auto& [lanes, scalef] : {std::pair{2, false}, {8, false}, {16, false}, {16, true}}) {
    if (scalef && TypeParam::kType != Type::kF32) continue;
    const std::vector<Case> wide = TypeParam::Compiled(cases, lanes, scalef);
    for (size_t i = 0; i < cases.size(); ++i) {
      const Arguments<T> arguments = ArgumentsFor<T>(cases[i].op, 1000);
      EXPECT_TRUE(std::ranges::equal(ResultsOf(scalar[i], 1, arguments),
                                     ResultsOf(wide[i], lanes, arguments), SameBits<T>))
          << OpName(cases[i].op) << " in " << lanes << " lanes";
    }
  }
}

// An unrolled loop makes constants of arguments that are variables in another schedule.
TYPED_TEST(FunctionTest, HasTheSameValueForConstantArguments) {
  using T = TypeParam::T;
  constexpr Type kType = TypeParam::kType;
  Arguments<T> arguments;
  for (int i = 1; i <= 12; ++i) arguments.Add(i * i * 0.037, i / 2.0 - 2);
  for (const Case& c : TypeParam::Compiled(FunctionsOf(kType), 1)) {
    const std::vector<T> expected = ResultsOf(c, 1, arguments);
    std::vector<Case> folded(expected.size(), c);
    for (size_t i = 0; i < folded.size(); ++i) {
      folded[i].folded = FromReal(arguments.a[i], kType);
      if (!IsUnary(c.op)) folded[i].constant = FromReal(arguments.b[i], kType);
    }
    for (size_t i = 0; const Case& constant : TypeParam::Compiled(folded, 1)) {
      EXPECT_PRED2(SameBits<T>, ResultsOf(constant, 1, arguments)[0], expected[i++])
          << OpName(c.op);
    }
  }
}

// ONNX's Pow of integers is computed in f64 and then cut to a whole number.
TYPED_TEST(FunctionTest, WholePowersOfWholeNumbersAreExact) {
  using T = TypeParam::T;
  const double largest = 2 / std::numeric_limits<T>::epsilon();
  Arguments<T> arguments;
  std::vector<T> expected;
  for (int64_t base = 2; base <= largest; base += 1 + base / 4000) {
    const auto factor = static_cast<long double>(base % 3 == 0 ? -base : base);
    int exponent = 1;
    for (long double power = factor; std::abs(power) <= largest; power *= factor) {
      arguments.Add(factor, exponent++);
      expected.push_back(static_cast<T>(power));
    }
  }
  const Case pow = TypeParam::Compiled({{Op::kPow, TypeParam::kType, TypeParam::kType}}, 4)[0];
  const std::vector<T> results = ResultsOf(pow, 4, arguments);
  for (size_t i = 0; i < results.size(); ++i) {
    ASSERT_EQ(results[i], expected[i]) << arguments.a[i] << " to the power " << arguments.b[i];
  }
}

// With HONE_TEST_FLOAT_STRIDE=1, this tries every f32.
TEST(FunctionOfFloatsTest, IsWithinItsBoundAtEvenStepsThroughAllFloats) {
  const char* stride_text = std::getenv("HONE_TEST_FLOAT_STRIDE");
  const uint64_t stride = stride_text != nullptr ? std::stoi(stride_text) : 9973;
  for (const Target& target : {Target{.model = "x86-64"}, HostTarget()}) {
    std::vector<Case> cases = FunctionsOf(Type::kF32);
    std::erase_if(cases, [](const Case& c) { return !IsUnary(c.op); });
    Compile(cases, {"", target, 16});
    for (const Case& c : cases) {
      for (uint64_t bits = 0; bits <= UINT32_MAX;) {
        float x[16];
        float y[16];
        for (float& lane : x) lane = std::bit_cast<float>(static_cast<uint32_t>(bits += stride));
        c.function(x, nullptr, y);
        for (int lane = 0; lane < 16; ++lane) {
          const double exact = ApplyToReals(c.op, x[lane], 0);
          ASSERT_LE(Ulps(y[lane], exact), AllowedUlps(c.op, exact))
              << OpName(c.op) << " of " << std::hexfloat << x[lane];
        }
      }
    }
  }
}

TEST(FunctionCodeTest, OnlyHugeArgumentsOfSinCosAndFmodReachLibm) {
  for (const char* target : {"cpu:x86-64", "cpu:haswell", "cpu:skylake-avx512"}) {
    for (const Type type : {Type::kF32, Type::kF64}) {
      const std::string text = AssemblyOf(FunctionsOf(type), {"", Must(ParseTarget(target)), 4});
      for (size_t at = 0; (at = text.find("@PLT", at + 1)) != std::string::npos;) {
        const size_t function = text.rfind("# -- Begin function ", at);
        EXPECT_THAT(text.substr(function, 40), testing::ContainsRegex("(sin|cos|fmod)\\.f64"))
            << target;
      }
    }
  }
}

}  // namespace
}  // namespace hone
