// Tests the search on made-up spaces that have only knobs and constraints, as a user's kernel does.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <set>

#include "absl/strings/str_cat.h"
#include "common/schedule/knob_text.h"
#include "coordinator/search/search.h"
#include "coordinator/space/knob_space.h"
#include "tests/support/status_matchers.h"

namespace hone {
namespace {

using Values = std::vector<int64_t>;
// A machine gives the time of some values, or nothing if they fail.
using Machine = std::function<std::optional<double>(const Values&)>;

// Returns a machine on which `best` takes a time of 1, and each knob matters less than the last.
Machine Bowl(const Values& best) {
  return [best](const Values& values) {
    double time = 1;
    for (size_t i = 0; i < best.size(); ++i) {
      time +=
          std::pow(std::log2(static_cast<double>(values[i]) / static_cast<double>(best[i])), 2) /
          std::pow(i + 2, 2);
    }
    return time;
  };
}

// By default the space has 9 knobs with the values 1 to 10, which is 10^9 combinations.
class KnobSearchTest : public testing::Test {
 protected:
  KnobSearchTest() { SetKnobs(9, 10); }

  void SetKnobs(int count, int values) {
    knobs_.clear();
    for (int i = 0; i < count; ++i) {
      Knob& knob = knobs_.emplace_back(Knob{absl::StrCat("K", i), Values(values), 1});
      std::iota(knob.values.begin(), knob.values.end(), 1);
    }
  }

  std::unique_ptr<Search> Create(const SearchOptions& options) {
    const auto check = [this](std::span<const int64_t> values) {
      ++checks_;
      return is_legal_({values.begin(), values.end()})
                 ? absl::OkStatus()
                 : absl::InvalidArgumentError("a constraint is broken");
    };
    return Must(Search::Over(MakeKnobSpace(knobs_, check), options));
  }

  Values ValuesOf(const std::string& schedule) const {
    const KnobValues named = ReadKnobValues(schedule);
    Values values;
    for (const Knob& knob : knobs_) values.push_back(named.at(knob.name));
    return values;
  }

  // Runs `count` trials, `batch` at a time, and expects each to be new and legal.
  std::vector<RelatedTrial> Tune(const SearchOptions& options, const Machine& machine, int count,
                                 int batch = 4) {
    const auto search = Create(options);
    std::vector<RelatedTrial> trials;
    std::set<std::string> seen;
    for (int done = 0; done < count; done += batch) {
      for (const std::string& schedule : search->Propose(batch)) {
        EXPECT_TRUE(is_legal_(ValuesOf(schedule)) && seen.insert(schedule).second) << schedule;
        trials.push_back({schedule, machine(ValuesOf(schedule))});
        search->Observe(schedule, trials.back().time);
      }
    }
    return trials;
  }

  static RelatedTrial Best(const std::vector<RelatedTrial>& trials) {
    return std::ranges::min(
        trials, {}, [](const RelatedTrial& trial) { return trial.time.value_or(INFINITY); });
  }

  static double BestTime(const std::vector<RelatedTrial>& trials) {
    return Best(trials).time.value_or(INFINITY);
  }

  // Returns options with the records of a tuning on each of `machines`.
  SearchOptions After(const std::vector<Machine>& machines) {
    SearchOptions options;
    for (const Machine& machine : machines) {
      options.related.push_back(Tune({.seed = options.hints.size() + 1}, machine, 120));
      options.hints.push_back(Best(options.related.back()).schedule);
    }
    return options;
  }

