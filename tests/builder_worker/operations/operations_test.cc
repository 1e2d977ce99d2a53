#include <bit>
#include <cmath>
#include <functional>
#include <random>

#include "common/workload/scalar.h"
#include "tests/builder_worker/operations/harness.h"
#include "tests/support/status_matchers.h"

namespace hone {
namespace {

using enum Type;
constexpr Type kIntegers[] = {kI8, kU8, kI16, kI32, kU32, kI64};
constexpr Type kStored[] = {kF16, kBF16, kF32, kF64, kI8, kU8, kI16, kI32, kU32, kI64};

// The ends of every type, ties of every rounding, and seeded bits.
std::vector<Scalar> AwkwardValues(Type type, int random) {
  std::vector<Scalar> values;
  for (const int power : {0, 1, 3, 7, 8, 11, 15, 16, 24, 31, 32, 53, 62, 63}) {
    for (const uint64_t step : {~uint64_t{0}, uint64_t{0}, uint64_t{1}}) {
      const uint64_t value = (uint64_t{1} << power) + step;
      values.push_back(FromInteger(static_cast<int64_t>(value), type));
      values.push_back(FromInteger(static_cast<int64_t>(-value), type));
    }
  }
  for (const double value : {0.0, 0.5, 1.5, 2.5, 65519.0, 65520.0, 0x1p-25, 0x1.8p-24, 0x1p-140,
                             0x1p63, 1e39, double{INFINITY}, double{NAN}}) {
    values.push_back(FromReal(value, type));
    values.push_back(FromReal(-value, type));
  }
  std::mt19937_64 seeded(1);
  for (int i = 0; i < random; ++i) {
    const uint64_t bits = seeded();
    values.push_back(LoadScalar(&bits, type, 0));
    // Rounding twice goes wrong just beside a tie of f16 or bf16.
    const int digits = i % 2 == 0 ? 11 : 8;
    const auto tie = static_cast<int64_t>((uint64_t{1} << digits) | (bits >> (64 - digits)) | 1);
    const int shift = static_cast<int>(seeded() % 40) + 10;
    const int64_t beside = ((tie << shift) + (i % 3 - 1)) * (i % 5 < 2 ? -1 : 1);
    values.push_back(IsFloat(type) ? FromReal(std::ldexp(beside, i % 47 - 40 - shift), type)
                                   : FromInteger(beside, type));
  }
  return values;
}

bool Same(const Scalar& a, const Scalar& b) {
  if (!IsFloat(a.type)) return a.integer == b.integer;
  return std::isnan(a.real) ? std::isnan(b.real)
                            : std::bit_cast<int64_t>(a.real) == std::bit_cast<int64_t>(b.real);
}

class OperationTest : public testing::TestWithParam<Setting> {
 protected:
  // Runs `c` on each value with `b`, and expects the interpreter's scalar, or one that is `close`.
  static void Expect(const Case& c, const std::vector<Scalar>& values, const Scalar& b,
                     const std::function<bool(double, double)>& close = nullptr) {
    const int lanes = GetParam().lanes;
    int64_t first[16] = {};
    int64_t second[16];
    int64_t out[16];
    for (int lane = 0; lane < lanes; ++lane) StoreScalar(second, lane, b);
    for (size_t start = 0; start < values.size(); start += lanes) {
      const int count = std::min<int>(lanes, static_cast<int>(values.size() - start));
      for (int lane = 0; lane < count; ++lane) StoreScalar(first, lane, values[start + lane]);
      c.function(first, second, out);
      for (int lane = 0; lane < count; ++lane) {
        const Scalar& a = values[start + lane];
        const Scalar actual = LoadScalar(out, c.to, lane);
        const Scalar expected =
            CastScalar(c.op == Op::kCast ? a : ApplyToScalars(c.op, a, b), c.to);
        if (Same(expected, actual) || (close && close(expected.real, actual.real))) continue;
        FAIL() << "operation " << static_cast<int>(c.op) << " from " << TypeName(c.from) << " to "
               << TypeName(c.to) << " of " << a.ToString() << " and " << b.ToString() << " gave "
               << actual.ToString() << ", not " << expected.ToString();
      }
    }
  }

