// Hand-written schedules on awkward extents, compared on every element with the interpreter.

#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/plan/make_plan.h"
#include "common/rewrite/rewrites.h"
#include "coordinator/space/generate.h"
#include "tests/builder_worker/compile/cases.h"

namespace hone {
namespace {

using testing::HasSubstr;
using Params = std::map<std::string, std::string>;

// A case's parameters are written as on a command line.
Case CaseOf(const std::string& source, const char* params, const std::string& schedule,
            const std::string& model) {
  const Params values = absl::StrSplit(params, absl::ByAnyChar(" ="), absl::SkipEmpty());
  return hone::CaseOf(source, values, schedule, Must(ParseTarget("cpu:" + model + ":threads=3")));
}

std::string Show(const Case& test, KernelForm form) {
  return Must(ShowKernel(test.workload, test.schedule, test.target, form));
}

// Plain LLVM for one of Intel's sums of products: `depth` of them for each of `lanes` results.
std::string SumOfProducts(int lanes, int depth, const char* widen_a) {
  std::string text = absl::StrCat("%wa = ", widen_a, " <$W x $T> %a to <$W x i32>\n",
                                  "%wb = sext <$W x $T> %b to <$W x i32>\n"
                                  "%p = mul <$W x i32> %wa, %wb\n");
  for (int step = 0; step < depth; ++step) {
    std::vector<std::string> picked;
    picked.reserve(lanes);
    for (int lane = 0; lane < lanes; ++lane)
      picked.push_back(absl::StrCat("i32 ", lane * depth + step));
    absl::StrAppend(&text, "%p", step, " = shufflevector <$W x i32> %p, <$W x i32> poison, $V <",
                    absl::StrJoin(picked, ", "), ">\n");
    absl::StrAppend(&text, "%s", step + 1, " = add $V %s", step, ", %p", step, "\n");
  }
  return absl::StrCat(text, "ret $V %s", depth, "\n}\n");
}

// Plain LLVM for the instructions of AVX512-BF16 on `lanes` floats, as Intel's manual gives them.
std::string Bf16StandIns(int lanes) {
  constexpr const char* kText = R"(
define internal $F @flush.$B($F %x) {
  %bits = bitcast $F %x to $I
  %exponent = and $I %bits, splat (i32 2139095040)
  %tiny = icmp eq $I %exponent, zeroinitializer
  %sign = and $I %bits, splat (i32 -2147483648)
  %chosen = select <$N x i1> %tiny, $I %sign, $I %bits
  %result = bitcast $I %chosen to $F
  ret $F %result
}
define internal $F @step.$B($F %sum, $I %a, $I %b) {
  %x = bitcast $I %a to $F
  %y = bitcast $I %b to $F
  %fx = call $F @flush.$B($F %x)
  %fy = call $F @flush.$B($F %y)
  %fsum = call $F @flush.$B($F %sum)
  %next = call $F @llvm.fma.v$Nf32($F %fx, $F %fy, $F %fsum)
  %result = call $F @flush.$B($F %next)
  ret $F %result
}
define internal $F @plain.dpbf16ps.$B($F %sum, <$W x i16> %x, <$W x i16> %y) {
  %a = bitcast <$W x i16> %x to $I
  %b = bitcast <$W x i16> %y to $I
  %odd_a = and $I %a, splat (i32 -65536)
  %odd_b = and $I %b, splat (i32 -65536)
  %even_a = shl $I %a, splat (i32 16)
  %even_b = shl $I %b, splat (i32 16)
  %half = call $F @step.$B($F %sum, $I %odd_a, $I %odd_b)
  %result = call $F @step.$B($F %half, $I %even_a, $I %even_b)
  ret $F %result
}
define internal <$N x i16> @plain.cvtneps2bf16.$B($F %x) {
  %flushed = call $F @flush.$B($F %x)
  %bits = bitcast $F %flushed to $I
  %high = lshr $I %bits, splat (i32 16)
  %odd = and $I %high, splat (i32 1)
  %bias = add $I %odd, splat (i32 32767)
  %biased = add $I %bits, %bias
  %rounded = lshr $I %biased, splat (i32 16)
  %quiet = or $I %high, splat (i32 64)
  %nan = fcmp uno $F %x, %x
  %chosen = select <$N x i1> %nan, $I %quiet, $I %rounded
  %result = trunc $I %chosen to <$N x i16>
  ret <$N x i16> %result
}
)";
  return absl::StrReplaceAll(kText, {{"$F", absl::StrCat("<", lanes, " x float>")},
                                     {"$I", absl::StrCat("<", lanes, " x i32>")},
                                     {"$N", absl::StrCat(lanes)},
                                     {"$W", absl::StrCat(2 * lanes)},
                                     {"$B", absl::StrCat(32 * lanes)}});
}

// The instructions that the emitter names and AVX2 lacks, as functions.
std::string StandIns() {
  std::string text = R"(
define internal <16 x float> @plain.mask.scalef.ps.512(<16 x float> %x, <16 x float> %n,
                                                       <16 x float> %other, i16 %bits, i32 %mode) {
  %wide_n = fpext <16 x float> %n to <16 x double>
  %power = call <16 x double> @llvm.exp2.v16f64(<16 x double> %wide_n)
  %wide = fpext <16 x float> %x to <16 x double>
  %product = fmul <16 x double> %wide, %power
  %result = fptrunc <16 x double> %product to <16 x float>
  %mask = bitcast i16 %bits to <16 x i1>
  %chosen = select <16 x i1> %mask, <16 x float> %result, <16 x float> %other
  ret <16 x float> %chosen
}
define internal <32 x i16> @plain.pmaddubs.w.512(<64 x i8> %a, <64 x i8> %b) {
  %wide_a = zext <64 x i8> %a to <64 x i16>
  %wide_b = sext <64 x i8> %b to <64 x i16>
  %products = mul <64 x i16> %wide_a, %wide_b
  %pairs = bitcast <64 x i16> %products to <32 x i32>
  %high = lshr <32 x i32> %pairs, splat (i32 16)
  %odd = trunc <32 x i32> %high to <32 x i16>
  %even = trunc <32 x i32> %pairs to <32 x i16>
  %sums = call <32 x i16> @llvm.sadd.sat.v32i16(<32 x i16> %even, <32 x i16> %odd)
  ret <32 x i16> %sums
}
)";
  const auto add = [&](const std::string& head, int lanes, int depth, const char* widen_a) {
    text += absl::StrReplaceAll(head + SumOfProducts(lanes, depth, widen_a),
                                {{"$V", absl::StrCat("<", lanes, " x i32>")},
                                 {"$W", absl::StrCat(lanes * depth)},
                                 {"$T", absl::StrCat("i", 32 / depth)},
                                 {"$B", absl::StrCat(32 * lanes)}});
  };
  add("define internal $V @plain.pmaddw.d.$B(<$W x $T> %a, <$W x $T> %b) {\n"
      "%s0 = freeze $V zeroinitializer\n",
      16, 2, "sext");
  for (const int lanes : {4, 8, 16}) {
    add("define internal $V @plain.vpdpbusd.$B($V %s0, $V %x, $V %y) {\n"
        "%a = bitcast $V %x to <$W x $T>\n%b = bitcast $V %y to <$W x $T>\n",
        lanes, 4, "zext");
    text += Bf16StandIns(lanes);
  }
  return text;
}

