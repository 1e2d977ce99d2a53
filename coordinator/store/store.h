#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "coordinator/store/database.h"
#include "coordinator/store/observer.h"
#include "hone/v1/tuning.pb.h"

namespace hone {

// A workload as somebody wrote it. Many records share one.
struct StoredSource {
  std::string id;      // A hash of `spec`.
  std::string family;  // Shared by workloads that differ mainly in their sizes.
  double operations = 0;
  v1::WorkloadSpec spec;
};

struct StoredRecord {
  v1::Record record;  // Its schedule has canonical names, and it has no source or params.
  std::string source_id;
  int64_t seq = 0;  // Given by the store; later records have higher ones.
};

// A record that is about to be stored, with its kernel and what it does to the best.
struct Trial {
  StoredRecord stored;
  // This is set if the record won a confirmation. It is the id of the best that was beaten, or "".
  std::optional<std::string> beat;
  std::shared_ptr<const v1::Kernel> kernel;  // Kept if it becomes the best, or with `keep_kernel`.
  bool keep_kernel = false;
  bool only_deposed = false;  // The record stops being the best, and is otherwise unchanged.
};

// Each field that is set narrows the list.
struct RecordFilter {
  std::string id;
  std::string job_id;
  std::string workload_key;
  std::string target;
  int64_t after_seq = 0;
};

struct StoredJob {
  v1::Job job;
  v1::SubmitJobRequest request;
  std::string holder;  // The private coordinator that runs it; "" if the cluster's leader does.
  absl::Time alive;    // When that private coordinator last said that it lives.
  int64_t seq = 0;
};

// The values are stored.
enum class ImportState : uint8_t { kStaging = 0, kAccepted = 1, kRejected = 2 };

// A large import, some of whose parts are staged.
struct PendingImport {
  std::string id;
  std::string holder;  // The process that works on it.
  absl::Time alive;    // When that process last did so.
  ImportState state;
};

// Says who leads the cluster. The leader raises `beat` every second, and a takeover raises `epoch`.
struct Leadership {
  int64_t epoch = 0;
  int64_t beat = 0;
  std::string holder;

  friend bool operator==(const Leadership&, const Leadership&) = default;
};

// Holds all of hone's lasting state. Calls may overlap, in one process or several. A write that
// returns OK has been committed. After Unavailable, repeat it: every write is harmless to repeat.
//
// A row that cannot be read is treated as absent, and is named in the log. The calls that list jobs
// and records also add a sentence about each such row to `skipped`.
class Store {
 public:
  // Each workload and target keeps the kernel of its best, and this many of its latest kernels.
  static constexpr int kSpareKernels = 8;

  // `location` and the errors are those of Database::Open. An `observer` must outlive the store.
  static absl::StatusOr<std::unique_ptr<Store>> Open(const std::string& location,
                                                     StoreObserver* observer = nullptr);

  // Leadership. Once Lead has succeeded, every write checks that no other store has taken over
  // since, and is Aborted if one has. A store that never leads writes without that check.

  absl::StatusOr<Leadership> ReadLeadership();
  // Takes over if the leadership is still `seen`.
  absl::StatusOr<bool> Lead(const Leadership& seen, const std::string& holder);
  absl::Status Beat();
  absl::Status Resign();

  // Jobs.

  // Returns the job's id, or that of the job which already has its request id.
  absl::StatusOr<std::string> AddJob(const StoredJob& job, std::span<const StoredSource> sources);
  // Stores all of the job but its progress. A `request` replaces the stored one.
  absl::Status UpdateJob(const v1::Job& job, const v1::SubmitJobRequest* request = nullptr);
  absl::Status UpdateProgress(const std::string& job_id, int part, const v1::Progress& progress);
  absl::StatusOr<std::optional<StoredJob>> FindJob(const std::string& id, bool with_request = true);
  absl::StatusOr<std::optional<std::string>> FindJobId(const std::string& request_id);
  // Returns the newest jobs first, without their requests, which may be large.
  absl::StatusOr<std::vector<StoredJob>> ListJobs(int64_t before_seq, int limit,
                                                  std::vector<std::string>* skipped = nullptr);
  absl::StatusOr<std::vector<StoredJob>> UnfinishedJobs(const std::string& holder);
  absl::Status MarkAlive(const std::string& holder, absl::Time now);
  // Marks a job as cancelled. The process that runs the job sees that in its CancelRequests.
  absl::Status RequestCancel(const std::string& id);
  absl::StatusOr<std::vector<std::string>> CancelRequests(const std::string& holder);

  // Records.

  // Stores `trials` in order, together with the progress that counts them. A trial that beat the
  // record which is still the best becomes the best, and is `confirmed`. Only such a win or a
  // failure replaces a stored record of the same id. A best that failed stops being the best.
  absl::Status AddTrials(std::span<const Trial> trials, const std::string& job_id, int part,
                         const v1::Progress& progress);
  // Adds the records that are new, and returns how many. A confirmed one that ranks above its
  // target's best takes its place.
  absl::StatusOr<int> Import(std::span<const StoredSource> sources,
                             std::span<const StoredRecord> records);
  // Stores what the check of a record's rebuilt kernel found: the kernel, or the failure.
  absl::Status AddCheck(const Trial& trial);
  // Keeps a checked kernel that belongs to no record, as one of the spare kernels of its workload
  // and target. FindKernel finds it under `id`.
  absl::Status KeepKernel(const std::string& id, const std::string& workload_key,
                          const std::string& target, const v1::Kernel& kernel);