  const Machine machine_ = Bowl({6, 3, 7, 5, 9, 3, 6, 7, 5});
  std::vector<Knob> knobs_;
  std::function<bool(const Values&)> is_legal_ = [](const Values&) { return true; };
  int64_t checks_ = 0;
};

TEST_F(KnobSearchTest, EveryStrategyStartsAtTheInitialValuesAndUsesUpASmallSpace) {
  SetKnobs(2, 5);
  knobs_[0].initial = 4;
  knobs_.push_back({"CONSTANT", {-7}, -7});
  is_legal_ = [](const Values& values) { return values[0] != values[1]; };
  for (const char* strategy : {"learned", "analytic", "random", "grid"}) {
    const auto trials = Tune({.strategy = strategy}, Bowl({2, 3}), 40);
    ASSERT_EQ(trials.size(), 20) << strategy;
    EXPECT_EQ(ValuesOf(trials[0].schedule), (Values{4, 1, -7})) << strategy;
  }
}

TEST_F(KnobSearchTest, AKernelWithNoKnobsHasOneTrial) {
  knobs_.clear();
  EXPECT_EQ(Tune({}, Bowl({}), 8).size(), 1);
}

TEST_F(KnobSearchTest, ComesNearTheBestOfABillionCombinationsInAHundredTrials) {
  for (const uint64_t seed : {1, 2, 3})
    EXPECT_LT(BestTime(Tune({.seed = seed}, machine_, 100)), 1.02) << seed;
  EXPECT_GT(BestTime(Tune({.strategy = "random"}, machine_, 100)), 1.05);
}

TEST_F(KnobSearchTest, SearchesKnobsThatHaveAThousandValues) {
  SetKnobs(3, 1000);
  EXPECT_LT(BestTime(Tune({}, Bowl({700, 23, 150}), 80)), 1.01);
}

TEST_F(KnobSearchTest, ManyTrialsAtOnceStillTeachIt) {
  EXPECT_LT(BestTime(Tune({}, machine_, 200, /*batch=*/40)), 1.02);
}

// One combination in 100,000 is legal, and the knobs that constrain each other lie far apart.
TEST_F(KnobSearchTest, MovesThroughASparseSpaceWithBoundedWork) {
  SetKnobs(14, 10);
  is_legal_ = [](const Values& values) {
    return std::equal(values.begin(), values.begin() + 5, values.begin() + 9);
  };
  const auto trials = Tune({}, machine_, 120);
  EXPECT_EQ(trials.size(), 120);
  EXPECT_LT(BestTime(trials), 1.03);
  EXPECT_LT(checks_ / 120, 10000);
}

TEST_F(KnobSearchTest, LearnsToAvoidFailuresYetFindsTheBestBesideThem) {
  // Four in five random combinations fail.
  const auto trials = Tune(
      {},
      [&](const Values& values) {
        return values[0] * values[1] > 20 || values[4] % 4 == 0 || values[2] > 7 ? std::nullopt
                                                                                 : machine_(values);
      },
      140);
  EXPECT_LT(std::ranges::count_if(trials, [](const RelatedTrial& trial) { return !trial.time; }),
            70);
  EXPECT_LT(BestTime(trials), 1.05);
}

TEST_F(KnobSearchTest, GoesOnWhenEveryTrialFailsOrAllTakeOneTime) {
  EXPECT_EQ(Tune({}, [](const Values&) { return std::nullopt; }, 40).size(), 40);
  EXPECT_EQ(Tune({}, [](const Values&) { return 1e-9; }, 40).size(), 40);
}

// The other machines' bests have K0 and K1 wrong in opposite ways, and the rest right.
TEST_F(KnobSearchTest, RelatedRecordsShortenTheSearchMoreThanTheirBestsAlone) {
  SearchOptions options =
      After({Bowl({3, 6, 7, 5, 9, 3, 6, 7, 5}), Bowl({10, 2, 7, 5, 9, 3, 6, 7, 5})});
  double with_records = 0;
  double with_hints = 0;
  for (options.seed = 0; options.seed < 8; ++options.seed) {
    with_records += BestTime(Tune(options, machine_, 16)) / 8;
    with_hints += BestTime(Tune({.seed = options.seed, .hints = options.hints}, machine_, 16)) / 8;
  }
  EXPECT_LT(with_records, with_hints - 0.02);
}

TEST_F(KnobSearchTest, MisleadingRecordsAreOvercome) {
  const Machine reversed = [&](const Values& values) { return 1 / machine_(values).value_or(1); };
  const SearchOptions options = After({reversed, Bowl({1, 10, 1, 1, 2, 10, 1, 1, 1})});
  EXPECT_LT(BestTime(Tune(options, machine_, 108)), 1.02);
}

TEST_F(KnobSearchTest, RecordsOfOtherValuesAndOtherKnobsAreTolerated) {
  SetKnobs(11, 20);
  SearchOptions options = After({machine_});
  options.related.push_back({{"junk", 1.0}, {"", std::nullopt}, {options.hints[0], NAN}});
  options.related.emplace_back();
  SetKnobs(9, 10);
  EXPECT_LT(BestTime(Tune(options, machine_, 40)), 1.03);
}

TEST_F(KnobSearchTest, ResumesFromThousandsOfTrials) {
  const auto earlier = Tune({.strategy = "random"}, machine_, 3000, /*batch=*/3000);
  const auto search = Create({});
  for (const auto& [schedule, time] : earlier) search->Observe(schedule, time);
  std::vector<RelatedTrial> later;
  for (const std::string& schedule : search->Propose(16))
    later.push_back({schedule, machine_(ValuesOf(schedule))});
  EXPECT_LT(BestTime(later), BestTime(earlier));
  EXPECT_GT(search->ModelAccuracy().value_or(0), 0.85);
}

TEST_F(KnobSearchTest, OneSeedGivesOneSequence) {
  const auto last = [&](uint64_t seed) {
    return Tune({.seed = seed}, machine_, 32).back().schedule;
  };
  EXPECT_EQ(last(7), last(7));
  EXPECT_NE(last(7), last(8));
}

}  // namespace
}  // namespace hone