// Empty assembly pins accumulators to registers, of which AVX2 has too few and too narrow. This
// turns a line that calls it into a call of a new function that returns its arguments.
std::string Unpinned(const std::string& line, std::string& functions) {
  const size_t end = line.find(" asm sideeffect \"\",");
  if (end == std::string::npos) return line;
  const size_t start = line.find_first_of("{<", line.find("call "));
  const std::string result = line.substr(start, end - start);
  const std::string name = absl::StrCat(" @same", functions.size());
  std::vector<std::string> parameters;
  std::string body;
  std::string value = "poison";
  for (const absl::string_view type :
       absl::StrSplit(result, absl::ByAnyChar("{,}"), absl::SkipEmpty())) {
    const size_t i = parameters.size();
    parameters.push_back(absl::StrCat(type, " %a", i));
    absl::StrAppend(&body, "%r", i, " = insertvalue ", result, " ", value, ", ", parameters[i],
                    ", ", i, "\n");
    value = absl::StrCat("%r", i);
  }
  if (parameters.size() == 1) body = "%r0 = freeze " + parameters[0] + "\n";
  absl::StrAppend(&functions, "define internal ", result, name, "(", absl::StrJoin(parameters, ","),
                  ") {\n", body, "ret ", result, " ", value, "\n}\n");
  return line.substr(0, end) + name + line.substr(line.find('(', end));
}

