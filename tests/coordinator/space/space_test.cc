#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "common/plan/make_plan.h"
#include "common/workload/builtins.h"
#include "common/workload/parse.h"
#include "coordinator/estimate/estimate.h"
#include "coordinator/space/generate.h"
#include "tests/support/status_matchers.h"

namespace hone {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::Each;
using testing::HasSubstr;
using testing::Not;

Target Avx2() { return Must(ParseTarget("cpu:x86-64-v3:threads=2")); }

Workload Builtin(std::string_view name, const std::map<std::string, std::string>& params = {}) {
  return Must(ParseWorkload(Must(FindBuiltinWorkload(name)).source, params));
}

// The schedules that the templates start from, where those are legal.
std::vector<std::string> Starts(const Workload& workload, const Target& target = Avx2()) {
  std::vector<std::string> texts;
  for (const Template& found : GenerateSpace(workload, target)) {
    const absl::StatusOr<Schedule> schedule = found.Instantiate(found.InitialValues());
    if (schedule.ok() && MakePlan(workload, *schedule, target).ok()) {
      texts.push_back(ScheduleText(*schedule, workload));
    }
  }
  return texts;
}

double Seconds(const Workload& workload, const std::string& text) {
  const Schedule schedule = Must(Must(Template::Parse(text, workload, Avx2())).Instantiate({}));
  return EstimatePlan(Must(MakePlan(workload, schedule, Avx2())), Avx2()).seconds;
}

TEST(SpaceTest, EveryBuiltinWorkloadStartsFromALegalVectorSchedule) {
  for (const char* model : {"x86-64", "znver3", "icelake-server"}) {
    for (const char* threads : {"1", "48"}) {
      const Target target = Must(ParseTarget(absl::StrCat("cpu:", model, ":threads=", threads)));
      for (const BuiltinWorkload& builtin : BuiltinWorkloads()) {
        EXPECT_THAT(Starts(Builtin(builtin.name), target), Contains(HasSubstr("vector")))
            << builtin.name << " on " << TargetText(target);
      }
    }
  }
}

TEST(SpaceTest, AttentionRunsByBlocksOfRows) {
  EXPECT_THAT(Starts(Builtin("attention")),
              Contains(AllOf(HasSubstr("at Mix.i.0"), HasSubstr("epilogue of Mix"))));
}

TEST(SpaceTest, ScaledKeysDoNotKeepAttentionFromBlocksOfRows) {
  const Workload workload = Must(ParseWorkload(R"(
input Q: f32[4, 256, 16]
input K: f32[4, 256, 16]
input V: f32[4, 256, 16]
Scaled[h:4, j:256, k:16] = K[h, j, k] * 0.5
Score[h:4, i:256, j:256] = sum[k:16](Q[h, i, k] * Scaled[h, j, k])
output Mix[h:4, i:256, d:16] = sum[j:256](Score[h, i, j] * V[h, j, d]))"));
  EXPECT_THAT(Starts(workload),
              AllOf(Contains(HasSubstr("at Mix.i.0")), Each(Not(HasSubstr("at Mix.h")))));
}

TEST(SpaceTest, AStencilGoesThroughLargePlanesByBlocksOfRows) {
  EXPECT_THAT(Starts(Builtin("stencil3d")).front(),
              AllOf(HasSubstr("order y.0 z y.1 "), HasSubstr("parallel y.0 z")));
  EXPECT_THAT(Starts(Builtin("stencil3d", {{"H", "32"}, {"W", "32"}})).front(),
              HasSubstr("order z y.0 "));
}

TEST(SpaceTest, AStageThatInterleavesAProductsResultsIsNoEpilogue) {
  const std::string product = R"(
input X: f32[16, 32]
const W: f32[16, 2]
P[s:2, j:32] = sum[k:16](X[k, j] * W[k, s])
)";
  EXPECT_THAT(Starts(Must(ParseWorkload(product + "output Y[x:64] = P[x % 2, x // 2]"))),
              Each(Not(HasSubstr("epilogue"))));
  EXPECT_THAT(Starts(Must(ParseWorkload(product + "output Y[x:64] = P[x // 32, x % 32]"))),
              Contains(HasSubstr("epilogue")));
}

TEST(SpaceTest, GroupsAndStridesOfZerosAreSplitOff) {
  EXPECT_THAT(Starts(Builtin("conv2d", {{"CI", "64"}, {"CO", "96"}, {"G", "4"}})),
              Contains(HasSubstr("split o by 24,")));
  EXPECT_THAT(Starts(Builtin("conv2d_transpose", {{"S", "3"}})),
              Contains(testing::ContainsRegex("split x by [0-9]+, 3")));
}

TEST(SpaceTest, TheInstructionFollowsFromTheTypesAndTheTarget) {
  const Workload workload = Builtin("dense_int8");
  EXPECT_THAT(Starts(workload), Contains(HasSubstr("dot2_i16")));
  EXPECT_THAT(Starts(workload, Must(ParseTarget("cpu:znver4"))), Contains(HasSubstr("dot4_u8_i8")));
  EXPECT_THAT(Starts(Builtin("matmul")), Each(Not(HasSubstr("instruction"))));
}

TEST(SpaceTest, AColdInputThatIsUsedAFewTimesIsReadFromStartToEnd) {
  const auto starts = [](const std::string& rows) {
    return Starts(Must(ParseWorkload(R"(param G = 1
input X: f32[2, G, 4096]
input cold V: f32[4096, 2, 64]
output Y[h:2, g:G, j:64] = sum[k:4096](X[h, g, k] * V[k, h, j]))",
                                     {{"G", rows}})));
  };
  EXPECT_THAT(starts("3").front(), AllOf(HasSubstr("order k.0 k.1 h "), HasSubstr("parallel k.0")));
  EXPECT_THAT(starts("64"), Each(Not(HasSubstr("order k.0 k.1 h "))));
}

