#include "common/reference/interpreter.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/workload/integer_range.h"
#include "common/workload/parse.h"
#include "tests/support/random_workload.h"
#include "tests/support/status_matchers.h"

namespace hone {
namespace {

using absl::StrCat;
using Data = std::vector<std::vector<double>>;
using Memory = std::vector<std::vector<uint8_t>>;

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

Scalar F32(double value) { return FromReal(value, Type::kF32); }

std::vector<const void*> Pointers(const Memory& memory) {
  std::vector<const void*> pointers;
  for (const std::vector<uint8_t>& bytes : memory) pointers.push_back(bytes.data());
  return pointers;
}

// An element of the last tensor, given the values of the arguments.
Reference Interpret(const std::string& source, const Data& data, int64_t element = 0,
                    Subnormals subnormals = Subnormals::kKept) {
  const Workload workload = Must(ParseWorkload(source));
  Memory memory;
  for (const std::vector<double>& values : data) {
    const Tensor& tensor = workload.tensors[memory.size()];
    uint8_t* bytes = memory.emplace_back(tensor.bytes()).data();
    for (size_t i = 0; i < values.size(); ++i)
      StoreScalar(bytes, i, FromReal(values[i], tensor.type));
  }
  return Interpreter(workload, Pointers(memory), subnormals)
      .At(workload.tensors.size() - 1, element);
}

// `body`, of scalars a and b.
Reference Apply(const std::string& type, const std::string& body, double a, double b = 0) {
  return Interpret(StrCat("input a: ", type, "[]\ninput b: ", type, "[]\noutput Y[] = ", body),
                   {{a}, {b}});
}

MATCHER_P(IsExactly, expected, "") {
  *result_listener << arg.ToString();
  const double value = arg.value.AsDouble();
  return arg.Tolerance() == 0 && (value == expected || (std::isnan(value) && std::isnan(expected)));
}

TEST(Interpreter, AdmitsFlushingOnlyWhereABf16InstructionDoesIt) {
  constexpr double kTiny = 0x1p-130;
  const auto may_be_zero = [](const std::string& type, const std::string& body, double a,
                              double b) {
    const std::string source =
        StrCat("input A: ", type, "[2]\ninput B: ", type, "[2]\noutput Y[] = ", body);
    const Data data = {{a, 0}, {b, 0}};
    EXPECT_FALSE(Interpret(source, data).Admits(F32(0))) << body;
    return Interpret(source, data, 0, Subnormals::kFlushedByBf16).Admits(F32(0));
  };
  const std::string dot = "sum[k:2](f32(A[k]) * f32(B[k]))";
  EXPECT_TRUE(may_be_zero("bf16", dot, kTiny, 0x1p100));
  EXPECT_TRUE(may_be_zero("bf16", dot, 0x1p-65, -0x1p-65));
  EXPECT_TRUE(may_be_zero("f32", "f32(bf16(A[0]))", -kTiny, 0));

  EXPECT_FALSE(may_be_zero("bf16", dot, 0x1p-126, 0x1p100));
  EXPECT_FALSE(may_be_zero("bf16", dot, 0x1p-62, 0x1p-62));
  EXPECT_FALSE(may_be_zero("f32", dot, kTiny, 0x1p100));
  EXPECT_FALSE(may_be_zero("f32", "f32(bf16(A[0]))", 0x1p-126, 0));
  EXPECT_FALSE(may_be_zero("bf16", "f32(A[0]) * f32(B[0])", kTiny, 0x1p100));
  EXPECT_FALSE(may_be_zero("bf16", "sum[k:2](f32(A[k]))", kTiny, 0));
}

TEST(Scalars, EveryHalfSurvivesMemoryAndRoundsToEven) {
  for (const Type type : {Type::kF16, Type::kBF16}) {
    for (uint16_t bits = 0;; ++bits) {
      const uint16_t pair[] = {bits, static_cast<uint16_t>(bits + 1)};
      const double value = LoadScalar(pair, type, 0).real;
      const double next = LoadScalar(pair, type, 1).real;
      if (std::isinf(next)) break;
      uint16_t stored = 0;
      StoreScalar(&stored, 0, FromReal(-value, type));
      ASSERT_EQ(stored, bits | 0x8000);
      const double middle = (value + next) / 2;
      ASSERT_EQ(RoundFloat(middle, type), bits % 2 == 0 ? value : next);
      ASSERT_EQ(RoundFloat(std::nextafter(middle, 0), type), value);
    }
  }
  const uint16_t known[] = {0x3c00, 0x0001, 0x7bff};
  EXPECT_EQ(LoadScalar(known, Type::kF16, 0).real, 1);
  EXPECT_EQ(LoadScalar(known, Type::kF16, 1).real, 0x1p-24);
  EXPECT_EQ(LoadScalar(known, Type::kF16, 2).real, 65504);
  EXPECT_EQ(RoundFloat(65520, Type::kF16), kInf);
  EXPECT_EQ(FromInteger((int64_t{1} << 60) + (int64_t{1} << 36) + 1, Type::kF32).real,
            0x1p60 + 0x1p37);
}

TEST(IntegerRanges, HoldEveryResult) {
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 30000; ++trial) {
    const Type type = kTensorTypes[4 + random() % 6];
    const auto op = static_cast<Op>(static_cast<int>(Op::kAdd) + random() % 20);
    if (op == Op::kDiv) continue;
    const auto draw = [&] {
      const int64_t centre = random() % 3 == 0 ? HighestInteger(type) : 0;
      const int64_t low = WrapInteger(static_cast<int64_t>(centre + random() % 80 - 40), type);
      const auto width = static_cast<int64_t>(random() % 7);
      return IntegerRange{low, low > HighestInteger(type) - width ? low : low + width};
    };
    const IntegerRange a = draw();
    const IntegerRange b = draw();
    const IntegerRange range = ApplyToRanges(op, type, a, b);
    for (int64_t i = 0; i <= a.high - a.low; ++i) {
      for (int64_t j = 0; j <= b.high - b.low; ++j) {
        const int64_t result = ApplyToIntegers(op, type, a.low + i, b.low + j);
        ASSERT_TRUE(range.Contains({result, result})) << a.low + i << OpName(op) << b.low + j;
      }
    }
  }
}

TEST(Interpreter, IntegersFollowTheLanguageExactly) {
  EXPECT_THAT(Apply("i32", "a[] // b[]", -7, 2), IsExactly(-4));
  EXPECT_THAT(Apply("i32", "a[] % b[]", 7, -2), IsExactly(-1));
  EXPECT_THAT(Apply("i32", "a[] // b[] + a[] % b[]", 7, 0), IsExactly(0));
  EXPECT_THAT(Apply("i64", "a[] // b[]", -0x1p63, -1), IsExactly(-0x1p63));
  EXPECT_THAT(Apply("i8", "a[] + b[]", 100, 100), IsExactly(-56));
  EXPECT_THAT(Apply("u8", "a[] << b[]", 129, 9), IsExactly(2));
  EXPECT_THAT(Apply("u32", "a[] >> 31", 0x1p31), IsExactly(1));
  EXPECT_THAT(Apply("f32", "i8(a[])", -1e9), IsExactly(-128));
  EXPECT_THAT(Apply("f32", "u8(a[])", 2.9), IsExactly(2));
  EXPECT_THAT(Apply("f32", "i32(a[])", kNan), IsExactly(0));

  const Reference large = Apply("i64", "a[] + 1", 0x1p62);
  EXPECT_TRUE(large.Admits({Type::kI64, (int64_t{1} << 62) + 1}));
  EXPECT_FALSE(large.Admits({Type::kI64, int64_t{1} << 62}));
}

TEST(Interpreter, KeepsInfinitiesAndNans) {
  EXPECT_THAT(Apply("f32", "max(a[], b[])", 1, kNan), IsExactly(kNan));
  EXPECT_THAT(Apply("f32", "a[] - b[]", kInf, kInf), IsExactly(kNan));
  EXPECT_THAT(Apply("f32", "a[] * b[]", 1e30, -1e30), IsExactly(-kInf));
  EXPECT_THAT(Apply("f32", "sqrt(a[])", -1), IsExactly(kNan));
  EXPECT_THAT(Apply("f32", "log(a[])", 0), IsExactly(-kInf));
  EXPECT_THAT(Apply("f32", "exp(a[])", -kInf), IsExactly(0));
  EXPECT_THAT(Apply("f32", "i32(a[] != a[]) + 2 * i32(a[] <= b[])", kNan), IsExactly(1));
  EXPECT_THAT(Apply("f16", "a[] * b[]", 300, 300), IsExactly(kInf));
  EXPECT_THAT(Apply("f64", "a[] * a[] + b[]", 1e300, -kInf), IsExactly(kNan));
  const Reference fused =
      Interpret("input X: f64[2]\ninput W: f64[2]\noutput Y[] = sum[k:2](X[k] * W[k])",
                {{1, 1e300}, {-kInf, 1e300}});
  EXPECT_TRUE(fused.Admits({Type::kF64, 0, -kInf}) && fused.Admits({Type::kF64, 0, kNan}));
  EXPECT_TRUE(Interpret("input X: f32[2]\ninput W: f32[2]\noutput Y[] = sum[k:2](X[k] * W[k])",
                        {{3e38, -3e38}, {3e38, 2}})
                  .Admits(F32(kNan)));
  const std::string sum = "input X: f32[3]\noutput Y[] = sum[k:3](X[k])";
  EXPECT_THAT(Interpret(sum, {{1, kInf, 2}}), IsExactly(kInf));
  EXPECT_THAT(Interpret(sum, {{-kInf, kInf, 2}}), IsExactly(kNan));
  EXPECT_TRUE(Interpret(sum, {{3e38, 3e38, -3e38}}).Admits(F32(kInf)));
  EXPECT_TRUE(Interpret(sum, {{3e38, 3e38, -3e38}}).Admits(F32(3e38)));
}

TEST(Interpreter, AProductWithPaddingMayBeSkipped) {
  const Reference product = Interpret(
      "input X: f32[1]\ninput W: f32[2]\nPad[i:2] = X[i] if i < 1 else 0\n"
      "output Y[] = sum[k:2](Pad[k] * W[k])",
      {{2}, {3, kInf}});
  EXPECT_TRUE(product.Admits(F32(kNan)));
  EXPECT_TRUE(product.Admits(F32(6)));
  EXPECT_FALSE(product.Admits(F32(7)));
}

TEST(Interpreter, HalvesAreRoundedAtCastsAndAtTheEndOfAStageOnly) {
  EXPECT_THAT(Apply("f16", "a[] + b[] + b[]", 2048, 1), IsExactly(2050));
  EXPECT_THAT(Apply("f16", "f16(a[] + b[]) + b[]", 2048, 1), IsExactly(2048));
  EXPECT_THAT(Interpret("input X: f16[]\nT[] = X[] + 1\noutput Y[] = f32(T[]) + 1", {{2048}}),
              IsExactly(2049));
}

TEST(Interpreter, EitherSideOfACloseComparisonOrRoundingPasses) {
  const Reference chosen = Apply("f32", "5 if exp(log(a[])) < a[] else 6", 3);
  EXPECT_TRUE(chosen.Admits({Type::kI32, 5}) && chosen.Admits({Type::kI32, 6}));
  EXPECT_THAT(Apply("f32", "5 if exp(log(a[])) < 3.001 else 6", 3), IsExactly(5));
  const Reference gathered =
      Interpret("input X: f32[]\ninput T: i32[4]\noutput Y[] = T[i32(exp(log(X[])))]",
                {{2}, {0, 10, 11, 30}});
  EXPECT_EQ(gathered.low.integer, 10);
  EXPECT_EQ(gathered.high.integer, 11);
}

TEST(Interpreter, ArithmeticOutsideSumsHasOneRightResult) {
  EXPECT_THAT(Apply("f32", "a[] / b[]", 82, 41), IsExactly(2));
  EXPECT_THAT(Apply("f32", "a[] / b[]", 1, 3), IsExactly(1.0F / 3));
  EXPECT_THAT(Apply("f32", "a[] / b[]", 0x1p-140, 0x3p-140), IsExactly(1.0F / 3));
  EXPECT_THAT(Apply("f32", "a[] * 0.1 - a[] * 0.1", 3e38), IsExactly(0));
  EXPECT_THAT(Apply("f32", "sqrt(a[])", 2), IsExactly(std::sqrt(2.0F)));
}

TEST(Interpreter, ALongSumHasNoMoreRoomThanAShorterOne) {
  const Reference sum = Interpret("input X: f32[]\noutput Y[] = sum[k:1000000](X[])", {{0.75}});
  EXPECT_TRUE(sum.Admits(F32(750'070)));
  EXPECT_FALSE(sum.Admits(F32(750'080)));
}

TEST(Interpreter, AnIndexFromDataIsComputedWideAndClamped) {
  const std::string source = "input I: i8[3]\ninput T: i32[200]\noutput Y[t:3] = T[I[t] * 2]";
  std::vector<double> table(200);
  std::iota(table.begin(), table.end(), 0);
  EXPECT_THAT(Interpret(source, {{-1, 90, 127}, table}, 0), IsExactly(0));
  EXPECT_THAT(Interpret(source, {{-1, 90, 127}, table}, 1), IsExactly(180));
  EXPECT_THAT(Interpret(source, {{-1, 90, 127}, table}, 2), IsExactly(199));
}

TEST(Interpreter, OneDroppedTermOfALongSumOfSmallIntegersIsSeen) {
  const Reference norm = Interpret(
      "input X: f32[100000]\nS[] = sum[k:100000](X[k] * X[k])\n"
      "output Y[] = sqrt(S[])",
      {std::vector<double>(100000, -1)});
  EXPECT_TRUE(norm.Admits(F32(std::sqrt(100000))));
  EXPECT_FALSE(norm.Admits(F32(std::sqrt(99999))));
}

TEST(Interpreter, ASumMayBeAddedInAnyOrderButNotInLowerPrecision) {
  std::mt19937 random(1);
  std::vector<double> terms(200);
  for (double& term : terms) term = std::normal_distribution<float>()(random);
  const Reference sum = Interpret("input X: f32[200]\noutput Y[] = sum[k:200](X[k])", {terms});
  std::ranges::sort(terms);
  float single = 0;
  double half = 0;
  for (const double term : terms) {
    single += static_cast<float>(term);
    half += RoundFloat(term, Type::kBF16);
  }
  EXPECT_TRUE(sum.Admits(F32(single)));
  EXPECT_FALSE(sum.Admits(F32(half)));
}

TEST(Interpreter, SortsAreStableAndPutNansLast) {
  const Data data = {{2, kNan, -0.0, 2, 0, -kInf}};
  const auto all = [&](const std::string& stage, int count) {
    std::vector<double> values;
    for (int i = 0; i < count; ++i) {
      const Reference reference = Interpret("input X: f32[6]\noutput " + stage, data, i);
      EXPECT_EQ(reference.Tolerance(), 0) << stage;
      values.push_back(reference.value.AsDouble());
    }
    return values;
  };
  using testing::ElementsAre;
  EXPECT_THAT(all("Y[r:6] = argsort[k:6](X[k])", 6), ElementsAre(5, 2, 4, 0, 3, 1));
  EXPECT_THAT(all("Y[r:2] = sort[k:6](-X[k])", 2), ElementsAre(-2, -2));
  EXPECT_THAT(all("Y[] = argmax[k:6](X[k])", 1), ElementsAre(1));
  EXPECT_THAT(all("Y[] = argmax[k:4](X[k + 2])", 1), ElementsAre(1));
  EXPECT_THAT(all("Y[i:3] = cummin[i](X[i + 3])", 3), ElementsAre(2, 0, -kInf));
}

TEST(Interpreter, OnlyKeysWhoseBoundsOverlapMayChangePlaces) {
  const std::string source = "input X: f32[3]\noutput Y[r:3] = argsort[k:3](exp(X[k]))";
  const Data data = {{1, 1 + 0x1p-23, 0}};
  EXPECT_THAT(Interpret(source, data, 0), IsExactly(2));
  EXPECT_TRUE(Interpret(source, data, 1).Admits(FromInteger(1, Type::kI32)));
  EXPECT_FALSE(Interpret(source, data, 1).Admits(FromInteger(2, Type::kI32)));
}

TEST(Interpreter, AProductHasRoomForItsRoundingsAlone) {
  const Reference product =
      Interpret("input X: f32[3]\noutput Y[] = prod[k:3](X[k])", {{3, -5, 7}});
  EXPECT_TRUE(product.Admits(F32(-105)));
  EXPECT_LT(product.Tolerance(), 1e-4);
}

TEST(Interpreter, SparseReductionsSkipWhatIsOnNoElement) {
  const std::string given = "input I: i32[5]\ninput X: f32[5]\noutput Y[i:4] = sum[k:5](X[k] if ";
  const Data data = {{3, -7, 2, 99, 2}, {1, 2, 4, 8, 16}};
  for (int i = 0; i < 4; ++i) {
    EXPECT_THAT(Interpret(given + "I[k] == i else 0)", data, i),
                IsExactly(std::array{0, 0, 20, 1}[i]));
    EXPECT_THAT(Interpret(given + "I[i] <= k < I[i + 1] else 0)", data, i),
                IsExactly(std::array{0, 3, 28, 0}[i]));
  }
}

TEST(Interpreter, ALongRecurrenceNeedsNoDeepStack) {
  EXPECT_THAT(Interpret("input X: f32[]\noutput Y[t:200000] = cumsum[t](X[])", {{2}}, 199999),
              IsExactly(400000));
}

TEST(Interpreter, TouchesOnlyWhatAnElementNeeds) {
  const Workload workload =
      Must(ParseWorkload("T[i:1 << 20, j:1 << 20] = sum[k:3](i64(i) * j + k)\n"
                         "output Y[i:1 << 20, j:1 << 20] = T[j, i] + T[j, i]"));
  Interpreter interpreter(workload, {});
  EXPECT_THAT(interpreter.At(1, (int64_t{1} << 40) - 1),
              IsExactly(6 * std::pow(0x1p20 - 1, 2) + 6));
  EXPECT_EQ(interpreter.work(), 4);
}

TEST(Interpreter, GivesUpAtItsLimitOfWork) {
  const Workload workload =
      Must(ParseWorkload("T[i:1 << 20] = sum[k:1 << 20](i64(i) * k)\n"
                         "output Y[] = sum[i:1 << 20](T[i])"));
  Interpreter interpreter(workload, {});
  interpreter.LimitWork(5'000'000);
  interpreter.At(0, 1);
  EXPECT_FALSE(interpreter.gave_up());
  interpreter.At(1, 0);
  EXPECT_TRUE(interpreter.gave_up());
  EXPECT_LT(interpreter.work(), 5'001'000);
}

TEST(Interpreter, ALongChainOfDeepStagesNeedsNoDeepStack) {
  std::string source = "S0[i:2] = i64(i)\n";
  for (int stage = 1; stage < 1024; ++stage) {
    absl::StrAppend(&source, "output S", stage, "[i:2] = max[k:2](S", stage - 1, "[k]");
    for (int step = 0; step < 200; ++step) source += "*1";
    source += " + 1)\n";
  }
  EXPECT_THAT(Interpret(source, {}), IsExactly(1024));
}

// Computes whole tensors in their own precision, as a kernel would. A `hasty` one takes the
// liberties of a schedule: it sums backwards, and fuses a sum's products with its additions.
class Kernel {
 public:
  Kernel(const Workload& workload, Memory memory, bool hasty)
      : workload_(workload), memory_(std::move(memory)), hasty_(hasty) {
    for (size_t id = 0; id < workload.tensors.size(); ++id) {
      const Tensor& tensor = workload.tensors[id];
      for (int64_t element = 0; tensor.stage && element < tensor.elements(); ++element) {
        StoreScalar(memory_[id].data(), element, CastScalar(Element(tensor, element), tensor.type));
      }
    }
  }

  Scalar At(TensorId id, int64_t element) const {
    return LoadScalar(memory_[id].data(), workload_.tensors[id].type, element);
  }

 private:
  Scalar Element(const Tensor& tensor, int64_t element) {
    const Stage& stage = *tensor.stage;
    int64_t terms = 1;
    for (size_t axis = tensor.rank(); axis < stage.axes.size(); ++axis)
      terms *= stage.axes[axis].extent;
    Scalar total;
    for (int64_t term = 0; term < terms; ++term) {
      int64_t rest = element * terms + (hasty_ ? terms - 1 - term : term);
      for (size_t axis = stage.axes.size(); axis-- > 0; rest /= stage.axes[axis].extent) {
        point_[axis] = rest % stage.axes[axis].extent;
      }
      total = term == 0 ? Evaluate(*stage.body) : Combine(*stage.reduction, total, *stage.body);
    }
    return total;
  }

  Scalar Combine(Op op, const Scalar& a, const ExprNode& b) const {
    if (hasty_ && op == Op::kAdd && IsFloat(a.type) && b.Is(Op::kMul)) {
      return FromReal(
          std::fma(Evaluate(*b.operands[0]).real, Evaluate(*b.operands[1]).real, a.real), a.type);
    }
    return ApplyToScalars(op, a, Evaluate(b));
  }

  Scalar Evaluate(const ExprNode& node) const {
    if (node.kind == ExprNode::Kind::kConstant) return {node.type, node.integer, node.real};
    if (node.kind == ExprNode::Kind::kAxis) return {Type::kI64, point_[node.id]};
    if (node.kind == ExprNode::Kind::kRead) {
      int64_t element = 0;
      for (size_t axis = 0; axis < node.operands.size(); ++axis) {
        const int64_t index = Evaluate(*node.operands[axis]).integer;
        const int64_t extent = workload_.tensors[node.id].shape[axis];
        HONE_CHECK(index >= 0 && index < extent);
        element = element * extent + index;
      }
      return At(node.id, element);
    }
    const Scalar first = Evaluate(*node.operands[0]);
    if (node.op == Op::kCast) return CastScalar(first, node.type);
    if (node.op == Op::kSelect) return Evaluate(*node.operands[first.integer != 0 ? 1 : 2]);
    if (node.operands.size() == 1) return ApplyToScalars(node.op, first, first);
    return ApplyToScalars(node.op, first, Evaluate(*node.operands[1]));
  }

  const Workload& workload_;
  Memory memory_;
  bool hasty_;
  int64_t point_[24] = {};
};

enum class Fill : uint8_t { kOrdinary, kWhole, kExtreme };

Memory RandomMemory(const Workload& workload, Fill fill, std::mt19937_64& random) {
  constexpr double kExtremes[] = {kInf,  -kInf, kNan,  0,      -0.0, 3e38,
                                  -3e38, 1e-40, 1e300, 1e-310, 1e20, 1};
  Memory memory;
  for (const Tensor& tensor : workload.tensors) {
    uint8_t* bytes = memory.emplace_back(tensor.bytes()).data();
    for (int64_t element = 0; !tensor.stage && element < tensor.elements(); ++element) {
      double value = std::normal_distribution<double>(0, IsFloat(tensor.type) ? 1 : 30)(random);
      if (fill == Fill::kWhole) value = std::round(value);
      if (fill == Fill::kExtreme && random() % 10 == 0)
        value = kExtremes[random() % std::size(kExtremes)];
      StoreScalar(bytes, element, FromReal(value, tensor.type));
    }
  }
  return memory;
}

TEST(Interpreter, AdmitsRightKernelsOfRandomWorkloadsAndFewWrongValues) {
  int ordinary = 0;
  int tight = 0;
  for (uint64_t seed = 0; seed < 300; ++seed) {
    std::mt19937_64 random(seed);
    const std::string source = RandomWorkloadSource(seed);
    const Workload workload = Must(ParseWorkload(source));
    const auto fill = static_cast<Fill>(seed % 3);
    const Memory memory = RandomMemory(workload, fill, random);
    const Kernel kernel(workload, memory, /*hasty=*/seed % 2 == 0);
    Interpreter interpreter(workload, Pointers(memory));
    for (TensorId id = 0; id < std::ssize(workload.tensors); ++id) {
      const Tensor& tensor = workload.tensors[id];
      for (int64_t element = 0; tensor.stage && element < tensor.elements(); ++element) {
        const Reference reference = interpreter.At(id, element);
        ASSERT_TRUE(reference.Admits(kernel.At(id, element)))
            << "seed " << seed << ": " << tensor.name << "[" << element << "] is "
            << kernel.At(id, element).ToString() << ", not " << reference.ToString() << "\n"
            << source;
        if (fill != Fill::kOrdinary) continue;
        ++ordinary;
        if (reference.Tolerance() < 1e-4 * (1 + std::abs(reference.value.AsDouble()))) ++tight;
      }
    }
  }
  EXPECT_GT(tight, 0.95 * ordinary);
}

TEST(RangeProof, AcceptsJustTheReadsThatStayInRange) {
  std::mt19937_64 random(1);
  const auto integer = [&](const auto& self, int depth) -> std::string {
    if (depth == 0)
      return random() % 3 == 0 ? StrCat(1 + random() % 5) : std::string(1, "ij"[random() % 2]);
    const char* const operators[] = {"+", "-", "+", "-", "*", "//", "%", "&", "|", "^", ">>"};
    const std::string left = self(self, depth - 1);
    const std::string right = self(self, random() % depth);
    if (random() % 8 == 0)
      return StrCat(random() % 2 == 0 ? "min(" : "max(", left, ", ", right, ")");
    return StrCat("(", left, operators[random() % std::size(operators)], right, ")");
  };
  const auto comparison = [&] {
    const char* const operators[] = {"<", "<=", ">", ">=", "==", "!="};
    const std::string left = integer(integer, random() % 3);
    return left + operators[random() % 6] + integer(integer, random() % 2);
  };
  int accepted = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    const std::string index = integer(integer, 1 + random() % 3);
    const std::string guard = StrCat(random() % 4 == 0 ? "not (" : "(", comparison(),
                                     random() % 3 == 0 ? " or " : " and ", comparison(), ")");
    const absl::StatusOr<Workload> values =
        ParseWorkload(StrCat("output Y[i:9, j:7] = i64(", index, ") if ", guard, " else 0"));
    if (!values.ok()) continue;
    const Kernel kernel(*values, {std::vector<uint8_t>(values->tensors[0].bytes())},
                        /*hasty=*/false);
    bool inside = true;
    for (int element = 0; element < 9 * 7; ++element) {
      inside &= kernel.At(0, element).integer >= 0 && kernel.At(0, element).integer < 6;
    }
    const std::string source =
        StrCat("input X: f32[6]\noutput Y[i:9, j:7] = X[", index, "] if ", guard, " else 0");
    ASSERT_EQ(ParseWorkload(source).ok(), inside) << source;
    accepted += static_cast<int>(inside);
  }
  EXPECT_GT(accepted, 500);
}

}  // namespace
}  // namespace hone