// Compiles a kernel from its LLVM form for AVX2. That keeps its vectors, masks and layouts, and
// tests all but LLVM's own choice of instructions.
LoadedKernel BuildWithStandIns(const Case& test) {
  std::string text;
  std::string functions = StandIns();
  const std::string original = Show(test, KernelForm::kLlvm);
  for (const absl::string_view line : absl::StrSplit(original, '\n')) {
    if (line.find("declare") == 0 && line.find("@llvm.x86.avx512") != line.npos) continue;
    absl::StrAppend(&text, Unpinned(std::string(line), functions), "\n");
  }
  absl::StrReplaceAll({{"@llvm.x86.avx512.", "@plain."},
                       {"@llvm.x86.avx512bf16.", "@plain."},
                       {" x bfloat>", " x i16>"},
                       {"\"target-features\"", "\"unused\""},
                       {"\"target-cpu\"", "\"also-unused\""}},
                      &text);
  KernelObject object = Must(CompileKernel(test.workload, test.schedule, test.target));
  object.code = CompileWith("'" HONE_LLC "' -mcpu=x86-64-v3 -relocation-model=pic -filetype=obj",
                            text + functions);
  return Must(LoadKernel(object));
}

LoadedKernel BuildForHost(const Case& test) {
  return CanRun(HostTarget(), test.target) ? Must(Build(test)) : BuildWithStandIns(test);
}

// On every x86-64, on AVX2 and on AVX-512.
void ExpectRight(const std::string& source, const char* params, const std::string& schedule) {
  for (const char* model : {"x86-64", "x86-64-v3", "icelake-server"}) {
    const Case test = CaseOf(source, params, schedule, model);
    EXPECT_THAT(Check(test, BuildForHost(test)), IsOk()) << test.Description();
  }
}

class CompileTest : public testing::Test {
  void SetUp() override {
    if (!CanRun(HostTarget(), Must(ParseTarget("cpu:x86-64-v3")))) GTEST_SKIP() << "needs AVX2";
  }
};

constexpr const char* kWidening = R"(
Dot: split i by 3; split j by 2*lanes; split k by DEPTH; order j.0 i.0 k.0 i.1 j.1 k.1
     registers i.1 j.1 k.1; vector j.1; instruction NAME; PACK
Y: epilogue of Dot)";

TEST_F(CompileTest, ATailOfAFusedLoopMayLieWhollyOutsideItsStage) {
  ExpectRight(R"(
input X: f32[8, 7, 13]
A[a:8, b:7, c:13] = X[a, b, c] * 2
output Y[a:8, b:7, c:13] = A[a, b, c] + 1)",
              "", R"(A: at Y.b.0; fuse a into b; split b by 4; registers b.1
Y: split a by 2; split b by 3; registers a.1 b.1)");
}

TEST_F(CompileTest, AGuardThatRulesOutHalfOfAWideVectorKeepsItUnread) {
  ExpectRight(R"(
input X: f64[5, 12]
output Y[y:7, x:16] = sum[r:2](f32(X[y - r, x - 4] if 0 <= y - r < 5 and x >= 4 else 1)))",
              "", "Y: vector x");
}

