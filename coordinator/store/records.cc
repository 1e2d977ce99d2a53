// The store's records, bests and kernels.

#include <tuple>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "coordinator/store/store.h"

namespace hone {
namespace {

// `rest` continues "SELECT ... FROM records r".
std::vector<StoredRecord> SelectRecords(Sql& sql, const std::string& rest,
                                        const std::vector<SqlValue>& parameters) {
  std::vector<StoredRecord> records;
  for (SqlRow& row :
       sql.Run(absl::StrCat("SELECT r.record, r.id, r.job_id, r.workload_key, r.target, "
                            "r.compiler, r.schedule, r.source_id, r.seq FROM records r ",
                            rest),
               parameters)) {
    v1::Record record = sql.Decode<v1::Record>(row[0]);
    record.set_id(std::move(row[1]));
    record.set_job_id(std::move(row[2]));
    record.set_workload_key(std::move(row[3]));
    record.set_target(std::move(row[4]));
    record.set_compiler(std::move(row[5]));
    record.set_schedule(std::move(row[6]));
    records.push_back(
        {.record = std::move(record), .source_id = std::move(row[7]), .seq = sql.Integer(row[8])});
  }
  return records;
}

std::optional<StoredRecord> SelectBest(Sql& sql, const std::string& workload_key,
                                       const std::string& target) {
  std::vector<StoredRecord> found = SelectRecords(
      sql, "JOIN bests b ON b.record_id = r.id WHERE b.workload_key = $1 AND b.target = $2",
      {workload_key, target});
  if (found.empty()) return std::nullopt;
  return std::move(found[0]);
}

std::tuple<double, double> Rank(const v1::Record& record) {
  return {RankedSeconds(record), record.seconds()};
}

// Returns whether it is new. One that is not replaces the stored one only with `replace`.
bool PutRecord(Sql& sql, v1::Record record, const std::string& source_id, bool replace) {
  const double rank = record.outcome() == v1::OUTCOME_OK ? RankedSeconds(record) : -1;
  const auto take = [](std::string* field) { return std::exchange(*field, ""); };
  std::vector<SqlValue> values = {take(record.mutable_id()),
                                  take(record.mutable_compiler()),
                                  rank,
                                  Blob{},
                                  take(record.mutable_job_id()),
                                  take(record.mutable_workload_key()),
                                  take(record.mutable_target()),
                                  take(record.mutable_schedule()),
                                  source_id};
  values[3] = Blob{record.SerializeAsString()};
  const bool is_new =
      !sql.Run(
              "INSERT INTO records (id, compiler, ranked_seconds, record, job_id, workload_key, "
              "target, schedule, source_id) VALUES ($1, $2, NULLIF(CAST($3 AS DOUBLE PRECISION), "
              "-1), $4, $5, $6, $7, $8, $9) ON CONFLICT (id) DO NOTHING RETURNING 1",
              values)
           .empty();
  if (replace && !is_new) {
    values.resize(4);
    sql.Run(
        "UPDATE records SET compiler = $2, ranked_seconds = NULLIF(CAST($3 AS DOUBLE PRECISION), "
        "-1), record = $4 WHERE id = $1",
        values);
  }
  return is_new;
}

// Compare-and-swap. Returns whether `record` is now the best.
bool SwapBest(Sql& sql, const v1::Record& record, const std::string& expected_id) {
  return !sql.Run(
                 "INSERT INTO bests VALUES ($1, $2, $3) ON CONFLICT (workload_key, target) "
                 "DO UPDATE SET record_id = $3 WHERE bests.record_id IN ($3, $4) RETURNING 1",
                 {record.workload_key(), record.target(), record.id(), expected_id})
              .empty();
}

void PutKernel(Sql& sql, const std::string& id, const std::string& workload_key,
               const std::string& target, const v1::Kernel& kernel) {
  sql.Run(
      "INSERT INTO kernels (record_id, workload_key, target, kernel) VALUES ($1, $2, $3, $4) "
      "ON CONFLICT (record_id) DO UPDATE SET kernel = excluded.kernel",
      {id, workload_key, target, Blob{kernel.SerializeAsString()}});
  sql.Run(
      "DELETE FROM kernels WHERE workload_key = $1 AND target = $2 "
      "AND record_id NOT IN (SELECT record_id FROM bests WHERE workload_key = $1 AND target = $2) "
      "AND seq NOT IN (SELECT seq FROM kernels WHERE workload_key = $1 AND target = $2 "
      "ORDER BY seq DESC LIMIT $3)",
      {workload_key, target, int64_t{Store::kSpareKernels}});
}

void Depose(Sql& sql, const v1::Record& record) {
  sql.Run("DELETE FROM bests WHERE workload_key = $1 AND target = $2 AND record_id = $3",
          {record.workload_key(), record.target(), record.id()});
}

// Returns whether it is new.
bool PutTrial(Sql& sql, const Trial& trial) {
  v1::Record record = trial.stored.record;
  if (trial.only_deposed) {
    Depose(sql, record);
    return false;
  }
  if (record.outcome() != v1::OUTCOME_OK) {
    record.set_confirmed(false);
    if (PutRecord(sql, record, trial.stored.source_id, /*replace=*/true)) return true;
    Depose(sql, record);
    sql.Run("DELETE FROM kernels WHERE record_id = $1", {record.id()});
    return false;
  }
  const bool won = trial.beat.has_value() && SwapBest(sql, record, *trial.beat);
  if (won) record.set_confirmed(true);
  if (won || trial.keep_kernel) {
    PutKernel(sql, record.id(), record.workload_key(), record.target(), *trial.kernel);
  }
  return PutRecord(sql, std::move(record), trial.stored.source_id, /*replace=*/won);
}

}  // namespace

double RankedSeconds(const v1::Record& record) {
  return record.ranked_seconds() > 0 ? record.ranked_seconds() : record.seconds();
}

void Store::PutSource(Sql& sql, const StoredSource& source) {
  sql.Run("INSERT INTO sources VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
          {source.id, source.family, source.operations, Blob{source.spec.SerializeAsString()}});
}

absl::Status Store::AddTrials(std::span<const Trial> trials, const std::string& job_id, int part,
                              const v1::Progress& progress) {
  std::vector<v1::Outcome> added;
  HONE_RETURN_IF_ERROR(Write([&](Sql& sql) {
    added.clear();
    for (const Trial& trial : trials) {
      if (PutTrial(sql, trial)) added.push_back(trial.stored.record.outcome());
    }
    PutProgress(sql, job_id, part, progress);
  }));
  if (observer_ != nullptr) {
    for (const v1::Outcome outcome : added) observer_->StoredTrial(outcome);
  }
  return absl::OkStatus();
}

absl::Status Store::AddCheck(const Trial& trial) {
  return Write([&](Sql& sql) { PutTrial(sql, trial); });
}

absl::Status Store::KeepKernel(const std::string& id, const std::string& workload_key,
                               const std::string& target, const v1::Kernel& kernel) {
  return Write([&](Sql& sql) { PutKernel(sql, id, workload_key, target, kernel); });
}

absl::StatusOr<int> Store::Import(std::span<const StoredSource> sources,
                                  std::span<const StoredRecord> records) {
  int added = 0;
  HONE_RETURN_IF_ERROR(Write([&](Sql& sql) {
    added = 0;
    for (const StoredSource& source : sources) PutSource(sql, source);
    for (const StoredRecord& stored : records) {
      const v1::Record& record = stored.record;
      if (!PutRecord(sql, record, stored.source_id, /*replace=*/false)) continue;
      ++added;
      if (!record.confirmed() || record.outcome() != v1::OUTCOME_OK) continue;
      const auto best = SelectBest(sql, record.workload_key(), record.target());
      if (!best || Rank(record) < Rank(best->record)) {
        SwapBest(sql, record, best ? best->record.id() : "");
      }
    }
  }));
  return added;
}

absl::StatusOr<std::optional<StoredRecord>> Store::FindBest(const std::string& workload_key,
                                                            const std::string& target) {
  return Read([&](Sql& sql) { return SelectBest(sql, workload_key, target); });
}

absl::StatusOr<std::vector<StoredRecord>> Store::ListRecords(const RecordFilter& filter,
                                                             int limit) {
  std::vector<SqlValue> parameters = {int64_t{limit}, filter.after_seq};
  std::string condition = "WHERE seq > $2";
  for (const auto& [column, value] : {std::pair{"id", &filter.id},
                                      {"job_id", &filter.job_id},
                                      {"workload_key", &filter.workload_key},
                                      {"target", &filter.target}}) {
    if (value->empty()) continue;
    parameters.emplace_back(*value);
    absl::StrAppend(&condition, " AND ", column, " = $", parameters.size());
  }
  return Read([&](Sql& sql) {
    return SelectRecords(sql, absl::StrCat(condition, " ORDER BY seq LIMIT $1"), parameters);
  });
}

absl::StatusOr<std::vector<StoredRecord>> Store::Ranking(const std::string& workload_key,
                                                         const std::string& target, int limit) {
  return Read([&](Sql& sql) {
    return SelectRecords(
        sql,
        "WHERE workload_key = $1 AND target = $2 AND ranked_seconds IS NOT NULL AND compiler = "
        "COALESCE("
        "(SELECT compiler FROM records t WHERE workload_key = $1 AND target = $2 AND EXISTS "
        "(SELECT 1 FROM progress p WHERE p.job_id = t.job_id) ORDER BY seq DESC LIMIT 1), "
        "(SELECT compiler FROM records WHERE id = "
        "(SELECT record_id FROM bests WHERE workload_key = $1 AND target = $2)), "
        "(SELECT compiler FROM records WHERE workload_key = $1 AND target = $2 "
        "ORDER BY seq DESC LIMIT 1)) ORDER BY ranked_seconds LIMIT $3",
        {workload_key, target, int64_t{limit}});
  });
}

absl::StatusOr<std::vector<StoredRecord>> Store::SimilarBests(const StoredSource& source,
                                                              int limit) {
  return Read([&](Sql& sql) {
    return SelectRecords(sql,
                         "JOIN sources s ON s.id = r.source_id "
                         "WHERE r.id IN (SELECT record_id FROM bests) AND s.family = $1 ORDER BY "
                         "abs(s.operations - $2) / (s.operations + $2 + 1), r.seq DESC LIMIT $3",
                         {source.family, source.operations, int64_t{limit}});
  });
}

absl::StatusOr<std::vector<std::string>> Store::TargetsWithBest(const std::string& workload_key) {
  return Read([&](Sql& sql) {
    return sql.Column("SELECT target FROM bests WHERE workload_key = $1 ORDER BY target",
                      {workload_key});
  });
}

absl::StatusOr<std::vector<v1::TargetSummary>> Store::ListTargets() {
  return Read([](Sql& sql) {
    std::vector<v1::TargetSummary> targets;
    for (const SqlRow& row : sql.Run("SELECT target, count(DISTINCT workload_key), count(*) "
                                     "FROM records GROUP BY target ORDER BY target")) {
      v1::TargetSummary& summary = targets.emplace_back();
      summary.set_target(row[0]);
      summary.set_workloads(static_cast<int>(sql.Integer(row[1])));
      summary.set_records(static_cast<int>(sql.Integer(row[2])));
    }
    return targets;
  });
}

absl::StatusOr<v1::WorkloadSpec> Store::ReadSource(const std::string& id) {
  return Read([&](Sql& sql) {
    const SqlRows rows = sql.Run("SELECT workload_spec FROM sources WHERE id = $1", {id});
    if (!rows.empty()) return sql.Decode<v1::WorkloadSpec>(rows[0][0]);
    sql.Fail(absl::DataLossError("the database has lost a record's source"));
    return v1::WorkloadSpec();
  });
}

absl::StatusOr<std::shared_ptr<const v1::Kernel>> Store::FindKernel(const std::string& record_id) {
  return Read([&](Sql& sql) -> std::shared_ptr<const v1::Kernel> {
    const SqlRows rows = sql.Run("SELECT kernel FROM kernels WHERE record_id = $1", {record_id});
    if (rows.empty()) return nullptr;
    return std::make_shared<v1::Kernel>(sql.Decode<v1::Kernel>(rows[0][0]));
  });
}

}  // namespace hone
