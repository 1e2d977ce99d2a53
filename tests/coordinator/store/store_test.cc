#include "coordinator/store/store.h"

#include <gtest/gtest.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "tests/coordinator/store/scratch.h"
#include "tests/support/status_matchers.h"

// This stands in for the C library's function. What is under a folder called "mount-N" seems to be
// on the file system whose magic number is N. NOLINTNEXTLINE(readability-*)
extern "C" int statfs(const char* path, struct statfs* system) noexcept {
  if (syscall(SYS_statfs, path, system) != 0) return -1;
  const std::string real = std::filesystem::canonical(path);
  const size_t mount = real.find("/mount-");
  if (mount != std::string::npos) system->f_type = std::stol(real.substr(mount + 7), nullptr, 16);
  return 0;
}

namespace hone {
namespace {

using absl::StatusCode;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

PostgresServer& Postgres() {
  static PostgresServer server;
  return server;
}

Trial Timed(const std::string& id, double seconds, std::optional<std::string> beat = {}) {
  Trial trial{.stored = {.source_id = "source"}, .beat = std::move(beat)};
  v1::Record& record = trial.stored.record;
  record.set_id(id);
  record.set_job_id("job");
  record.set_workload_key("key");
  record.set_target("target");
  record.set_schedule("schedule of " + id);
  record.set_compiler("new");
  record.set_outcome(v1::OUTCOME_OK);
  record.set_seconds(seconds);
  v1::Kernel kernel;
  kernel.set_object(std::string("\0\xff\\", 3) + id);
  trial.kernel = std::make_shared<v1::Kernel>(kernel);
  return trial;
}

std::vector<std::string> Ids(absl::StatusOr<std::vector<StoredRecord>> records) {
  std::vector<std::string> ids;
  for (const StoredRecord& stored : Must(std::move(records))) ids.push_back(stored.record.id());
  return ids;
}

StoredJob NewJob(const std::string& id, const std::string& request_id = "") {
  StoredJob stored;
  stored.job.set_id(id);
  stored.job.set_state(v1::JOB_STATE_QUEUED);
  stored.job.add_progress();
  stored.request.set_request_id(request_id);
  return stored;
}

// The contract that both databases keep.
class StoreTest : public testing::TestWithParam<std::string> {
 protected:
  std::unique_ptr<Store> Open() const { return Must(Store::Open(location_)); }
  absl::Status Add(const std::vector<Trial>& trials) {
    return store_->AddTrials(trials, "job", 0, {});
  }
  std::string BestId() {
    const auto best = Must(store_->FindBest("key", "target"));
    return best ? best->record.id() : "none";
  }
  v1::Record Find(const std::string& id) {
    return Must(store_->ListRecords({.id = id}, 1)).at(0).record;
  }

  void Execute(const std::string& statement, const std::vector<SqlValue>& parameters = {}) {
    const auto run = [&](Sql& sql) { sql.Run(statement, parameters); };
    ASSERT_THAT(Must(Database::Open(location_))->Write(run), IsOk());
  }