TEST_F(CompileTest, WideningProductsAreExact) {
  struct Row {
    const char *model, *instruction, *depth, *pack, *assembly;
  };
  for (const Row& row : {
           Row{"x86-64", "dot2_i16", "2", "", "pmaddwd"},
           Row{"x86-64:features=avx", "dot2_i16", "2", "", "vpmaddwd"},
           Row{"x86-64:features=avx512vnni", "dot4_u8_i8", "4", "", "vpdpbusd\t%ymm"},
           Row{"x86-64-v3", "dot2_i16", "2", "pack W as i16 once; pack X as i16 at i.0",
               "vpmaddwd"},
           Row{"x86-64-v4", "dot2_i16", "4", "pack W once", "vpmaddwd\t%zmm"},
           Row{"alderlake", "dot4_u8_i8", "4", "pack W once", "{vex}\tvpdpbusd"},
           Row{"znver4", "dot4_u8_i8", "8", "pack W once", "vpdpbusd\t%zmm"},
           Row{"icelake-server", "dot4_u8_i8", "4", "", "vpdpbusd\t%zmm"},
       }) {
    const std::string schedule =
        absl::StrReplaceAll(kWidening, {{"NAME", row.instruction},
                                        {"DEPTH", row.depth},
                                        {"; PACK", absl::StrCat("\n", row.pack)}});
    const Case test = CaseOf("dense_int8", "M=7 N=37 K=67", schedule, row.model);
    SCOPED_TRACE(test.Description());
    EXPECT_THAT(Show(test, KernelForm::kAssembly), HasSubstr(row.assembly));
    const LoadedKernel kernel = BuildForHost(test);
    EXPECT_THAT(Check(test, kernel), IsOk());
    // Two products of 255 and -128 are past the 16 bits in which a pair's sum would saturate.
    EXPECT_THAT(RunOnce(test, kernel, {.integers = {-128, 255}, .extremes = 0.9}, true), IsOk());
  }
}

TEST_F(CompileTest, ProductsWithBlocksOfFourBitsAreExact) {
  constexpr const char* kSource = R"(param M in 1..7
input X: i8[M, 3, 32]
const Scale: f32[37, 3]
const W: u8[37, 3, 16]
Part[i:M, b:3, j:37] = sum[r:2, k:16](i32(X[i, b, r * 16 + k]) * i32(W[j, b, k] >> u8(r * 4) & 15))
output Y[i:M, j:37] = sum[b:3](Scale[j, b] * f32(Part[i, b, j])))";
  for (const auto& [model, assembly] : {std::pair{"x86-64-v2", "pmaddubsw\t%xmm"},
                                        {"x86-64-v3", "vpmaddubsw\t%ymm"},
                                        {"x86-64-v4", "vpmaddubsw\t%zmm"},
                                        {"alderlake", "{vex}\tvpdpbusd"},
                                        {"znver4", "vpdpbusd"}}) {
    Case test = CaseOf(kSource, "", "", model);
    const Template first = GenerateSpace(test.workload, test.target).front();
    test.schedule = Must(first.Instantiate(first.InitialValues()));
    SCOPED_TRACE(test.Description());
    EXPECT_THAT(Show(test, KernelForm::kAssembly), HasSubstr(assembly));
    const LoadedKernel kernel = BuildForHost(test);
    EXPECT_THAT(Check(test, kernel), IsOk());
    // Sixteen products of 15 and -128 nearly fill the 16 bits in which they may be summed.
    EXPECT_THAT(RunOnce(test, kernel, {.integers = {-128, 255}, .extremes = 0.9}, true, {7}),
                IsOk());
  }
}

TEST_F(CompileTest, AProductSkipsTheTilesThatAMaskDiscards) {
  constexpr const char* kSource = R"(input X: f32[37, 5]
input W: f32[5, 41]
Dot[i:37, j:41] = sum[k:5](X[i, k] * W[k, j])
output Y[i:37, j:41] = Dot[i, j] if j <= i and i - j < 9 else -1)";
  constexpr const char* kSchedule = R"(
Dot: split i by 3; split j by 8; order i.0 j.0 k i.1 j.1; registers i.1 j.1; vector j.1
Y: epilogue of Dot)";
  ExpectRight(kSource, "", kSchedule);
  EXPECT_THAT(Show(CaseOf(kSource, "", kSchedule, "x86-64-v3"), KernelForm::kLoops),
              HasSubstr("needed if"));
}

