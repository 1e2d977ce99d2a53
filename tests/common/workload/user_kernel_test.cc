#include "common/workload/user_kernel.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>

#include "absl/strings/str_replace.h"
#include "common/schedule/template.h"
#include "common/workload/parse.h"
#include "tests/support/status_matchers.h"

namespace hone {
namespace {

constexpr const char* kCopy = R"(#pragma hone param N = 64
#pragma hone input X: f32[N]
#pragma hone output Y[i:N] = X[i]
)";

absl::StatusOr<Workload> ReadKernel(const std::string& text, Language language = Language::kC) {
  return ParseUserKernel({language, "k.c", text}, {});
}

absl::StatusOr<Template> TemplateOf(const std::string& statements, const std::string& given = "",
                                    Language language = Language::kC) {
  const absl::StatusOr<Workload> workload = ReadKernel(kCopy + statements, language);
  if (!workload.ok()) return workload.status();
  return Template::Parse(given, *workload,
                         Must(ParseTarget(language == Language::kC ? "cpu:znver3" : "cuda:sm_80")));
}

auto RefusedFor(const std::string& text) {
  return StatusIs(absl::StatusCode::kInvalidArgument, testing::HasSubstr(text));
}

TEST(UserKernelTest, TensorsAreArgumentsInTheOrderOfTheirDeclaration) {
  const Workload workload =
      Must(ReadKernel("#pragma hone inout A: f32[4] in 1..2\n #  pragma  hone input B: i32[2]\n"
                      "#pragma hone output C: f64[3]\n#pragma hone const D: u8[1]\n"));
  std::string names;
  for (const TensorId id : workload.user_kernel->arguments) names += workload.tensors[id].name;
  EXPECT_EQ(names, "ABCD");
  EXPECT_EQ(workload.user_kernel->formula, "");
}

TEST(UserKernelTest, StatementsInCommentsAndStringsAreNotRead) {
  const Template own = Must(TemplateOf(
      "/*\n#pragma hone knob A = 1..2\n*/\n// #pragma hone knob B = 1..2\n"
      "const char* s = R\"x(\n#pragma hone knob C = 1..2\n)x\"; int big = 1'000; char q = '\"';\n"
      "#pragma hone knob D = /* two */ 1..2, \\\n  E = 1..3\n"));
  EXPECT_EQ(own.Size(), 6);
}

TEST(UserKernelTest, TwoSlashesDivideWhereAnExpressionFollows) {
  for (const auto& [rest, size] :
       std::vector<std::pair<std::string, int>>{{"1..N // 16", 4},
                                                {"1..N // 16 // a quarter", 4},
                                                {"[1, N // 2]", 2},
                                                {"1..4 // rows", 4},
                                                {"1..4 // 64 bytes each", 4},
                                                {"1..4 // N is large.", 4},
                                                {"[1, 2] // N", 2},
                                                {"1..4 // it's \"odd\" /* here", 4},
                                                {"1..4 //", 4}}) {
    EXPECT_EQ(Must(TemplateOf("#pragma hone knob T = " + rest + "\n")).Size(), size) << rest;
  }
  EXPECT_THAT(TemplateOf("#pragma hone knob TILE = 1..4\n#pragma hone require N // TIEL > 2\n"),
              RefusedFor("did you mean 'TILE'"));
}

TEST(UserKernelTest, TheKeyFollowsTheContentsButNotHowTheyWereSaved) {
  const std::string text = std::string(kCopy) + "void kernel(float* X, float* Y) {}\n";
  const std::string key = WorkloadKey(Must(ReadKernel(text)));
  EXPECT_EQ(
      WorkloadKey(Must(ParseUserKernel(
          {Language::kC, "other.c", "\xef\xbb\xbf" + absl::StrReplaceAll(text, {{"\n", "\r\n"}})},
          {}))),
      key);
  const Workload kernel = Must(ReadKernel(text));
  const std::set<std::string> keys = {
      key, WorkloadKey(Must(ReadKernel(text + "int more;\n"))),
      WorkloadKey(Must(ReadKernel(text, Language::kCxx))),
      WorkloadKey(Must(ParseUserKernel({Language::kC, "k.c", text, {{"a.h", ""}}}, {}))),
      WorkloadKey(Must(ParseWorkload(kernel.user_kernel->formula)))};
  EXPECT_EQ(keys.size(), 5);
}

TEST(UserKernelTest, ALaunchThatNoGpuTakesIsIllegal) {
  const Template own = Must(
      TemplateOf("#pragma hone knob B = 1..4096, S = 0..1\n#pragma hone grid ceil_div(N, B), 2\n"
                 "#pragma hone block B, 2\n#pragma hone shared S * 200000\n",
                 "", Language::kCuda));
  const UserLaunch launch = Must(own.Instantiate(std::vector<int64_t>{48, 0})).launch;
  EXPECT_THAT(launch.grid, testing::ElementsAre(2, 2, 1));
  EXPECT_THAT(launch.block, testing::ElementsAre(48, 2, 1));
  EXPECT_THAT(own.Instantiate(std::vector<int64_t>{513, 0}),
              RefusedFor("line 6: a block has 1026"));
  EXPECT_THAT(own.Instantiate(std::vector<int64_t>{32, 1}), RefusedFor("is 200000"));
}

TEST(UserKernelTest, AScheduleOnlyNarrowsTheKnobs) {
  const std::string knobs = "#pragma hone knob A = 1..8, B = 1..8\n";
  EXPECT_EQ(Must(TemplateOf(knobs, "knob B = [2, 16]")).Size(), 16);
  EXPECT_THAT(TemplateOf(knobs, "knob C = 1"), RefusedFor("the kernel has no knob 'C'"));
  EXPECT_THAT(TemplateOf(knobs, "Y: split i by 4"), RefusedFor("no steps"));
}

TEST(UserKernelTest, RefusalsNameTheLine) {
  EXPECT_THAT(ReadKernel("void kernel(void) {}"), RefusedFor("no '#pragma hone' line"));
  EXPECT_THAT(TemplateOf("\n#pragma hone knobs A = 1\n"),
              RefusedFor("k.c:5:14: unknown statement 'knobs'; did you mean 'knob'"));
  EXPECT_THAT(TemplateOf("#pragma hone knob A = 4..\n"),
              RefusedFor("\n  #pragma hone knob A = 4..\n"));
  EXPECT_THAT(TemplateOf("#pragma hone knob N = 1..2\n"), RefusedFor("both macros"));
  EXPECT_THAT(TemplateOf("#pragma hone entry f(); g\n"), RefusedFor("k.c:4"));
  EXPECT_THAT(TemplateOf("#pragma hone tolerance nan\n"), RefusedFor("a tolerance"));
  EXPECT_THAT(TemplateOf("#pragma hone grid 1\n"), RefusedFor("only a CUDA kernel"));
  EXPECT_THAT(TemplateOf("", "", Language::kCuda), RefusedFor("how to launch"));
  EXPECT_THAT(TemplateOf("#pragma hone param L in 1..9\n"), RefusedFor("not a range"));
  EXPECT_THAT(TemplateOf("#pragma hone inout Z: f32[N]\n#pragma hone output W[i:N] = Z[i]\n"),
              RefusedFor("cannot read 'Z'"));
  for (const char* path : {"/etc/a.h", "a/../../b.h", "..", ""}) {
    EXPECT_THAT(ParseUserKernel({Language::kC, "k.c", kCopy, {{path, ""}}}, {}),
                RefusedFor("relative path"));
  }
}

}  // namespace
}  // namespace hone
