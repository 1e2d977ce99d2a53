#include "coordinator/search/search.h"

#include <gtest/gtest.h>

#include <cmath>
#include <map>
#include <random>
#include <set>

#include "common/plan/make_plan.h"
#include "common/schedule/template.h"
#include "common/workload/parse.h"
#include "tests/support/status_matchers.h"

namespace hone {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::IsEmpty;
using Knobs = std::map<std::string, int64_t>;

constexpr const char* kProduct = R"(
    param M = 512, N = 512, K = 512
    input X: f32[M, K]
    input Y: f32[K, N]
    output Z[i:M, j:N] = sum[k:K](X[i, k] * Y[k, j]))";

constexpr const char* kLargeTemplate = R"(
    knob MR = 6 in 2..14, NV = 2 in 1..4, KC = 256 in [32, 64, 96, 128, 192, 256, 384, 512]
    knob NC = 8 in [2, 3, 4, 6, 8, 12, 16], U = 1..8, PX = 0..1, PY = 1 in 0..1
    require MR*NV + NV + 1 <= vector_registers
    Z: split i by MR; split j by NC*NV*lanes, NV*lanes; split k by KC
       order j.0 k.0 i.0 j.1 k.1 i.1 j.2; registers i.1 j.2; vector j.2; unroll k.1 by U
       pack Y at k.0 if PY; pack X at i.0 if PX)";

constexpr const char* kTwelvePoints =
    "knob A = 2..5, B = [8, 16, 4096]\nZ: split i by A; split j by B";

// A made-up machine, which likes other values than the template starts from. The best time is 1.
double TimeOf(Knobs knobs) {
  const auto away = [&](const char* name, double best) {
    return std::abs(std::log2(static_cast<double>(knobs[name]) / best));
  };
  return 1 + 0.2 * away("MR", 4) + 0.15 * away("NV", 3) + 0.1 * away("KC", 96) +
         0.08 * away("NC", 3) + 0.06 * away("U", 4) + (knobs["PX"] == 1 ? 0 : 0.1) +
         (knobs["PY"] == 1 ? 0 : 0.4);
}

class SearchTest : public testing::Test {
 protected:
  std::unique_ptr<Search> Create(const SearchOptions& options) const {
    return Must(Search::Create(workload_, target_, options));
  }

  Template Read(const std::string& text) const {
    return Must(Template::Parse(text, WithCanonicalNames(workload_), target_));
  }

  Knobs KnobsOf(const std::string& text) const {
    const Template fixed = Read(text);
    Knobs knobs;
    for (const Knob& knob : fixed.knobs()) knobs[knob.name] = knob.initial;
    return knobs;
  }

  // Runs trials on the made-up machine, with 3% of noise, and returns the best true time.
  double Tune(Search& search, int trials) const {
    std::mt19937 random(trials);
    std::uniform_real_distribution<double> noise(0.97, 1.03);
    double best = INFINITY;
    for (int done = 0; done < trials; done += 4) {
      for (const std::string& schedule : search.Propose(4)) {
        const double time = TimeOf(KnobsOf(schedule));
        search.Observe(schedule, time * noise(random));
        best = std::min(best, time);
      }
    }
    return best;
  }

  const Target target_ = Must(ParseTarget("cpu:znver3:threads=2"));
  Workload workload_ = Must(ParseWorkload(kProduct));
};

TEST_F(SearchTest, EveryStrategyStartsAtTheDefaultAndProposesDistinctLegalSchedules) {
  const std::string first = Must(DefaultSchedule(workload_, target_));
  for (const char* strategy : {"learned", "analytic", "random", "grid"}) {
    const std::vector<std::string> proposed = Create({.strategy = strategy})->Propose(40);
    ASSERT_EQ(proposed.size(), 40) << strategy;
    EXPECT_EQ(proposed[0], first);
    std::set<std::string> distinct;
    for (const std::string& text : proposed) {
      const Template fixed = Read(text);
      const Schedule schedule = Must(fixed.Instantiate(fixed.InitialValues()));
      EXPECT_THAT(MakePlan(workload_, schedule, target_), IsOk());
      EXPECT_TRUE(distinct.insert(ScheduleText(schedule, workload_)).second) << text;
    }
  }
}

TEST_F(SearchTest, ASmallSpaceIsUsedUpExactly) {
  for (const char* strategy : {"learned", "analytic", "random", "grid"}) {
    const auto search = Create({.strategy = strategy, .user_template = kTwelvePoints});
    EXPECT_EQ(search->Propose(100).size(), 12) << strategy;
    EXPECT_THAT(search->Propose(1), IsEmpty());
  }
  EXPECT_EQ(Create({.user_template = "Z: split i by 3"})->Propose(5).size(), 1);
  EXPECT_EQ(Create({.user_template = "knob ON = 0..1, U = 2..4\nZ: unroll k by U if ON"})
                ->Propose(9)
                .size(),
            4);
}