TEST_F(CompileTest, AWindowOfBytesThatDoesNotFillAnInstructionIsExact) {
  for (const char* taps : {"K=2", "K=3", "K=7"}) {
    for (const char* read : {"X[0, i + k]", "X[j, i + k]", "X[i + k, j]"}) {
      const Case test =
          CaseOf(absl::StrCat(R"(param K = 1
input X: u8[21, 21]
const W: i8[21, K]
Dot[i:7, j:21] = sum[k:K](i32()",
                              read, R"() * i32(W[j, k]))
output Y[i:7, j:21] = Dot[i, j] + 1)"),
                 taps,
                 absl::StrReplaceAll(
                     kWidening, {{"NAME", "dot4_u8_i8"}, {"DEPTH", "4"}, {"PACK", "pack W once"}}),
                 "cascadelake");
      EXPECT_THAT(Check(test, BuildForHost(test)), IsOk()) << test.Description();
    }
  }
}

// Each kernel also runs with stand-ins, so that a host with the instructions tests those too.
TEST_F(CompileTest, ProductsOfBf16PairsAreRightButForSubnormals) {
  constexpr const char* kSource = R"(param N = 37, K = 67
input X: bf16[7, K]
const W: f32[K, N]
Pad[i:8, k:K] = X[i - 1, k] if i > 0 else 0
Dot[i:8, j:N] = sum[k:K](f32(Pad[i, k]) * W[k, j])
output Y[i:8, j:N] = bf16(Dot[i, j]))";
  struct Row {
    const char *params, *depth, *pack, *assembly;
  };
  for (const Row& row : {
           Row{"", "2", "pack Dot_W once\nDot_W: inline\nPad: inline", "vdpbf16ps\t%zmm"},
           Row{"N=7 K=1500", "4", "pack Pad at i.0", "vdpbf16ps\t%ymm"},
           Row{"N=3 K=1", "2", "pack Dot_W once", "vdpbf16ps\t%xmm"},
       }) {
    const std::string schedule = absl::StrReplaceAll(
        kWidening, {{"NAME", "dot2_bf16"}, {"DEPTH", row.depth}, {"PACK", row.pack}});
    Case test =
        CaseOf(kSource, row.params, "rewrite Dot as round_factors" + schedule, "znver4:math=bf16");
    test.workload = Must(ApplyRewrites(test.workload, std::exchange(test.schedule.rewrites, {})));
    SCOPED_TRACE(test.Description());
    EXPECT_THAT(Show(test, KernelForm::kAssembly),
                testing::AllOf(HasSubstr(row.assembly), HasSubstr("vcvtneps2bf16")));
    const LoadedKernel emulated = BuildWithStandIns(test);
    EXPECT_THAT(Check(test, emulated), IsOk());
    if (CanRun(HostTarget(), test.target)) {
      EXPECT_THAT(Check(test, Must(Build(test))), IsOk());
    }

    test.target.math = Math::kFast;
    EXPECT_THAT(Check(test, emulated), testing::Not(IsOk()));
    EXPECT_THAT(CompileKernel(test.workload, test.schedule, test.target).status().message(),
                HasSubstr("needs --math bf16"));
  }
}

TEST_F(CompileTest, QuantisingRoundsTiesToEvenBeforeItAddsTheZeroPoint) {
  for (const char* type : {"u8", "i8", "i16"}) {
    ExpectRight(absl::StrReplaceAll(R"(input X: f32[3, 50]
const Zero: T[3]
output Y[i:3, j:50] = T(round(X[i, j] * 0.5) + f32(Zero[i]))
output Z[i:3, j:50] = T(round(X[i, j] * 200) + 3))",
                                    {{"T", type}}),
                "", "Y: split j by lanes; vector j.1");
  }
}

// Intel's cores split a multiply-add in two if its address has an index register.
TEST_F(CompileTest, AProductsLoopReadsThroughPointersThatMove) {
  const Case test = CaseOf("matmul", "M=12 N=32 K=50", R"(
Z: split i by 6; split j by 16; order b i.0 j.0 k i.1 j.1; registers i.1 j.1; vector j.1)",
                           "haswell");
  const std::string assembly = Show(test, KernelForm::kAssembly);
  const size_t start = assembly.find("Inner Loop Header");
  const std::string loop = assembly.substr(start, assembly.find("\tj", start) - start);
  EXPECT_THAT(loop, HasSubstr("vfmadd"));
  EXPECT_THAT(loop, testing::Not(testing::ContainsRegex(R"(\(%\w+,|imul|shl|inc|dec)")));
}

TEST_F(CompileTest, PackedProductWithTailsAtEveryLevel) {
  ExpectRight("matmul", "B=2 M=13 N=71 K=23", R"(
Z: split i by 5; split j by 48, 2*lanes; split k by 9; order b j.0 k.0 i.0 j.1 k.1 i.1 j.2
   parallel b j.0; registers i.1 j.2; vector j.2; pack Y at k.0; pack X at i.0)");
}

