#include "coordinator/tuning/tournament.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace hone {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

// Returns a good trial of job "job", whose id is also its schedule and its object.
Candidate Timed(const std::string& id, double seconds, const std::string& reference = "",
                double ratio = 0) {
  auto kernel = std::make_shared<v1::Kernel>();
  kernel->set_object(id);
  Candidate result{.trial = {.kernel = kernel}, .won = ratio < 1};
  v1::Record& record = result.record();
  record.set_id(id);
  record.set_job_id("job");
  record.set_schedule(id);
  record.set_outcome(v1::OUTCOME_OK);
  record.set_seconds(seconds);
  record.set_reference_id(reference);
  record.set_ratio(ratio);
  return result;
}

Candidate Failed(Candidate result, v1::Outcome outcome) {
  result.won = false;
  result.record().set_outcome(outcome);
  return result;
}

std::vector<std::string> Ids(const std::vector<Candidate>& candidates) {
  std::vector<std::string> ids;
  ids.reserve(candidates.size());
  for (const Candidate& candidate : candidates) ids.push_back(candidate.record().id());
  return ids;
}

// Judges a winner, and has the store's pointer follow it.
Trial Crown(Tournament& tournament, const Candidate& winner) {
  Trial best = tournament.Judge({winner}).at(0).trial;
  tournament.SetBest(best);
  EXPECT_THAT(tournament.TakeChallenges(std::nullopt), IsEmpty());
  return best;
}

TEST(TournamentTest, ATrialRanksByItsRatioAndNotByTheClock) {
  Tournament tournament("job");
  Crown(tournament, Timed("first", 100));
  const Candidate loser = tournament.Judge({Timed("loser", 60, "first", 1.5)}).at(0);
  EXPECT_EQ(loser.record().ranked_seconds(), 150);
  EXPECT_EQ(loser.trial.beat, std::nullopt);
}

TEST(TournamentTest, AWinnerIsTheReferenceForTheRestOfItsBatch) {
  Tournament tournament("job");
  Crown(tournament, Timed("first", 100));
  const auto results = tournament.Judge({Timed("a", 50, "first", 0.5), Timed("b", 99, "a", 1.2)});
  EXPECT_EQ(results.at(0).trial.beat, "first");
  EXPECT_EQ(results.at(1).record().ranked_seconds(), 60);
}

TEST(TournamentTest, WinsThatTheClockNeverShowsCannotMultiply) {
  Tournament tournament("job");
  Crown(tournament, Timed("first", 100));
  EXPECT_EQ(Crown(tournament, Timed("a", 100, "first", 0.5)).stored.record.ranked_seconds(), 85);
  EXPECT_THAT(Crown(tournament, Timed("b", 100, "a", 0.5)).stored.record.ranked_seconds(),
              testing::AllOf(testing::Gt(84), testing::Lt(85)));
}

TEST(TournamentTest, AWinnerOverAFormerBestMeetsTheNewOneUnlessItRanksClearlyBehind) {
  Tournament tournament("job");
  Crown(tournament, Timed("first", 100));
  tournament.Judge({Timed("near", 71, "first", 0.71), Timed("far", 90, "first", 0.9)});
  tournament.SetBest(Timed("another job's", 70, "first", 0.7).trial);
  const std::vector<Candidate> challenges = tournament.TakeChallenges(std::nullopt);
  ASSERT_THAT(Ids(challenges), ElementsAre("near"));
  EXPECT_FALSE(challenges[0].is_new);
  EXPECT_EQ(tournament.open_challenges(), 1);

  EXPECT_THAT(tournament.Judge({Failed(challenges[0], v1::OUTCOME_TIMEOUT)}), IsEmpty());
  EXPECT_EQ(tournament.open_challenges(), 0);
}

TEST(TournamentTest, TheFastestRecordChallengesOnlyWithAClearLead) {
  for (const auto& [seconds, challenges] : {std::pair{98.0, 0}, {96.0, 1}}) {
    Tournament tournament("a later job");
    tournament.SetBest(Timed("best", 100).trial);
    EXPECT_TRUE(tournament.wants_fastest());
    EXPECT_EQ(tournament.TakeChallenges(Timed("fastest", seconds).trial.stored).size(), challenges);
    EXPECT_FALSE(tournament.wants_fastest());
  }
}

TEST(TournamentTest, ABestThatFailsGivesWayToTheFastestAndKeepsItsRecordIfTimeRanOut) {
  for (const v1::Outcome outcome : {v1::OUTCOME_WRONG_RESULT, v1::OUTCOME_TIMEOUT}) {
    Tournament tournament("job");
    const Candidate best{.trial = Crown(tournament, Timed("best", 100)), .is_new = false};
    EXPECT_EQ(tournament.Judge({Failed(best, outcome)}).at(0).trial.only_deposed,
              outcome == v1::OUTCOME_TIMEOUT);
    tournament.SetBest(std::nullopt);
    EXPECT_THAT(Ids(tournament.TakeChallenges(Timed("next", 120).trial.stored)),
                ElementsAre("next"));
  }
}

TEST(TournamentTest, AFormerBestGetsARematchForEachTwoPercentOfItsLead) {
  Tournament tournament("job");
  Crown(tournament, Timed("former", 100));
  Crown(tournament, Timed("present", 105, "former", 0.9));
  int rematches = 0;
  for (; std::optional<Candidate> rematch = tournament.TakeRematch(); ++rematches) {
    EXPECT_EQ(rematch->record().id(), "former");
    EXPECT_EQ(tournament.TakeRematch(), std::nullopt);
    tournament.Judge({*rematch});
  }
  EXPECT_EQ(rematches, 3);
}

TEST(TournamentTest, TheBestIsNotTimedAgainstItselfButFallsWithItsMeasurement) {
  Tournament tournament("job", /*measured_schedule=*/"best");
  tournament.SetBest(Timed("best", 100).trial);
  EXPECT_EQ(tournament.Incumbent(), std::nullopt);
  Candidate again = Timed("best", 70);
  again.record().set_id("again");
  const Candidate judged = tournament.Judge({again}).at(0);
  EXPECT_EQ(judged.trial.beat, std::nullopt);
  EXPECT_EQ(judged.record().ranked_seconds(), 100);

  EXPECT_THAT(Ids(tournament.Judge({Failed(again, v1::OUTCOME_TIMEOUT)})), ElementsAre("again"));
  EXPECT_THAT(Ids(tournament.Judge({Failed(again, v1::OUTCOME_CRASH)})),
              ElementsAre("again", "best"));
}

}  // namespace
}  // namespace hone