TEST(SpaceTest, AConstantThatIsTooLargeToPackIsReadInPlace) {
  const Workload workload = Must(ParseWorkload(R"(
input X: f32[8192]
const C: f32[16383]
output Y[i:8192] = sum[k:8192](X[k] * C[i - k + 8191]))"));
  EXPECT_THAT(Starts(workload), Contains(HasSubstr("vector i")));
}

TEST(SpaceTest, ACostlyConstantStageIsStored) {
  const Workload workload = Must(ParseWorkload(R"(
input X: f32[64, 64]
Wave[t:64, d:64] = sin(f32(t) * f32(d))
output Y[t:64, d:64] = X[t, d] + Wave[t, d])"));
  EXPECT_THAT(Starts(workload).front(), AllOf(HasSubstr("vector"), Not(HasSubstr("inline"))));
}

TEST(SpaceTest, ALongChainOfDeepStagesIsNotFusedWhole) {
  std::string source = "input X: f32[8, 8]\nE0[i:8] = sum[j:8](X[i, j])\n";
  for (int stage = 1; stage <= 100; ++stage) {
    absl::StrAppend(&source, stage == 100 ? "output E" : "E", stage, "[i:8] = E", stage - 1, "[i]");
    for (int step = 0; step < 60; ++step) absl::StrAppend(&source, " * 1.5");
    absl::StrAppend(&source, "\n");
  }
  const Workload workload = Must(ParseWorkload(source));
  const Template first = GenerateSpace(workload, Avx2()).front();
  const Plan plan =
      Must(MakePlan(workload, Must(first.Instantiate(first.InitialValues())), Avx2()));
  for (const Nest& nest : plan.nests) {
    for (const Value& value : nest.Values()) EXPECT_LT(value->depth, 3000);
  }
}

TEST(EstimateTest, RanksAProductsSchedulesAsTheHardwareWould) {
  const Workload product = Builtin("matmul");
  const auto tiled = [](int rows, const char* more) {
    return absl::StrCat("Z: split i by ", rows, "; split j by 256, 16; split k by 256\n",
                        "order j.0 k.0 i.0 j.1 k.1 i.1 j.2; registers i.1; vector j.2\n", more);
  };
  const std::vector<double> slowest_first = {
      Seconds(product, "Z: root"), Seconds(product, tiled(1, "pack Y at k.0")),
      Seconds(product, tiled(6, "pack Y at k.0")),
      Seconds(product, tiled(6, "pack Y at k.0; parallel j.0"))};
  EXPECT_TRUE(std::ranges::is_sorted(slowest_first, std::greater()))
      << testing::PrintToString(slowest_first);
  EXPECT_GT(Seconds(product, tiled(6, "")), slowest_first[2]);
}

}  // namespace
}  // namespace hone
