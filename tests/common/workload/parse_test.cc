#include "common/workload/parse.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>
#include <set>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/workload/builtins.h"
#include "common/workload/print.h"
#include "tests/support/random_workload.h"
#include "tests/support/status_matchers.h"

namespace hone {
namespace {

using absl::StrCat;
using testing::HasSubstr;
using Params = std::map<std::string, std::string>;

auto IsRefusedWith(const std::string& message) {
  return StatusIs(absl::StatusCode::kInvalidArgument, HasSubstr(message));
}

std::string Key(const std::string& source, const Params& params = {}) {
  return WorkloadKey(Must(ParseWorkload(source, params)));
}

std::string Repeat(const std::string& text, int times) {
  std::string repeated;
  for (int i = 0; i < times; ++i) repeated += text;
  return repeated;
}

// A workload whose one stage, over i:8 and j:8, has this right-hand side.
std::string Stage(const std::string& body) {
  return "input X: f32[8]\ninput H: f16[8]\ninput D: f64[8]\ninput U: u8[8]\ninput N: i32[8]\n"
         "output Y[i:8, j:8] = " +
         body + "\n";
}

// That right-hand side as the checker understood it.
std::string Checked(const std::string& body) {
  const std::string printed = PrintWorkload(Must(ParseWorkload(Stage(body))));
  EXPECT_EQ(Key(printed), Key(Stage(body))) << printed;
  const size_t start = printed.find(" = ") + 3;
  return printed.substr(start, printed.size() - start - 1);
}

Type TypeOf(const std::string& body) {
  return Must(ParseWorkload(Stage(body))).tensors.back().type;
}

void ExpectRefusals(std::initializer_list<std::pair<std::string, std::string>> cases) {
  for (const auto& [source, message] : cases) {
    EXPECT_THAT(ParseWorkload(source), IsRefusedWith(message)) << source.substr(0, 300);
  }
}

TEST(Parse, ArgumentsComeFirstAndStagesFollowInOrder) {
  const Workload workload = Must(ParseWorkload(R"(
    param M = 3, K = M + 2
    input X: u8[M, K]
    Wide[i:M, k:K] = i32(X[i, k])
    const W: i32[K] in -4..K
    output Y[i:M] = sum[k:K](Wide[i, k] * W[k]))"));
  ASSERT_EQ(workload.tensors.size(), 4);
  EXPECT_EQ(workload.tensors[1].name, "W");
  EXPECT_EQ(workload.tensors[1].role, Role::kConst);
  EXPECT_EQ(workload.tensors[1].range->low, -4);
  EXPECT_EQ(workload.tensors[1].range->high, 5);
  EXPECT_EQ(workload.tensors[2].bytes(), 60);
  EXPECT_EQ(workload.tensors[3].stage->reduction, Op::kAdd);
  EXPECT_EQ(workload.tensors[3].stage->axes[1].extent, 5);
  EXPECT_EQ(CountOperations(workload), 30);
}

TEST(Parse, OperatorsBindAsInPython) {
  EXPECT_EQ(Checked("1 + 2 * 3 << 1 | 1"), "i32(15)");
  EXPECT_EQ(Checked("-7 // 2 * 100 + -7 % 2"), "i32(-399)");
  EXPECT_EQ(Checked("1 | 6 ^ 3 & 2"), "i32(5)");
  EXPECT_EQ(Checked("1 if 3 > 2 > 2 else 2 if not 1 > 2 and 1 & 1 == 1 or 1 > 2 else 3"), "i32(2)");
  EXPECT_EQ(Checked("0x10 + 0b11 + 1_000"), "i32(1019)");
  EXPECT_EQ(Checked("X[i] - (X[j] - 1) - 2"), "X[i] - (X[j] - 1.0) - 2.0");
  EXPECT_EQ(Checked("X[i] if 2 >= i > j else max(X[0], X[1], 0)"),
            "X[i] if i <= 2 and j < i else max(max(X[0], X[1]), 0.0)");
}

TEST(Types, LiteralsParametersAndAxesTakeTheTypeOfWhatTheyMeet) {
  EXPECT_EQ(TypeOf("i + 1"), Type::kI32);
  EXPECT_EQ(TypeOf("i * 0.5"), Type::kF32);
  EXPECT_EQ(TypeOf("U[i] + j + 255"), Type::kU8);
  EXPECT_EQ(Checked("D[i] * (1 / 3)"), "D[i] * 0.3333333333333333");
  EXPECT_EQ(Checked("X[i] * (1 / 3)"), "X[i] * 0.33333334");
  EXPECT_EQ(Checked("D[i] + j * 0.1"), "D[i] + f64(j) * 0.1");
  EXPECT_EQ(Checked("X[i] * (1 if i < j else 0)"), "X[i] * (1.0 if i < j else 0.0)");
  EXPECT_EQ(Checked("i64(-9223372036854775808)"), "i64(-9223372036854775808)");
  EXPECT_EQ(Checked("f32(X[i] > 0) + (inf - inf)"), "f32(0.0 < X[i]) + (inf - inf)");
}

TEST(Types, HalvesAreStoredNarrowAndComputedInF32) {
  EXPECT_EQ(TypeOf("H[i] * 0.1"), Type::kF16);
  EXPECT_EQ(Checked("H[i] * 0.1"), "f16(f32(H[i]) * 0.1)");
  EXPECT_EQ(Checked("f16(X[i]) + H[i]"), "f16(f32(f16(X[i])) + f32(H[i]))");
  EXPECT_EQ(Checked("sum[k:8](H[k] * 0.1 + k)"), "sum[k:8](H[k] * 0.1 + k)");
}

TEST(Types, MismatchesAreRefusedWithTheirCause) {
  ExpectRefusals({
      {Stage("X[i] + H[i]"), "f32 and f16 meet only through a cast"},
      {Stage("X[i] if i < 2 else N[i]"), "f32 and i32 meet only through a cast"},
      {Stage("U[i] + 256"), "256 does not fit u8"},
      {Stage("U[i] if i < 2 else -1"), "-1 does not fit u8"},
      {Stage("i + 3000000000"), "3000000000 does not fit i32"},
      {Stage("N[i] * 0.5"), "this float meets i32"},
      {Stage("N[i] / 2"), "'/' is for floats"},
      {Stage("i / 2"), "'/' is for floats"},
      {Stage("X[i / 2]"), "write '//'"},
      {Stage("X[X[i]]"), "an index is an integer, but this is f32"},
      {Stage("X[i] // 2"), "'//' is for integers"},
      {Stage("X[i] & 1"), "'&' is for integers"},
      {Stage("exp(N[i])"), "'exp' is for floats"},
      {Stage("N[i] % (2 - 2)"), "division by zero"},
      {Stage("sum[k:8](U[k])"), "8-bit values (u8) needs a cast"},
      {Stage("X[i] > 0"), "expected a number, but this is a condition"},
      {Stage("1 if N[i] else 0"), "expected a condition, but this is i32"},
      {Stage("i and j"), "expected a condition"},
      {Stage("i64(4611686018427387904 * 2)"), "does not fit in 64 bits"},
  });
}

TEST(Errors, ShowThePlaceTheLineAndTheNearestName) {
  EXPECT_EQ(ParseWorkload("input Bias: f32[4]\noutput Y[i:4] = Bais[i]\n", {}, "a.hone")
                .status()
                .message(),
            "a.hone:2:17: unknown name 'Bais'; did you mean 'Bias'?\n"
            "  output Y[i:4] = Bais[i]\n"
            "                  ^");
  EXPECT_EQ(ParseWorkload("\xef\xbb\xbf\toutput Y[] = q # é\xff\x1b\r\n", {}, "a.hone")
                .status()
                .message(),
            "a.hone:1:15: unknown name 'q'\n   output Y[] = q # é??\n                ^");
}

TEST(Errors, NameWhatIsWrong) {
  ExpectRefusals({
      {"", "no output"},
      {"input X: f32[4]\nT[i:4] = X[i]", "no output"},
      {"inptu X: f32[4]", "did you mean 'input'?"},
      {"input X: fp32[4]", "did you mean 'f32'?"},
      {"input X: f32[4]\ninput X: f32[4]", "'X' is already defined on line 1"},
      {"input if: f32[4]", "not reserved"},
      {"param N = 0\ninput X: f32[N]", "at least 1, but this one is 0 (N = 0)"},
      {"input X: f32[2.5]", "an extent is an integer"},
      {"input X: u8[4] in 0..256", "256 does not fit"},
      {"input X: f32[4] in 1..0", "is empty"},
      {"output Y[i:4, i:4] = 1", "'i' is already defined"},
      {"output Y[i:4, j:i] = 1", "not tensors or axes"},
      {"output Y[i:4] = Y[i]", "unknown name 'Y'"},
      {"output Y[i] = 1", "':' and the axis's extent"},
      {"output Y[i:4] = (1\n", "this '(' is never closed"},
      {"output Y[i:4] = 1 +\n2", "expected an expression, found the end of the line"},
      {std::string("\xff\xfeo\0u\0", 6), "UTF-16"},
      {Stage("1 \xe2\x88\x92 2"), "non-ASCII"},
      {Stage("sqr(X[i])"), "did you mean 'sqrt'?"},
      {Stage("X[i] ** 2"), "write pow(a, b)"},
      {Stage("X[i, j]"), "has rank 1, but is read with 2 indices"},
      {Stage("X"), "'X' is a tensor"},
      {Stage("pow(X[i])"), "pow takes 2 arguments, not 1"},
      {Stage("1.2x"), "'1.2x' is not a number"},
      {Stage("1 + sum[k:8](X[k])"), "a reduction is the whole right-hand side"},
      {Stage("sum[k:8](X[k]) + 1"), "a reduction is the whole right-hand side"},
      {Stage("mean[k:8](X[k])"), "unknown reduction 'mean'"},
  });
}

TEST(Names, MayHideFunctionsAndStatementWords) {
  EXPECT_THAT(ParseWorkload(R"(
    param round = 2
    input input: f32[4]
    max[] = max[k:4](input[k])
    exp[i:4] = exp(input[i] - max[])
    output[i:4] = exp[i] * round
    output sum[] = sum[k:4](output[k]))"),
              IsOk());
  EXPECT_THAT(ParseWorkload("param exp = 1\noutput Y[] = exp(2.0)"),
              IsRefusedWith("not a function here"));
}

TEST(Params, AnOverrideReplacesAValueAndLaterOnesFollow) {
  const std::string source =
      "param Rows = 4, Twice = 2*Rows, Eps = 1e-5, Each = 8 // Rows if Rows > 0 else 1\n"
      "require Twice % 4 == 0\noutput Y[i:Each] = Eps + i";
  const Workload workload = Must(ParseWorkload(source, {{"Rows", "0"}, {"Eps", "2"}}));
  EXPECT_EQ(workload.params[1].value, "0");
  EXPECT_EQ(workload.params[2].value, "2.0");
  EXPECT_EQ(workload.params[3].value, "1");
  EXPECT_EQ(workload.tensors[0].type, Type::kF32);

  EXPECT_THAT(ParseWorkload(source, {{"Rows", "3"}}), IsRefusedWith("does not hold (Twice = 6)"));
  EXPECT_THAT(ParseWorkload(source, {{"rows", "2"}}), IsRefusedWith("did you mean 'Rows'?"));
  for (const std::string value : {"", "two", "2 2", "2\n2", "1 < 2", "99999999999999999999"}) {
    EXPECT_THAT(ParseWorkload(source, {{"Rows", value}}),
                IsRefusedWith("the value is not a number"));
  }
}

TEST(Indices, ReadsThatGuardsKeepInRangeAreAccepted) {
  for (const char* body : {
           "X[i - 1] if i > 0 else 0",
           "0 if i == 0 else X[i - 1]",
           "X[i + 1] if i != 7 else 0",
           "0 if i < 2 or i > 5 else X[2*i - 3]",
           "X[i - 3] if not (i < 3) else X[i + 5]",
           "X[i - j] if j <= i else X[j - i - 1]",
           "X[i + 1] if i < j else 0",
           "X[i + j - 3] if 3 <= i + j < 11 else 0",
           "X[2*i + 2*j] if i + j <= 3 else 0",
           "X[i + 1] if i % 2 == 0 else X[i - 1]",
           "X[(8*i + j) // 8] + X[(i - 20) % 8] + X[min(i + j, 7)] + X[abs(i - j)]",
           "X[i - j if i >= j else 0]",
           "X[i ^ j] + X[i | 3] + X[(i << 2) & 7] + X[(i + j) >> 1] + X[1 << i // 3]",
           "X[i * j // 7] + X[i // (j + 1)] + X[i % (j + 1)] + X[i * i % 8]",
           "X[i * j] if i * j < 8 else 0",
           "X[i * (i + 1) // 2 + j] if j <= i < 3 else 0",
           "X[i - 1] if X[i] > 0 and i > 0 else 0",
           "1 if i > 0 and X[i - 1] > 0 else 0",
           "X[i + 100] if j > 7 else 0",
           "X[100] if 1 > 2 else 0",
           "X[i32(i * 0.5)]",
       }) {
    EXPECT_THAT(ParseWorkload(Stage(body)), IsOk()) << body;
  }
}

TEST(Indices, ProofsDoNotEnumerateLongAxes) {
  for (const char* body : {"X[i - j] if i >= j else 0", "X[i + 1] if i < j else 0", "X[i ^ j]",
                           "X[i * j] if i * j < N else 0", "X[i + j - 9] if 9 <= i + j < N else 0",
                           "X[2*N - 2 - i - j if i + j >= N else i + j]",
                           "X[i + 1] if i % 2 == 0 else X[i - 1]", "X[i - i % 64 + j % 64]"}) {
    EXPECT_THAT(ParseWorkload(StrCat("param N = 1 << 30\ninput X: f32[N]\n"
                                     "output Y[i:N] = sum[j:N](",
                                     body, ")")),
                IsOk())
        << body;
  }
}

TEST(Indices, AReadOutOfRangeIsRefusedWithItsRange) {
  ExpectRefusals({
      {Stage("X[i + 1]"),
       "the read X[i + 1] is out of range: the index i + 1 spans 1..8, and that "
       "axis of X is 0..7; it is 8 at i = 7"},
      {Stage("X[i - 2] if i > 0 else 0"), "spans -1..5"},
      {Stage("X[i - 1] if i > 0 or j > 0 else 0"), "it is -1 at i = 0, j ="},
      {Stage("X[i - 1] if X[i] > 0 else 0"), "out of range"},
      {Stage("X[i - 1] if i * 0.5 > 0 else 0"), "out of range"},
      {Stage("1 if X[i - 1] > 0 and i > 0 else 0"), "out of range"},
      {Stage("X[N[i + 1]]"), "the read N[i + 1]"},
      {Stage("X[8]"), "spans 8..8"},
      {Stage("X[i * 4611686018427387904]"), "out of range"},
      {Stage("X[i32(i * 1.5)]"), "out of range"},
  });
}

TEST(Indices, AnIndexFromDataImpliesARange) {
  const Workload workload = Must(ParseWorkload(R"(
    input Ids: i32[5]
    input Bytes: i8[5]
    input Stated: i32[5] in 1..2
    input Mask: i32[5]
    input E: f32[1000, 30]
    Next[t:5] = Ids[t] + 1
    output Y[t:5] = E[Ids[t], Next[t]] + E[Bytes[t] + 128, Stated[t] if Mask[t] > 0 else 0])"));
  EXPECT_EQ(workload.tensors[0].range->high, 29);
  EXPECT_EQ(workload.tensors[1].range->high, 127);
  EXPECT_EQ(workload.tensors[2].range->high, 2);
  EXPECT_FALSE(workload.tensors[3].range);
}

TEST(Limits, HoldUpToTheStatedSizeAndRefuseBeyondIt) {
  const auto stages = [](int count) {
    std::string source = "output S0[] = 1\n";
    for (int i = 1; i < count; ++i) absl::StrAppend(&source, "S", i, "[] = S", i - 1, "[]\n");
    return source;
  };
  const auto rank = [](int count) {
    return "input X: f32[" + Repeat("1,", count) + "]\noutput Y[] = 1";
  };
  const auto nested = [](int depth) {
    return Stage(Repeat("(i + ", depth) + "1" + Repeat(")", depth));
  };
  const auto bytes = [](size_t size) { return "output Y[] = 1 #" + std::string(size - 16, 'x'); };
  for (const std::string& source : {stages(1024), rank(12), nested(200), bytes(1 << 20),
                                    std::string("output Y[i:1 << 40] = 1")}) {
    EXPECT_THAT(ParseWorkload(source), IsOk());
  }
  ExpectRefusals({
      {stages(1025), "1,024"},
      {rank(13), "rank 12"},
      {nested(201), "more than 200 deep"},
      {Stage(Repeat("-", 100000) + "1"), "more than 200 deep"},
      {Stage(Repeat("1 if i > 0 else ", 10000) + "1"), "more than 200 deep"},
      {bytes((1 << 20) + 1), "1 MiB"},
      {"output Y[i:(1 << 40) + 1] = 1", "2^40"},
      {"output Y[i:1 << 40, j:1 << 40] = 1", "2^40"},
      {"output Y[i:1 << 40] = sum[j:1 << 40](1)", "2^62"},
      {Stage("X[i]" + Repeat(" / 3", 100000)), "more than 1024 operations deep"},
      {Stage(Repeat("i32(0 < ", 60) + "i" + Repeat(" < 2)", 60)), "more than 4194304 operations"},
  });
  const std::string vast = "[i:4] = " + Repeat("i32(0 < ", 19) + "i" + Repeat(" < 2)", 19) + "\n";
  EXPECT_THAT(ParseWorkload("output A" + vast), IsOk());
  ExpectRefusals({{"output A" + vast + "output B" + vast, "the workload has more than 4194304"}});
}

TEST(Parse, AChainOfComparisonsEndsAtTheFirstThatFails) {
  EXPECT_EQ(Checked("1 if 0 < 0 <= 8 // 0 else 2"), "i32(2)");
  ExpectRefusals({{Stage("1 if 0 < 1 <= 8 // 0 else 2"), "division by zero"},
                  {Stage("(1 if 1 < 0 < 2 else 2) // 0"), "division by zero"}});
}

TEST(Parse, ACallsOperationsLeaveOutUnusedAndConstantStages) {
  const Workload workload = Must(ParseWorkload(R"(
    input X: f32[10]
    const W: f32[10]
    Unused[i:10, j:100] = X[i] + 1
    Scaled[i:10] = W[i] * 2 + 1
    output Y[i:10] = X[i] * Scaled[i])"));
  EXPECT_EQ(CountOperations(workload), 10);
  EXPECT_EQ(CountAllOperations(workload), 1030);
}

TEST(Limits, ALongFlatSumIsNoNesting) {
  EXPECT_EQ(Checked("0" + Repeat(" + 5 - 2 - 1", 1000)), "i32(2000)");
  EXPECT_THAT(Checked("X[i]" + Repeat(" + X[j] - i", 10000)), HasSubstr("X[i] + X[j] - f32(i)"));
}

TEST(Key, IsTheSameInEveryRelease) {
  EXPECT_EQ(Key(std::string(Must(FindBuiltinWorkload("conv2d")).source)),
            "a3e3cc1fb1e09b37469d1152c408b6bf1366255da1a2110ca3624b4925e7606e");
  EXPECT_EQ(Key(R"(
    input X: f16[4] in -0.5..2
    const N: u32[4]
    A[i:4] = pow(abs(-X[i]), 0.1) / exp(log(sqrt(tanh(erf(sin(cos(floor(ceil(round(X[N[i]]))))))))))
    B[i:4] = (N[i] // 3 % 5 & 7 | 8 ^ 9) << 1 >> 2 if not i < 1 or i <= 2 and i == 3 != i else 0
    C[] = max[k:4](min(f64(A[k]), f64(bf16(B[k]))))
    output Y[] = min[k:2](i64(i16(i8(u8(C[])))) - k))"),
            "b5c47e2fe89bada492103c9ca48e766992f7b0215bf2270d734783c6dfd0af39");
}

TEST(Key, IgnoresNamesAndLayoutAndHowAFileWasSaved) {
  const std::string clean = "param N = 4\ninput X: f32[N]\noutput Y[i:N] = (X[i]\n * 2)\n";
  for (const std::string& same : {
           absl::StrReplaceAll(clean, {{"\n", "\r\n"}}),
           absl::StrReplaceAll(clean, {{"\n", "\r"}}),
           absl::StrReplaceAll(clean, {{" ", "\t"}, {"\n", "  # größe\n\n"}}),
           "\xef\xbb\xbf" + clean.substr(0, clean.size() - 1),
           std::string("input A: f32[2 + 2,]\noutput B[row:4]=A[row]*2.0"),
       }) {
    EXPECT_EQ(Key(same), Key(clean)) << same;
  }
}

TEST(Key, CountsLiteralsTypesRangesRolesAndOrder) {
  const std::string source =
      "input A: f32[4]\ninput B: f32[4]\nT[i:4] = A[i] - B[i] * 2\noutput Y[] = sum[k:4](T[k])";
  std::set<std::string> keys = {Key(source)};
  for (const auto& [from, to] : std::initializer_list<std::pair<const char*, const char*>>{
           {"* 2", "* 3"},
           {"f32", "f64"},
           {"A: f32[4]", "A: f32[4] in 0..1"},
           {"A: f32[4]", "A: f32[5]"},
           {"input B", "const B"},
           {"A[i] - B", "B[i] - A"},
           {"sum", "max"},
           {"k:4", "k:3"},
           {"T[i:4]", "output T[i:4]"},
           {" - ", " + "}}) {
    EXPECT_TRUE(keys.insert(Key(absl::StrReplaceAll(source, {{from, to}}))).second) << to;
  }
}

TEST(Builtins, AllAreValidAndDescribed) {
  for (const BuiltinWorkload& builtin : BuiltinWorkloads()) {
    EXPECT_THAT(ParseWorkload(builtin.source), IsOk());
    EXPECT_THAT(std::string(builtin.description()), testing::EndsWith("."));
  }
  EXPECT_EQ(CountOperations(Must(ParseWorkload(Must(FindBuiltinWorkload("matmul")).source))),
            0x1p31);
  EXPECT_THAT(FindBuiltinWorkload("row_max"), IsOk());
  EXPECT_THAT(FindBuiltinWorkload("matmull"), IsRefusedWith("did you mean 'matmul'?"));
}

TEST(RandomWorkloads, KeepTheirKeyWhenRenamedAndPrinted) {
  for (uint64_t seed = 0; seed < 2000; ++seed) {
    const std::string source = RandomWorkloadSource(seed);
    const absl::StatusOr<Workload> workload = ParseWorkload(source);
    ASSERT_THAT(workload, IsOk()) << source;
    const std::string printed = PrintWorkload(WithCanonicalNames(*workload));
    const absl::StatusOr<Workload> again = ParseWorkload(printed);
    ASSERT_THAT(again, IsOk()) << source;
    ASSERT_EQ(WorkloadKey(*again), WorkloadKey(*workload))
        << source << printed << PrintWorkload(*again);
  }
}

TEST(RandomWorkloads, DamagedOnesAreAcceptedOrRefusedWithAPlace) {
  std::mt19937_64 random(1);
  for (uint64_t seed = 0; seed < 3000; ++seed) {
    std::string source = RandomWorkloadSource(seed);
    const std::string piece = source.substr(random() % source.size(), random() % 4);
    const size_t place = random() % source.size();
    source.replace(place, random() % 4, piece);
    const absl::Status status = ParseWorkload(source).status();
    if (!status.ok()) {
      ASSERT_THAT(status, IsRefusedWith("^")) << source;
    }
  }
}

}  // namespace
}  // namespace hone