TEST_F(CompileTest, PrepackedConstantAndTransposingPack) {
  ExpectRight(R"(input X: f32[19, 21]
const W: f16[35, 21]
Scaled[j:35, k:21] = f32(W[j, k]) * 2
output Z[i:19, j:35] = sum[k:21](X[i, k] * Scaled[j, k]))",
              "", R"(Scaled: inline
Z: split i by lanes; split j by 3; order i.0 j.0 k j.1 i.1; registers j.1 i.1; vector i.1
   pack Scaled once; pack X at root)");
}

TEST_F(CompileTest, ReductionsSplitOverThreadsAndLanes) {
  ExpectRight(R"(input X: f32[3, 1001]
output Sum[i:3] = sum[k:1001](X[i, k])
output Most[i:3] = max[k:1001](X[i, k] - 9))",
              "", R"(Sum: split k by 300, 2*lanes; parallel k.0; vector k.2
Most: split k by 3*lanes; vector k.1)");
}

TEST_F(CompileTest, LongSumsKeepTheirAccuracyAtEveryLevel) {
  for (const char* schedule : {
           "",
           "Y: split k by 7; unroll k.1; unroll k.0 by 3; vector i",
           "Y: order k i",
           "Y: split k by 2000; split i by 2; order k.0 i.0 k.1 i.1; vector i.1",
           "Y: split k by 2; parallel k.0",
       }) {
    for (const char* model : {"x86-64", "icelake-server"}) {
      const Case test = CaseOf("input X: f32[300007, 3]\noutput Y[i:3] = sum[k:300007](X[k, i])",
                               "", schedule, model);
      const LoadedKernel kernel = BuildForHost(test);
      EXPECT_THAT(RunOnce(test, kernel, {.reals = {0.1, 0.1}}, true), IsOk()) << test.Description();
      EXPECT_THAT(Check(test, kernel), IsOk()) << test.Description();
    }
  }
}

TEST_F(CompileTest, OnlyASumsOwnProductIsFused) {
  const auto fuses = [](const std::string& stages, const std::string& schedule) {
    const Case test = CaseOf("input X: f32[64]\n" + stages, "", schedule, "haswell");
    return Show(test, KernelForm::kAssembly).find("vfm") != std::string::npos;
  };
  EXPECT_TRUE(fuses("output Y[] = sum[k:64](X[k] * X[k])", ""));
  EXPECT_TRUE(fuses("output Y[i:64] = sum[k:64](X[k] * X[i] if k <= i else 0)", ""));
  EXPECT_FALSE(fuses("P[k:64] = X[k] * X[k]\noutput Y[] = sum[k:64](P[k])", "P: inline"));
  EXPECT_FALSE(fuses("output Y[i:64] = X[i] * 0.3 - X[0]", ""));
}

TEST_F(CompileTest, ThirtyIndexChangesCanBeInlinedOrPlacedInEachOther) {
  std::string source = "input T0: f32[30]\n";
  std::string inlined;
  std::string nested;
  for (int stage = 1; stage <= 30; ++stage) {
    absl::StrAppend(&source, stage == 30 ? "output T" : "T", stage, "[j:30] = T", stage - 1,
                    "[j // 5 + j % 5 * 6]\n");
    if (stage == 30) break;
    absl::StrAppend(&inlined, "T", stage, ": inline\n");
    absl::StrAppend(&nested, "T", stage, ": at T", stage + 1, ".j\n");
  }
  ExpectRight(source, "", inlined);
  ExpectRight(source, "", nested);
}

TEST_F(CompileTest, PeeledBordersOfAnInlinedPadding) {
  ExpectRight(R"(input X: f32[9, 53]
const W: f32[3, 3]
Pad[y:11, x:55] = X[y - 1, x - 1] if 1 <= y <= 9 and 1 <= x <= 53 else 0
output Z[y:9, x:53] = sum[r:3, s:3](Pad[y + r, x + s] * W[r, s]))",
              "", "Pad: inline\nZ: split x by lanes; vector x.1; peel y x.0; unroll s");
}

