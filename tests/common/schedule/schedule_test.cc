#include <gtest/gtest.h>

#include "absl/strings/str_cat.h"
#include "common/schedule/template.h"
#include "common/workload/parse.h"
#include "tests/support/status_matchers.h"

namespace hone {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using Values = std::vector<int64_t>;

auto Refusal(const std::string& cause) {
  return StatusIs(absl::StatusCode::kInvalidArgument, HasSubstr(cause));
}

class ScheduleTest : public testing::Test {
 protected:
  absl::StatusOr<Template> Parse(const std::string& text) const {
    return Template::Parse(text, workload_, target_, "s.txt");
  }
  std::string Instance(const Template& parsed, const Values& values) const {
    return ScheduleText(Must(parsed.Instantiate(values)), workload_);
  }

  const Target target_ = Must(ParseTarget("cpu:znver3:threads=3"));
  Workload workload_ = Must(ParseWorkload(R"(
      param M = 70, N = 50, K = 30
      input X: f32[M, K]
      const Y: f32[K, N]
      P[i:M, k:K] = X[i, k] * 2
      Z[i:M, j:N] = sum[k:K](P[i, k] * Y[k, j])
      output R[i:M, j:N] = max(Z[i, j], 0))"));
};

TEST_F(ScheduleTest, EveryVerbPrintsAsItWasRead) {
  const std::string text = R"(version 1
P:
  root
  inline
  at Z.i.0
Z:
  fuse i into j
  split j by 64, 8
  order j.0 k j.1
  parallel j.0
  unroll k by 4
  unroll j.1 k
  peel j.0
  registers j.1 j.2
  vector j.2
  instruction fma
  pack Y once
  pack P@2 as f64 at R.i
  pack Y at root
  prefetch Y at k by 2
  blocks j.0
  warps j.1
  threads j.2
R: epilogue of Z
)";
  const Template parsed = Must(Parse(text));
  EXPECT_EQ(parsed.Text(workload_), text);
  EXPECT_EQ(Instance(parsed, {}), text);
  const Step pack = Must(parsed.Instantiate({})).stages[3][11];
  EXPECT_EQ(pack.read, (ReadRef{2, 1}));
  EXPECT_EQ(pack.line, 18);
  EXPECT_THAT(pack.loops, ElementsAre(LoopRef{4, 0, LoopRef::kWhole}));
}

TEST_F(ScheduleTest, KnobsParametersAndSizesBecomeNumbers) {
  const Template parsed = Must(
      Parse("\xEF\xBB\xBFknob MR = 6 in 1..14, KC = [K, 8, 1..2], PX = 0  # naïve\r\n\r\n"
            "Z:\tsplit i by MR * threads; split j by ceil_div(N, 2), lanes\r\n split k by KC"));
  EXPECT_THAT(parsed.InitialValues(), ElementsAre(6, 30, 0));
  EXPECT_EQ(parsed.Size(), 14 * 4);
  EXPECT_EQ(parsed.Text(workload_),
            "version 1\nknob MR = 6 in 1..14\nknob KC = 30 in [1, 2, 8, 30]\nknob PX = 0\nZ:\n"
            "  split i by MR*3\n  split j by ceil_div(50, 2), 8\n  split k by KC\n");
  EXPECT_THAT(Instance(parsed, {5, 8, 0}), HasSubstr("split i by 15\n  split j by 25, 8\n"));
}

TEST_F(ScheduleTest, NumbersMeanWhatPythonMeansBeforeAndAfterPrinting) {
  for (const auto& [formula, value] :
       std::initializer_list<std::pair<std::string, int>>{{"20 - (A - 2)", 15},
                                                          {"-A // 2 + 10", 6},
                                                          {"-A % 4", 1},
                                                          {"2 * (A // 2)", 6},
                                                          {"(1 < A < 9) + (1 < A < 5)", 1},
                                                          {"(A == 7) == 1", 1},
                                                          {"(not A) + (0 or A) + (A and 2)", 9},
                                                          {"3 if A > 9 else 4 if A > 5 else 5", 4},
                                                          {"1 or 1 // 0", 1},
                                                          {"1_024 - 0x3f0", 16},
                                                          {"min(A, 9, 3) << 2 | 1", 13}}) {
    const Template parsed = Must(Parse("knob A = 7\nZ: split i by " + formula));
    const std::string expected = absl::StrCat("version 1\nZ: split i by ", value, "\n");
    EXPECT_EQ(Instance(parsed, {7}), expected) << formula;
    EXPECT_EQ(Instance(Must(Parse(parsed.Text(workload_))), {7}), expected) << formula;
  }
}

TEST_F(ScheduleTest, AStepThatIsOffIsNotEvaluatedButItsStageIsMentioned) {
  const Template parsed = Must(Parse("knob U = 0..4\nZ: unroll k by 8 // U if U > 0"));
  EXPECT_EQ(Instance(parsed, {0}), "version 1\nZ:\n");
  EXPECT_EQ(Instance(parsed, {2}), "version 1\nZ: unroll k by 4\n");
  EXPECT_TRUE(parsed.Mentions(3));
  EXPECT_FALSE(parsed.Mentions(2));
}

TEST_F(ScheduleTest, AFixedTemplateTakesAnyValueThatMeetsItsRequirements) {
  const Template whole =
      Must(Parse("knob MR = 1..6, NV = 1..2\nrequire MR*NV < vector_registers\nZ: split i by MR"));
  const Template record = Must(Parse(whole.Fixed(Values{6, 2}).Text(workload_)));
  EXPECT_EQ(record.Size(), 1);
  EXPECT_THAT(Must(record.WithKnobs({{"MR", 7}})).InitialValues(), ElementsAre(7, 2));
  EXPECT_THAT(record.WithKnobs({{"MR", 8}}),
              Refusal("'require MR*NV < 16' does not hold (with MR = 8, NV = 2)"));
  EXPECT_THAT(record.WithKnobs({{"MR", 0}}), Refusal("needs a number from 1"));
  EXPECT_THAT(record.WithKnobs({{"mr", 2}}), Refusal("no knob 'mr' (it has MR, NV)"));
}

TEST_F(ScheduleTest, CompletionKeepsTheUsersStagesAndOnlyKnobsThatStillCount) {
  const Template user = Must(Parse("knob T = 2..3\nZ: split i by T"));
  const Template rest = Must(Parse(
      "knob A = 1..9, T = 4..5\nrequire A < 5; require T > 4\nZ: split j by A\nR: split j by T"));
  EXPECT_EQ(user.CompletedBy(rest).Text(workload_),
            "version 1\nknob T = 2 in 2..3\nknob T_2 = 4 in 4..5\nrequire T_2 > 4\n"
            "Z: split i by T\nR: split j by T_2\n");
}

TEST_F(ScheduleTest, NamesMayBeKeywords) {
  const Workload plain =
      Must(ParseWorkload("input X: f32[4]\noutput S[a:4, b:4, c:4] = X[a] + X[b] + X[c]"));
  workload_ =
      Must(ParseWorkload("input once: f32[4]\noutput knob[by:4, into:4, root:4] = once[by] + "
                         "once[into] + once[root]"));
  const Template original = Must(Template::Parse(
      "knob lanes = 2, split = 3\nS: fuse a b into c; split a by lanes; unroll c a by split\n"
      "pack X at c; pack X@2 at root; pack X@3 once; order a b c",
      plain, target_));
  EXPECT_EQ(Must(Parse(original.Text(workload_))).Text(plain), original.Text(plain));
  EXPECT_THAT(Parse("knob: split by by 2; order root by.0 into by.1"), IsOk());
}

TEST_F(ScheduleTest, ErrorsPointAtTheCause) {
  EXPECT_THAT(
      Parse("Z:\n  splat i by 2"),
      StatusIs(absl::StatusCode::kInvalidArgument,
               AllOf(HasSubstr("s.txt:2:3"), HasSubstr("did you mean 'split'"), HasSubstr("^"))));
  std::string sum = "1";
  for (int i = 0; i < 100000; ++i) sum += "+1";
  for (const auto& [text, cause] : std::initializer_list<std::pair<std::string, std::string>>{
           {"version 2", "version 1 only"},
           {"split i by 2", "under a stage's heading"},
           {"Q: inline", "no stage 'Q'"},
           {"X: inline", "given, not computed"},
           {"Z: order i q", "'Z' has no axis 'q'"},
           {"Z: split i.0 by 2", "whole axes"},
           {"Z: split i", "expected 'by'"},
           {"Z: split i by lane", "did you mean 'lanes'"},
           {"Z: split i by 2.5", "expected an integer"},
           {"Z: split i by M / 2", "divide with //"},
           {"Z: pack Y", "'at' or 'once'"},
           {"Z: pack Y@0 once", "a number from 1"},
           {"Z: vector i j", "end of the line"},
           {"knob A = 1, A = 2", "already a knob"},
           {"knob A = 3 in [1, 2]", "not among its values"},
           {"knob A = 5..1", "no values"},
           {"knob A = 1, B = A..3", "another knob"},
           {"knob A = 1..9223372036854775807", "at most 4096 values"},
           {"knob A = 1 << 63", "64 bits"},
           {"require " + sum, "at most 400 parts"},
           {"require " + std::string(5000, '(') + "1" + std::string(5000, ')'), "200"}}) {
    EXPECT_THAT(Parse(text), Refusal(cause)) << text.substr(0, 40);
  }
}

}  // namespace
}  // namespace hone
