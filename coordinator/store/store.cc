// The store's leadership and jobs. The rest is in records.cc and imports.cc.

#include "coordinator/store/store.h"

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/status.h"
#include "common/rpc/logging.h"

namespace hone {
namespace {

Blob WithoutProgress(Sql& sql, v1::Job job) {
  job.clear_progress();
  return sql.Encode(job);
}

std::vector<StoredJob> SelectJobs(Sql& sql, const char* condition,
                                  const std::vector<SqlValue>& parameters,
                                  bool with_requests = true) {
  std::vector<StoredJob> jobs;
  for (const SqlRow& row :
       sql.Run(absl::StrCat("SELECT id, job, ", with_requests ? "request" : "substr(request, 1, 0)",
                            ", holder, alive_unix_seconds, seq FROM jobs WHERE ", condition),
               parameters)) {
    const std::string& id = row[0];
    StoredJob stored{.holder = row[3],
                     .alive = absl::FromUnixSeconds(sql.Integer(row[4])),
                     .seq = sql.Integer(row[5])};
    v1::Job& job = stored.job;
    bool readable =
        sql.Decode(row[1], job, "job", id) && sql.Decode(row[2], stored.request, "job", id);
    job.set_trials_done(0);
    for (const std::string& part :
         sql.Column("SELECT progress FROM progress WHERE job_id = $1 ORDER BY part", {id})) {
      v1::Progress& progress = *job.add_progress();
      readable = readable && sql.Decode(part, progress, "job", id);
      job.set_trials_done(job.trials_done() + progress.trials_done());
    }
    if (readable) jobs.push_back(std::move(stored));
  }
  return jobs;
}

std::optional<std::string> SelectJobId(Sql& sql, const std::string& request_id) {
  const auto rows = sql.Run("SELECT id FROM jobs WHERE request_id = $1", {request_id});
  return rows.empty() ? std::nullopt : std::optional<std::string>(rows[0][0]);
}

}  // namespace

bool HasEnded(const v1::Job& job) {
  return job.state() != v1::JOB_STATE_QUEUED && job.state() != v1::JOB_STATE_RUNNING;
}

absl::StatusOr<std::unique_ptr<Store>> Store::Open(const std::string& location,
                                                   StoreObserver* observer) {
  HONE_ASSIGN_OR_RETURN(std::unique_ptr<Database> database, Database::Open(location));
  return std::unique_ptr<Store>(new Store(std::move(database), observer));
}

// The leader's row stays locked to the end of the transaction, so no takeover can come between the
// check and the commit.
absl::Status Store::Write(absl::FunctionRef<void(Sql&)> body) {
  const absl::Time start = absl::Now();
  absl::Status status = database_->Write([&](Sql& sql) {
    if (const int64_t epoch = epoch_;
        epoch != 0 &&
        sql.Run("UPDATE leader SET beat = beat + 1 WHERE epoch = $1 RETURNING 1", {epoch})
            .empty()) {
      sql.Fail(absl::AbortedError("another coordinator has taken over"));
    }
    body(sql);
    LogUnreadable(sql);
  });
  if (observer_ != nullptr) observer_->Wrote(absl::Now() - start, status.ok());
  // A cluster's jobs wait for its operator to make room, as they wait for a database that is away.
  const bool is_unwritable = absl::IsResourceExhausted(status) || absl::IsPermissionDenied(status);
  return epoch_ != 0 && is_unwritable ? absl::UnavailableError(status.message()) : status;
}

void Store::LogUnreadable(const Sql& sql) {
  for (const std::string& row : sql.unreadable()) {
    const std::scoped_lock lock(logged_mutex_);
    if (logged_.insert(row).second) Log(Severity::kWarning, "unreadable row", {{"reason", row}});
  }
}

absl::StatusOr<Leadership> Store::ReadLeadership() {
  return Read([](Sql& sql) {
    Leadership seen;
    for (const SqlRow& row : sql.Run("SELECT epoch, beat, holder FROM leader")) {
      seen = {.epoch = sql.Integer(row[0]), .beat = sql.Integer(row[1]), .holder = row[2]};
    }
    return seen;
  });
}

absl::StatusOr<bool> Store::Lead(const Leadership& seen, const std::string& holder) {
  bool won = false;
  HONE_RETURN_IF_ERROR(database_->Write([&](Sql& sql) {
    won = !sql.Run(
                  "UPDATE leader SET epoch = epoch + 1, holder = $1 "
                  "WHERE epoch = $2 AND beat = $3 RETURNING 1",
                  {holder, seen.epoch, seen.beat})
               .empty();
  }));
  if (won) epoch_ = seen.epoch + 1;
  return won;
}

absl::Status Store::Beat() {
  return Write([](Sql&) {});
}

absl::Status Store::Resign() {
  return Write([](Sql& sql) { sql.Run("UPDATE leader SET epoch = epoch + 1, holder = ''"); });
}

absl::StatusOr<std::string> Store::AddJob(const StoredJob& job,
                                          std::span<const StoredSource> sources) {
  const std::string& request_id = job.request.request_id();
  std::string id;
  HONE_RETURN_IF_ERROR(Write([&](Sql& sql) {
    id = job.job.id();
    for (const StoredSource& source : sources) PutSource(sql, source);
    sql.Run(
        "INSERT INTO jobs (id, request_id, ended, holder, alive_unix_seconds, cancel_requested, "
        "request, job) VALUES ($1, NULLIF($2, ''), 0, $3, $4, 0, $5, $6) ON CONFLICT DO NOTHING",
        {id, request_id, job.holder, absl::ToUnixSeconds(job.alive), sql.Encode(job.request),
         WithoutProgress(sql, job.job)});
    id = SelectJobId(sql, request_id).value_or(id);
    if (id != job.job.id()) return;
    for (int part = 0; part < job.job.progress_size(); ++part) {
      PutProgress(sql, id, part, job.job.progress(part));
    }
  }));
  return id;
}

absl::Status Store::UpdateJob(const v1::Job& job, const v1::SubmitJobRequest* request) {
  HONE_RETURN_IF_ERROR(Write([&](Sql& sql) {
    sql.Run("UPDATE jobs SET ended = $1, job = $2 WHERE id = $3",
            {int64_t{HasEnded(job) ? 1 : 0}, WithoutProgress(sql, job), job.id()});
    if (request == nullptr) return;
    sql.Run("UPDATE jobs SET request = $1 WHERE id = $2", {sql.Encode(*request), job.id()});
  }));
  if (observer_ != nullptr && HasEnded(job)) observer_->EndedJob(job.state());
  return absl::OkStatus();
}

void Store::PutProgress(Sql& sql, const std::string& job_id, int part,
                        const v1::Progress& progress) {
  sql.Run(
      "INSERT INTO progress VALUES ($1, $2, $3) "
      "ON CONFLICT (job_id, part) DO UPDATE SET progress = excluded.progress",
      {job_id, int64_t{part}, sql.Encode(progress)});
}

absl::Status Store::UpdateProgress(const std::string& job_id, int part,
                                   const v1::Progress& progress) {
  return Write([&](Sql& sql) { PutProgress(sql, job_id, part, progress); });
}

absl::StatusOr<std::optional<StoredJob>> Store::FindJob(const std::string& id, bool with_request) {
  return Read([&](Sql& sql) -> std::optional<StoredJob> {
    std::vector<StoredJob> jobs = SelectJobs(sql, "id = $1", {id}, with_request);
    for (const std::string& why : sql.unreadable()) sql.Fail(absl::DataLossError(why));
    if (jobs.empty()) return std::nullopt;
    return std::move(jobs[0]);
  });
}

absl::StatusOr<std::optional<std::string>> Store::FindJobId(const std::string& request_id) {
  return Read([&](Sql& sql) { return SelectJobId(sql, request_id); });
}

absl::StatusOr<std::vector<StoredJob>> Store::ListJobs(int64_t before_seq, int limit,
                                                       std::vector<std::string>* skipped) {
  return ReadList(limit, skipped, [&](Sql& sql, int64_t rows) {
    return SelectJobs(sql, "seq < $1 ORDER BY seq DESC LIMIT $2", {before_seq, rows},
                      /*with_requests=*/false);
  });
}

absl::StatusOr<std::vector<StoredJob>> Store::UnfinishedJobs(const std::string& holder) {
  return Read([&](Sql& sql) {
    return SelectJobs(sql, "ended = 0 AND holder = $1 ORDER BY seq", {holder});
  });
}

absl::Status Store::MarkAlive(const std::string& holder, absl::Time now) {
  return Write([&](Sql& sql) {
    sql.Run("UPDATE jobs SET alive_unix_seconds = $1 WHERE ended = 0 AND holder = $2",
            {absl::ToUnixSeconds(now), holder});
  });
}

absl::Status Store::RequestCancel(const std::string& id) {
  return Write(
      [&](Sql& sql) { sql.Run("UPDATE jobs SET cancel_requested = 1 WHERE id = $1", {id}); });
}

absl::StatusOr<std::vector<std::string>> Store::CancelRequests(const std::string& holder) {
  return Read([&](Sql& sql) {
    return sql.Column(
        "SELECT id FROM jobs WHERE ended = 0 AND holder = $1 AND cancel_requested = 1", {holder});
  });
}

}  // namespace hone