TEST_F(SearchTest, AResumedSearchRepeatsNothingEvenIfItWasSpelledOtherwise) {
  const std::vector<std::string> earlier = Create({.user_template = kTwelvePoints})->Propose(5);
  const auto search = Create({.user_template = kTwelvePoints});
  for (const std::string& text : earlier) {
    const Template fixed = Read(text);
    const Schedule bare = Must(fixed.Instantiate(fixed.InitialValues()));
    search->Observe(ScheduleText(bare, WithCanonicalNames(workload_)), std::nullopt);
  }
  search->Observe("not a schedule", 1.0);
  const std::vector<std::string> later = search->Propose(100);
  EXPECT_EQ(later.size(), 7);
  for (const std::string& text : later) EXPECT_EQ(std::ranges::count(earlier, text), 0);
}

TEST_F(SearchTest, LearnsAMachineThatTheAnalyticModelDoesNotKnow) {
  for (const uint64_t seed : {1, 2, 3}) {
    const auto search = Create({.seed = seed, .user_template = kLargeTemplate});
    EXPECT_LT(Tune(*search, 120), 1.05) << seed;
    if (seed == 1) {
      EXPECT_GT(search->ModelAccuracy().value_or(0), 0.75);
    }
  }
}

TEST_F(SearchTest, FollowsTheEstimateUntilItHasAResult) {
  EXPECT_EQ(Create({.strategy = "learned"})->Propose(20),
            Create({.strategy = "analytic"})->Propose(20));
}

TEST_F(SearchTest, OneSeedGivesOneSequence) {
  const auto run = [&](uint64_t seed) {
    const auto search = Create({.seed = seed, .user_template = kLargeTemplate});
    Tune(*search, 24);
    return search->Propose(8);
  };
  EXPECT_EQ(run(7), run(7));
  EXPECT_NE(run(7), run(8));
}

TEST_F(SearchTest, AHintIsSnappedToTheSpaceAndTriedEarly) {
  const std::string hint =
      Must(Must(Template::Parse(kLargeTemplate, workload_, target_))
               .WithKnobs({{"MR", 3}, {"NV", 3}, {"KC", 100}, {"NC", 40}, {"U", 5}}))
          .Text(WithCanonicalNames(workload_));
  workload_ = Must(ParseWorkload(kProduct, {{"M", "300"}}));
  const auto search = Create({.user_template = kLargeTemplate, .hints = {"junk", hint}});
  EXPECT_EQ(KnobsOf(search->Propose(2).at(1)),
            (Knobs{{"MR", 3}, {"NV", 3}, {"KC", 96}, {"NC", 16}, {"U", 5}, {"PX", 0}, {"PY", 1}}));
}

TEST_F(SearchTest, ConvergesOnlyAfterItsOwnTrialsStopGaining) {
  const SearchOptions options{.strategy = "random", .user_template = kLargeTemplate};
  const auto search = Create(options);
  for (const std::string& text : Create(options)->Propose(200)) search->Observe(text, 1.0);
  EXPECT_FALSE(search->Converged());
  for (const std::string& text : search->Propose(140)) search->Observe(text, 0.99);
  search->Observe(search->Propose(1).at(0), 0.5);
  for (const std::string& text : search->Propose(140)) search->Observe(text, 0.5);
  EXPECT_FALSE(search->Converged());
  for (const std::string& text : search->Propose(10)) search->Observe(text, std::nullopt);
  EXPECT_TRUE(search->Converged());
}

TEST_F(SearchTest, FindsTheLegalCornerOfATemplate) {
  const std::string corner =
      "knob A = 1..30, B = 1..30, C = 1..30\nrequire A > 28 and B > 28 and C > 28\n"
      "Z: split i by A; split j by B; split k by C";
  EXPECT_EQ(Create({.user_template = corner})->Propose(20).size(), 8);
}

TEST_F(SearchTest, RefusalsNameTheCause) {
  constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;
  EXPECT_THAT(Search::Create(workload_, target_, {.strategy = "gird"}),
              StatusIs(kInvalid, HasSubstr("did you mean 'grid'")));
  EXPECT_THAT(DefaultSchedule(workload_, target_, "knob A = 2..4\nZ: split i by A\n order i.0 j k"),
              StatusIs(kInvalid, AllOf(HasSubstr("line 3"), HasSubstr("leaves out 'i.1'"))));
}

}  // namespace
}  // namespace hone