TEST_F(CompileTest, TransposedLoadsAndStoresOfEachWidth) {
  for (const std::string type : {"u8", "i16", "f32", "f64"}) {
    ExpectRight("input X: " + type +
                    "[19, 37]\noutput A[i:37, j:19] = X[j, i] + 1\n"
                    "output B[i:37, j:19] = X[j, i] + 2",
                "", R"(A: split i by 16; split j by 16; registers i.1 j.1; vector j.1
B: split i by 16; split j by 16; registers i.1 j.1; vector i.1)");
  }
}

TEST_F(CompileTest, LanesThatTakeTurnsAmongRuns) {
  for (const std::string type : {"u8", "f32"}) {
    ExpectRight("input X: " + type + R"([4, 23]
output A[i:45] = X[(i + 1) % 2, (i + 1) // 2]
output B[i:91] = X[i % 4, i // 4]
output C[i:69] = X[i % 3, i // 3])",
                "", R"(A: split i by 16; vector i.1
B: split i by 16; vector i.1
C: split i by 24; vector i.1)");
  }
}

TEST_F(CompileTest, ExponentialsFromUnderflowToOverflow) {
  ExpectRight("input X: f32[999] in -120..100\noutput Y[i:999] = exp(X[i])", "",
              "Y: split i by lanes; vector i.1");
}

// HONE_WIDE_CASES sets how many cases run.
TEST_F(CompileTest, RandomSchedulesAreRightInSixteenLanes) {
  const char* set = std::getenv("HONE_WIDE_CASES");
  const uint64_t cases = set != nullptr ? std::stoull(set) : 15;
  for (uint64_t seed = 0; seed < cases; ++seed) {
    Case test = RandomCase(seed);
    test.target = Must(ParseTarget(absl::StrCat("cpu:znver4:threads=", test.target.threads)));
    if (!MakePlan(test.workload, test.schedule, test.target).ok()) continue;
    EXPECT_THAT(Check(test, BuildForHost(test)), IsOk()) << test.Description();
  }
}

TEST_F(CompileTest, GeneratedSchedulesAreRightOnOtherMachines) {
  const char* const kRows[][2] = {
      {"conv1d", "L=21 CI=5 CO=33"},
      {"conv2d", "H=9 W=9 CI=4 CO=36 R=3 P=1 G=2"},
      {"conv2d_bn_relu", "H=9 W=9 CO=17 R=3 P=1"},
      {"conv2d_nchw_relu", "H=5 W=5 CI=3 CO=33"},
      {"conv2d_transpose", "H=3 W=3 CI=5 CO=17"},
      {"conv3d", "T=3 H=5 W=5 CO=17 R=3 P=1"},
      {"capsule", "H=3 W=3 CI=2 CO=17"},
      {"depthwise", "H=7 W=7 C=19"},
      {"matmul", "M=15 N=37 K=9"},
      {"norm", "M=5 N=67"},
      {"softmax", "M=5 N=67"},
      {"layer_norm", "M=5 N=67"},
      {"attention_scores", "L=19 H=2 D=9"},
      {"attention", "H=2 L=19 D=17"},
      {"dense_gelu", "M=7 N=37 K=9"},
      {"dense_int8", "M=7 N=37 K=67"},
  };
  const char* const kModels[] = {"icelake-server", "alderlake", "znver4"};
  for (int row = 0; const auto& [name, params] : kRows) {
    const std::string model = kModels[row++ % std::size(kModels)];
    Case test = CaseOf(name, params, "", model);
    for (const Template& space : GenerateSpace(test.workload, test.target)) {
      test.schedule = space.Instantiate(space.InitialValues()).value_or(Schedule());
      if (!test.schedule.stages.empty() && MakePlan(test.workload, test.schedule, test.target).ok())
        break;
    }
    SCOPED_TRACE(test.Description());
    const std::string assembly = Show(test, KernelForm::kAssembly);
    EXPECT_EQ(assembly.find("%zmm") != std::string::npos, test.target.Has("avx512f"));
    EXPECT_EQ(assembly.find("vpdpbusd") != std::string::npos,
              test.workload.tensors[0].type == Type::kU8);
    EXPECT_THAT(Check(test, BuildForHost(test)), IsOk());
  }
}

}  // namespace
}  // namespace hone