  ScratchFolder folder_;
  std::string location_ =
      GetParam() == "Sqlite" ? folder_.path() + "/new/hone.db" : Postgres().NewDatabase();
  std::unique_ptr<Store> store_ = Open();
};

INSTANTIATE_TEST_SUITE_P(, StoreTest, testing::Values("Sqlite", "Postgres"),
                         [](const auto& info) { return info.param; });

TEST_P(StoreTest, ARecordAndItsKernelComeBackUnchangedAfterReopening) {
  Trial trial = Timed("a", 1.0 / 3, "");
  v1::Record& record = trial.stored.record;
  record.set_schedule("'); DROP TABLE records; -- $1 \\x é");
  record.set_message(std::string("before\0after", 12));
  record.add_samples(1e-9);
  ASSERT_THAT(Add({trial}), IsOk());

  store_ = Open();
  record.set_confirmed(true);
  EXPECT_EQ(Find("a").DebugString(), record.DebugString());
  EXPECT_EQ(Must(store_->FindKernel("a"))->object(), trial.kernel->object());
  EXPECT_THAT(store_->FindJob(std::string("a\0b", 3)),
              StatusIs(StatusCode::kInvalidArgument, HasSubstr("NUL")));
}

TEST_P(StoreTest, OnlyAWinOverTheCurrentBestMovesItHoweverOftenItIsCommitted) {
  const std::vector<Trial> trials = {Timed("a", 4, ""), Timed("b", 3, "a"), Timed("stale", 1, "a"),
                                     Timed("rival", 1, ""), Timed("unconfirmed", 2)};
  for (int commit = 0; commit < 2; ++commit) {
    ASSERT_THAT(Add(trials), IsOk());
    EXPECT_EQ(BestId(), "b");
    EXPECT_THAT(Ids(store_->ListRecords({}, 9)),
                ElementsAre("a", "b", "stale", "rival", "unconfirmed"));
    EXPECT_TRUE(Find("a").confirmed());
    EXPECT_FALSE(Find("stale").confirmed());
    EXPECT_EQ(Must(store_->FindKernel("stale")), nullptr);
  }
  ASSERT_THAT(Add({Timed("stale", 1.5, "b")}), IsOk());
  EXPECT_EQ(BestId(), "stale");
  EXPECT_EQ(Find("stale").seconds(), 1.5);
}

TEST_P(StoreTest, OfProcessesThatRaceForTheBestExactlyOneWins) {
  {
    std::vector<std::jthread> racers(4);
    for (int i = 0; i < racers.size(); ++i) {
      racers[i] = std::jthread([&, i] {
        EXPECT_THAT(Open()->AddTrials({{Timed(absl::StrCat(i), 1, "")}}, "job", i, {}), IsOk());
      });
    }
  }
  for (const std::string id : {"0", "1", "2", "3"}) EXPECT_EQ(Find(id).confirmed(), id == BestId());
  EXPECT_NE(BestId(), "none");
}

TEST_P(StoreTest, ABestThatFailsIsNeitherBestNorRanked) {
  ASSERT_THAT(Add({Timed("a", 2), Timed("b", 1, "")}), IsOk());
  Trial failed = Timed("b", 1);
  failed.stored.record.set_outcome(v1::OUTCOME_WRONG_RESULT);
  ASSERT_THAT(store_->AddCheck(failed), IsOk());
  EXPECT_EQ(BestId(), "none");
  EXPECT_EQ(Must(store_->FindKernel("b")), nullptr);
  EXPECT_THAT(Ids(store_->Ranking("key", "target", 9)), ElementsAre("a"));
}

TEST_P(StoreTest, RecordsOfAnOlderCompilerDoNotRank) {
  Trial old = Timed("old", 1e-7);
  old.stored.record.set_compiler("old");
  ASSERT_THAT(Add({old, Timed("slow", 3e-7), Timed("fast", 2e-7)}), IsOk());
  EXPECT_THAT(Ids(store_->Ranking("key", "target", 9)), ElementsAre("fast", "slow"));
}

TEST_P(StoreTest, AnImportDoesNotChangeWhichCompilerRanks) {
  StoredRecord foreign = Timed("foreign", 1).stored;
  foreign.record.set_job_id("elsewhere");
  foreign.record.set_compiler("other");
  ASSERT_THAT(Add({Timed("slow", 3), Timed("fast", 2, "")}), IsOk());
  ASSERT_THAT(store_->Import({}, {{foreign}}), IsOk());
  EXPECT_THAT(Ids(store_->Ranking("key", "target", 9)), ElementsAre("fast", "slow"));
}

TEST_P(StoreTest, KernelsAreKeptForTheBestAndTheLatestFew) {
  ASSERT_THAT(Add({Timed("best", 1, "")}), IsOk());
  for (int i = 0; i <= Store::kSpareKernels; ++i) {
    Trial measured = Timed(absl::StrCat(i), 2);
    measured.keep_kernel = true;
    ASSERT_THAT(Add({measured}), IsOk());
  }
  EXPECT_NE(Must(store_->FindKernel("best")), nullptr);
  EXPECT_EQ(Must(store_->FindKernel("0")), nullptr);
  EXPECT_NE(Must(store_->FindKernel("1")), nullptr);
}

TEST_P(StoreTest, AnImportTakesTheBestOnlyWithAFasterConfirmedRecord) {
  ASSERT_THAT(Add({Timed("local", 2, "")}), IsOk());
  std::vector<StoredRecord> records = {Timed("slower", 3).stored, Timed("unconfirmed", 0.5).stored};
  records[0].record.set_confirmed(true);
  EXPECT_EQ(Must(store_->Import({}, records)), 2);
  EXPECT_EQ(BestId(), "local");

  records.push_back(Timed("faster", 1).stored);
  records[2].record.set_confirmed(true);
  const StoredSource source{.id = "source", .family = "family", .operations = 100};
  EXPECT_EQ(Must(store_->Import({{source}}, records)), 1);
  EXPECT_EQ(BestId(), "faster");
  EXPECT_THAT(Ids(store_->SimilarBests({.family = "family", .operations = 0.5}, 9)),
              ElementsAre("faster"));
  EXPECT_THAT(Ids(store_->SimilarBests({.family = "other"}, 9)), IsEmpty());
  EXPECT_EQ(Must(store_->ListTargets()).at(0).records(), 4);
}

TEST_P(StoreTest, JobsWithOneRequestIdAreOneJob) {
  EXPECT_EQ(Must(store_->AddJob(NewJob("first", "request"), {})), "first");
  EXPECT_EQ(Must(store_->AddJob(NewJob("second", "request"), {})), "first");
  EXPECT_EQ(Must(store_->AddJob(NewJob("third"), {})), "third");
  EXPECT_EQ(Must(store_->AddJob(NewJob("fourth"), {})), "fourth");

  v1::Job ended = NewJob("third").job;
  ended.set_state(v1::JOB_STATE_DONE);
  ASSERT_THAT(store_->UpdateJob(ended), IsOk());
  ASSERT_THAT(store_->RequestCancel("fourth"), IsOk());
  EXPECT_EQ(Must(store_->ListJobs(INT64_MAX, 9)).size(), 3);
  EXPECT_EQ(Must(store_->UnfinishedJobs("")).size(), 2);
  EXPECT_THAT(Must(store_->CancelRequests("")), ElementsAre("fourth"));
}

TEST_P(StoreTest, ADeposedLeaderWritesNothing) {
  ASSERT_TRUE(Must(store_->Lead(Must(store_->ReadLeadership()), "first")));
  const std::unique_ptr<Store> standby = Open();
  const Leadership before_beat = Must(standby->ReadLeadership());
  ASSERT_THAT(store_->Beat(), IsOk());
  EXPECT_FALSE(Must(standby->Lead(before_beat, "second")));
  ASSERT_TRUE(Must(standby->Lead(Must(standby->ReadLeadership()), "second")));

  EXPECT_THAT(Add({Timed("late", 1, "")}), StatusIs(StatusCode::kAborted, HasSubstr("taken over")));
  EXPECT_THAT(Ids(standby->ListRecords({}, 9)), IsEmpty());
}

TEST_P(StoreTest, ADatabaseOfALaterReleaseIsRefused) {
  Execute("INSERT INTO schema_version VALUES (99)");
  EXPECT_THAT(Store::Open(location_),
              StatusIs(StatusCode::kInvalidArgument, AllOf(HasSubstr("99"), HasSubstr("upgrade"))));
}

TEST_P(StoreTest, SchemaOneIsMigratedWithItsRecords) {
  ASSERT_THAT(Add({Timed("a", 1, "")}), IsOk());
  Execute("DROP TABLE imports");
  Execute("DROP TABLE import_parts");
  Execute("DELETE FROM schema_version WHERE version > 1");
  store_ = Open();
  EXPECT_EQ(BestId(), "a");
  EXPECT_THAT(Must(store_->PendingImports()), IsEmpty());
}

TEST_P(StoreTest, TextThatCouldNotBeReadBackIsNotStored) {
  StoredJob job = NewJob("job");
  job.job.set_owner("Andr\xe9");
  EXPECT_THAT(store_->AddJob(job, {}), StatusIs(StatusCode::kInvalidArgument, HasSubstr("UTF-8")));
  EXPECT_THAT(Must(store_->ListJobs(INT64_MAX, 9)), IsEmpty());
}

TEST_P(StoreTest, UnreadableRowsAreNamedAndTakeNoPlaceInAPage) {
  ASSERT_THAT(Add({Timed("a", 1, ""), Timed("b", 2), Timed("c", 3), Timed("d", 4), Timed("e", 5)}),
              IsOk());
  Execute("UPDATE records SET record = $1 WHERE id IN ('a', 'c')", {Blob{"\xff"}});
  Execute("UPDATE kernels SET kernel = $1", {Blob{"\xff"}});
  std::vector<std::string> skipped;
  EXPECT_THAT(Ids(store_->ListRecords({}, 2, &skipped)), ElementsAre("b", "d"));
  EXPECT_THAT(skipped, ElementsAre(HasSubstr("record a "), HasSubstr("record c ")));
  EXPECT_EQ(Must(store_->FindKernel("a")), nullptr);
  EXPECT_EQ(BestId(), "none");
  ASSERT_THAT(Add({Timed("b", 2, "")}), IsOk());
  EXPECT_EQ(BestId(), "b");
}

TEST_P(StoreTest, AStagedImportShowsNothingUntilItIsAcceptedAndThenAnyProcessFinishesIt) {
  for (const std::string id : {"kept", "dropped"}) {
    for (int part = 0; part < 2; ++part) {
      const StoredRecord record = Timed(absl::StrCat(id, part), 1).stored;
      ASSERT_THAT(store_->StageImport(id, "first", part, {}, {{record, record}}), IsOk());
    }
  }
  EXPECT_THAT(Ids(store_->ListRecords({}, 9)), IsEmpty());
  ASSERT_THAT(store_->DecideImport("kept", ImportState::kAccepted), IsOk());
  ASSERT_THAT(store_->DecideImport("dropped", ImportState::kRejected), IsOk());
  EXPECT_FALSE(store_->DecideImport("kept", ImportState::kRejected).ok());
  EXPECT_FALSE(store_->StageImport("dropped", "first", 2, {}, {}).ok());
  EXPECT_EQ(Must(store_->AdvanceImport("kept", "first")), 1);

  store_ = Open();
  for (const PendingImport& import : Must(store_->PendingImports())) {
    while (Must(store_->AdvanceImport(import.id, "second"))) {
    }
  }
  EXPECT_THAT(Ids(store_->ListRecords({}, 9)), ElementsAre("kept0", "kept1"));
  EXPECT_EQ(Must(store_->ListRecords({}, 1)).at(0).source_id, "source");
  EXPECT_THAT(Must(store_->PendingImports()), IsEmpty());
}

TEST(SqliteTest, OnlyALocalFileSystemGetsAWriteAheadLogWhateverLinkLeadsThere) {
  const ScratchFolder folder;
  const auto has_log = [&](const std::string& magic) {
    const std::string link = folder.path() + "/" + magic + ".db";
    std::filesystem::create_symlink("mount-" + magic + "/hone.db", link);
    const std::unique_ptr<Store> store = Must(Store::Open(link));
    return std::filesystem::exists(folder.path() + "/mount-" + magic + "/hone.db-wal");
  };
  EXPECT_TRUE(has_log("EF53"));  // This is ext4, and the others are NFS, 9p, GFS2 and OCFS2.
  for (const char* magic : {"6969", "01021997", "01161970", "7461636f"}) {
    EXPECT_FALSE(has_log(magic)) << magic;
  }
}

TEST(SqliteTest, ProcessesMayCreateOneFileAtOnce) {
  const ScratchFolder folder;
  std::vector<std::jthread> openers(6);
  for (std::jthread& opener : openers) {
    opener = std::jthread([&] { EXPECT_THAT(Store::Open(folder.path() + "/a/hone.db"), IsOk()); });
  }
}

TEST(SqliteTest, AFileThatIsNoDatabaseIsRefusedAndLeftAlone) {
  const ScratchFolder folder;
  const std::string path = folder.path() + "/notes.txt";
  std::ofstream(path) << std::string(5000, 'x');
  EXPECT_THAT(Store::Open(path), StatusIs(StatusCode::kInvalidArgument, HasSubstr("notes.txt")));
  EXPECT_EQ(std::filesystem::file_size(path), 5000);
  EXPECT_THAT(Store::Open(folder.path()),
              StatusIs(StatusCode::kInvalidArgument, HasSubstr(folder.path())));
}

TEST(PostgresTest, AStoreOutlivesARestartOfTheServer) {
  const std::unique_ptr<Store> store = Must(Store::Open(Postgres().NewDatabase()));
  ASSERT_THAT(store->AddCheck(Timed("before", 1)), IsOk());
  EXPECT_THAT(Ids(store->ListRecords({}, 9)), ElementsAre("before"));
  Postgres().Control("stop");
  EXPECT_THAT(store->AddCheck(Timed("during", 1)),
              StatusIs(StatusCode::kUnavailable, HasSubstr("PostgreSQL")));
  Postgres().Control("start");
  EXPECT_THAT(store->AddCheck(Timed("after", 1)), IsOk());
  EXPECT_THAT(Ids(store->ListRecords({}, 9)), ElementsAre("before", "after"));
}

TEST(PostgresTest, NoMessageHoldsThePassword) {
  const ScratchFolder empty;
  EXPECT_THAT(
      Store::Open("postgresql://me:s3cret@/db?host=" + empty.path()),
      StatusIs(StatusCode::kUnavailable, AllOf(HasSubstr(empty.path()), Not(HasSubstr("s3cret")))));
  EXPECT_THAT(Store::Open("postgresql://me:s3cret%zz@/db?host=" + empty.path()),
              StatusIs(StatusCode::kInvalidArgument, Not(HasSubstr("s3cret"))));
  // The host in the query replaces whatever libpq takes for one, so nothing else is dialled.
  for (const char* start : {"me:p@s3cret@localhost", "me:s3cret/x@localhost", "me:s3cret",
                            "me:1/s3cret@localhost", "me:p@x/s3cret@localhost"}) {
    EXPECT_THAT(Store::Open(absl::StrCat("postgresql://", start, "/db?host=", empty.path())),
                StatusIs(StatusCode::kInvalidArgument,
                         AllOf(HasSubstr("malformed"), Not(HasSubstr("s3cret")))));
  }
  EXPECT_THAT(Store::Open("postgresql://me:p%40s%2F@/d%40b?user=me@work&host=" + empty.path()),
              StatusIs(StatusCode::kUnavailable, HasSubstr(empty.path())));
}

}  // namespace
}  // namespace hone