  absl::StatusOr<std::optional<StoredRecord>> FindBest(const std::string& workload_key,
                                                       const std::string& target);
  // Returns the oldest records first.
  absl::StatusOr<std::vector<StoredRecord>> ListRecords(
      const RecordFilter& filter, int limit, std::vector<std::string>* skipped = nullptr);
  // Returns the correct records of one compiler, fastest first. That compiler is the one of the
  // latest trial that was run here, or the best's if all the records were imported.
  absl::StatusOr<std::vector<StoredRecord>> Ranking(const std::string& workload_key,
                                                    const std::string& target, int limit);
  // Returns the bests of `source`'s family on any target, the nearest in operations first.
  absl::StatusOr<std::vector<StoredRecord>> SimilarBests(const StoredSource& source, int limit);
  // Returns the bests of all workloads and targets, the newest first.
  absl::StatusOr<std::vector<StoredRecord>> ListBests(int64_t before_seq, int limit,
                                                      std::vector<std::string>* skipped = nullptr);
  // Returns a text that changes whenever a workload gains or loses a best or a good record, on any
  // target.
  absl::StatusOr<std::string> Revision(const std::string& workload_key);
  absl::StatusOr<std::vector<std::string>> TargetsWithBest(const std::string& workload_key);
  absl::StatusOr<std::vector<v1::TargetSummary>> ListTargets();
  absl::StatusOr<v1::WorkloadSpec> ReadSource(const std::string& id);
  // Returns null if the kernel is not kept.
  absl::StatusOr<std::shared_ptr<const v1::Kernel>> FindKernel(const std::string& record_id);

  // Large imports. One transaction would keep all other writers out for too long. So the records
  // are staged part by part, out of sight. One small write then accepts or rejects them all, after
  // which any process can finish the import.

  // Parts are numbered from 0. FailedPrecondition if the import is no longer being staged.
  absl::Status StageImport(const std::string& id, const std::string& holder, int part,
                           std::span<const StoredSource> sources,
                           std::span<const StoredRecord> records);
  // Ends the staging. FailedPrecondition if the import was decided the other way.
  absl::Status DecideImport(const std::string& id, ImportState state);
  // Removes the first part of a decided import, and if that was accepted does Import with it.
  // Returns how many records were new, or nothing once the import is finished.
  absl::StatusOr<std::optional<int>> AdvanceImport(const std::string& id,
                                                   const std::string& holder);
  absl::StatusOr<std::vector<PendingImport>> PendingImports();

 private:
  Store(std::unique_ptr<Database> database, StoreObserver* observer)
      : database_(std::move(database)), observer_(observer) {}

  absl::Status Write(absl::FunctionRef<void(Sql&)> body);

  template <typename Body>
  auto Read(Body body) -> absl::StatusOr<std::invoke_result_t<Body, Sql&>> {
    std::invoke_result_t<Body, Sql&> result;
    absl::Status status = database_->Read([&](Sql& sql) {
      result = body(sql);
      LogUnreadable(sql);
    });
    if (!status.ok()) return status;
    return result;
  }

  // Returns the first `limit` readable rows of a list. `select` takes the connection and how many
  // rows to look at, and is asked for more if some of those are unreadable.
  template <typename Select>
  auto ReadList(int limit, std::vector<std::string>* skipped, Select select) {
    return Read([&](Sql& sql) {
      constexpr size_t kMostNamed = 100;
      for (size_t spare = 0;; spare = 2 * sql.unreadable().size()) {
        auto rows = select(sql, static_cast<int64_t>(limit + spare));
        if (rows.size() < limit && sql.unreadable().size() > spare) continue;
        rows.resize(std::min<size_t>(rows.size(), limit));
        if (skipped != nullptr) {
          std::copy_n(sql.unreadable().begin(), std::min(sql.unreadable().size(), kMostNamed),
                      std::back_inserter(*skipped));
        }
        return rows;
      }
    });
  }

  void LogUnreadable(const Sql& sql);

  static int PutImported(Sql& sql, std::span<const StoredRecord> records);
  static void PutSource(Sql& sql, const StoredSource& source);
  static void PutProgress(Sql& sql, const std::string& job_id, int part,
                          const v1::Progress& progress);

  const std::unique_ptr<Database> database_;
  StoreObserver* const observer_;
  std::atomic<int64_t> epoch_ = 0;

  std::mutex logged_mutex_;
  std::set<std::string> logged_;  // Each unreadable row is logged once.
};

bool HasEnded(const v1::Job& job);

// What good records are ordered by. An imported one may have only `seconds`.
double RankedSeconds(const v1::Record& record);

}  // namespace hone