  static void ExpectOnAllPairs(std::vector<Case> cases,
                               const std::function<bool(double, double)>& close = nullptr) {
    Compile(cases, GetParam());
    for (const Case& c : cases) {
      const std::vector<Scalar> values = AwkwardValues(c.from, 4);
      for (const Scalar& b : values) {
        Expect(c, values, c.constant.value_or(b), close);
        if (c.constant || IsUnary(c.op) || HasFailure()) break;
      }
    }
  }
};

TEST_P(OperationTest, CastsRoundOnceAndSaturate) {
  std::vector<Case> cases;
  for (const Type from : kStored) {
    for (const Type to : kStored) cases.push_back({Op::kCast, from, to});
  }
  Compile(cases, GetParam());
  for (const Case& c : cases) Expect(c, AwkwardValues(c.from, 600), FromInteger(0, c.from));
}

TEST_P(OperationTest, IntegerArithmeticIsDefinedEverywhere) {
  std::vector<Case> cases;
  for (const Type type : kIntegers) {
    for (const Op op :
         {Op::kAdd, Op::kSub, Op::kMul, Op::kFloorDiv, Op::kFloorMod, Op::kAnd, Op::kOr, Op::kXor,
          Op::kNot, Op::kShiftLeft, Op::kShiftRight, Op::kMin, Op::kMax, Op::kNegate, Op::kAbs,
          Op::kLess, Op::kLessEqual, Op::kEqual, Op::kNotEqual}) {
      cases.push_back({op, type, IsComparison(op) ? kU8 : type});
    }
    for (const int divisor : {-3, -1, 1, 7, 8}) {
      cases.push_back({Op::kFloorDiv, type, type, FromInteger(divisor, type)});
      cases.push_back({Op::kFloorMod, type, type, FromInteger(divisor, type)});
    }
  }
  ExpectOnAllPairs(cases);
}

TEST_P(OperationTest, FloatArithmeticIsExactAndKeepsNan) {
  std::vector<Case> exact;
  std::vector<Case> extremes;
  for (const Type type : {kF32, kF64}) {
    for (const Op op : {Op::kAdd, Op::kSub, Op::kMul, Op::kDiv, Op::kFmod, Op::kNegate, Op::kAbs,
                        Op::kSqrt, Op::kFloor, Op::kCeil, Op::kRound, Op::kLess, Op::kLessEqual,
                        Op::kEqual, Op::kNotEqual}) {
      exact.push_back({op, type, IsComparison(op) ? kU8 : type});
    }
    for (const Op op : {Op::kMin, Op::kMax}) {
      extremes.push_back({op, type, type});
      extremes.push_back({op, type, type, FromReal(0, type)});
      extremes.push_back({op, type, type, FromReal(NAN, type)});
    }
  }
  ExpectOnAllPairs(exact);
  ExpectOnAllPairs(extremes, std::equal_to<>());  // Either zero will do.
}

INSTANTIATE_TEST_SUITE_P(Targets, OperationTest,
                         testing::Values(Setting{"BaselineScalar", Target{.model = "x86-64"}, 1},
                                         Setting{"BaselineVector", Target{.model = "x86-64"}, 4},
                                         Setting{"HostScalar", HostTarget(), 1},
                                         Setting{"HostVector", HostTarget(), 16}),
                         [](const auto& entry) { return std::string(entry.param.name); });

TEST(MachineTest, BuildsFullWidthCodeForACpuThatIsNotThisOne) {
  EXPECT_THAT(
      AssemblyOf({{Op::kExp, kF32, kF32}}, {"", Must(ParseTarget("cpu:skylake-avx512")), 16}),
      testing::ContainsRegex("vscalefps.*zmm"));
}

TEST(MachineTest, AModelBringsNoFeaturesOfItsOwn) {
  EXPECT_THAT(AssemblyOf({{Op::kExp, kF32, kF32}}, {"", Target{.model = "znver4"}, 16}),
              testing::Not(testing::ContainsRegex("ymm|zmm|vfmadd")));
}

TEST(MachineTest, NoCastNeedsACompilersSupportLibrary) {
  std::vector<Case> cases;
  for (const Type from : kStored) {
    for (const Type to : kStored) cases.push_back({Op::kCast, from, to});
  }
  for (const char* target : {"cpu:x86-64", "cpu:haswell", "cpu:sapphirerapids"}) {
    for (const int lanes : {1, 16}) {
      EXPECT_THAT(AssemblyOf(cases, {"", Must(ParseTarget(target)), lanes}),
                  testing::Not(testing::HasSubstr("@PLT")));
    }
  }
}

}  // namespace
}  // namespace hone
