// The store's records, bests and kernels.

#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/files/files.h"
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
    v1::Record record;
    if (!sql.Decode(row[0], record, "record", row[1])) continue;
    const auto is_damaged = [](const std::string& text) { return ValidUtf8(text) != text; };
    if (std::any_of(&row[1], &row[7], is_damaged)) {
      sql.Skip("record", row[1]);
      continue;
    }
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

constexpr int kRecordColumns = 9;

// Appends the columns of a record's row, in the order that InsertRecords names them. A rank of -1
// stands for NULL.
void AppendRecord(Sql& sql, v1::Record record, const std::string& source_id,
                  std::vector<SqlValue>& values) {
  const auto take = [](std::string* field) { return std::exchange(*field, ""); };
  // The elements of a braced list are evaluated in order, so the blob has none of the taken fields.
  values.insert(values.end(), {take(record.mutable_id()), take(record.mutable_compiler()),
                               record.outcome() == v1::OUTCOME_OK ? RankedSeconds(record) : -1.0,
                               take(record.mutable_job_id()), take(record.mutable_workload_key()),
                               take(record.mutable_target()), take(record.mutable_schedule()),
                               source_id, sql.Encode(record)});
}

// Inserts, in one statement, the rows whose ids are new. Returns those ids.
std::vector<std::string> InsertRecords(Sql& sql, const std::vector<SqlValue>& values) {
  std::string rows;
  for (int n = 0; n < values.size(); n += kRecordColumns) {
    absl::StrAppendFormat(
        &rows,
        "%s($%d, $%d, NULLIF(CAST($%d AS DOUBLE PRECISION), -1), $%d, $%d, $%d, $%d, $%d, $%d)",
        n == 0 ? "" : ", ", n + 1, n + 2, n + 3, n + 4, n + 5, n + 6, n + 7, n + 8, n + 9);
  }
  return sql.Column(
      absl::StrCat("INSERT INTO records (id, compiler, ranked_seconds, job_id, workload_key, "
                   "target, schedule, source_id, record) VALUES ",
                   rows, " ON CONFLICT (id) DO NOTHING RETURNING id"),
      values);
}

// Returns whether the record is new. If it is not, it replaces the stored one only with `replace`.
bool PutRecord(Sql& sql, v1::Record record, const std::string& source_id, bool replace) {
  std::vector<SqlValue> values;
  AppendRecord(sql, std::move(record), source_id, values);
  const bool is_new = !InsertRecords(sql, values).empty();
  if (replace && !is_new) {
    sql.Run(
        "UPDATE records SET compiler = $2, ranked_seconds = NULLIF(CAST($3 AS DOUBLE PRECISION), "
        "-1), record = $4 WHERE id = $1",
        {values[0], values[1], values[2], values.back()});
  }
  return is_new;
}

// Makes `record` the best if the best is still `expected_id`. Returns whether it is now the best.
bool SwapBest(Sql& sql, const v1::Record& record, const std::string& expected_id) {
  const auto swap = [&](const std::string& old_id) {
    return !sql.Run(
                   "INSERT INTO bests VALUES ($1, $2, $3) ON CONFLICT (workload_key, target) "
                   "DO UPDATE SET record_id = $3 WHERE bests.record_id IN ($3, $4) RETURNING 1",
                   {record.workload_key(), record.target(), record.id(), old_id})
                .empty();
  };
  if (swap(expected_id)) return true;
  // A best that cannot be read counts as none.
  if (!expected_id.empty() || SelectBest(sql, record.workload_key(), record.target())) return false;
  return std::ranges::any_of(
      sql.Column("SELECT record_id FROM bests WHERE workload_key = $1 AND target = $2",
                 {record.workload_key(), record.target()}),
      swap);
}

void PutKernel(Sql& sql, const std::string& id, const std::string& workload_key,
               const std::string& target, const v1::Kernel& kernel) {
  sql.Run(
      "INSERT INTO kernels (record_id, workload_key, target, kernel) VALUES ($1, $2, $3, $4) "
      "ON CONFLICT (record_id) DO UPDATE SET kernel = excluded.kernel",
      {id, workload_key, target, sql.Encode(kernel)});
  sql.Run(
      "DELETE FROM kernels WHERE workload_key = $1 AND target = $2 "
      "AND record_id NOT IN (SELECT record_id FROM bests WHERE workload_key = $1 AND target = $2) "
      "AND seq NOT IN (SELECT seq FROM kernels WHERE workload_key = $1 AND target = $2 "
      "ORDER BY seq DESC LIMIT $3)",
      {workload_key, target, int64_t{Store::kSpareKernels}});
}

void UnsetBest(Sql& sql, const v1::Record& record) {
  sql.Run("DELETE FROM bests WHERE workload_key = $1 AND target = $2 AND record_id = $3",
          {record.workload_key(), record.target(), record.id()});
}

// Returns whether the trial's record is new.
bool PutTrial(Sql& sql, const Trial& trial) {
  v1::Record record = trial.stored.record;
  if (trial.only_deposed) {
    UnsetBest(sql, record);
    return false;
  }
  if (record.outcome() != v1::OUTCOME_OK) {
    record.set_confirmed(false);
    if (PutRecord(sql, record, trial.stored.source_id, /*replace=*/true)) return true;
    UnsetBest(sql, record);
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
          {source.id, source.family, source.operations, sql.Encode(source.spec)});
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

int Store::PutImported(Sql& sql, std::span<const StoredRecord> records) {
  constexpr size_t kRowsPerStatement = 50;
  std::set<std::string> new_ids;
  for (size_t first = 0; first < records.size(); first += kRowsPerStatement) {
    std::vector<SqlValue> values;
    for (size_t i = first; i < std::min(first + kRowsPerStatement, records.size()); ++i) {
      AppendRecord(sql, records[i].record, records[i].source_id, values);
    }
    for (std::string& id : InsertRecords(sql, values)) new_ids.insert(std::move(id));
  }
  const int added = static_cast<int>(new_ids.size());
  for (const StoredRecord& stored : records) {
    const v1::Record& record = stored.record;
    // Of two records with one id, only the first was stored.
    const bool is_new = new_ids.erase(record.id()) > 0;
    if (!is_new || !record.confirmed() || record.outcome() != v1::OUTCOME_OK) continue;
    const auto best = SelectBest(sql, record.workload_key(), record.target());
    if (!best || Rank(record) < Rank(best->record)) {
      SwapBest(sql, record, best ? best->record.id() : "");
    }
  }
  return added;
}

absl::StatusOr<int> Store::Import(std::span<const StoredSource> sources,
                                  std::span<const StoredRecord> records) {
  int added = 0;
  HONE_RETURN_IF_ERROR(Write([&](Sql& sql) {
    for (const StoredSource& source : sources) PutSource(sql, source);
    added = PutImported(sql, records);
  }));
  return added;
}

absl::StatusOr<std::optional<StoredRecord>> Store::FindBest(const std::string& workload_key,
                                                            const std::string& target) {
  return Read([&](Sql& sql) { return SelectBest(sql, workload_key, target); });
}

absl::StatusOr<std::vector<StoredRecord>> Store::ListRecords(const RecordFilter& filter, int limit,
                                                             std::vector<std::string>* skipped) {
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
  return ReadList(limit, skipped, [&](Sql& sql, int64_t rows) {
    parameters[0] = rows;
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

absl::StatusOr<std::vector<StoredRecord>> Store::ListBests(int64_t before_seq, int limit,
                                                           std::vector<std::string>* skipped) {
  return ReadList(limit, skipped, [&](Sql& sql, int64_t rows) {
    return SelectRecords(
        sql, "JOIN bests b ON b.record_id = r.id WHERE r.seq < $1 ORDER BY r.seq DESC LIMIT $2",
        {before_seq, rows});
  });
}

absl::StatusOr<std::string> Store::Revision(const std::string& workload_key) {
  return Read([&](Sql& sql) {
    std::vector<std::string> parts = sql.Column(
        "SELECT record_id FROM bests WHERE workload_key = $1 ORDER BY target", {workload_key});
    for (const SqlRow& row : sql.Run("SELECT count(*), COALESCE(max(seq), 0) FROM records "
                                     "WHERE workload_key = $1 AND ranked_seconds IS NOT NULL",
                                     {workload_key})) {
      parts.insert(parts.end(), row.begin(), row.end());
    }
    return absl::StrJoin(parts, " ");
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
    v1::WorkloadSpec spec;
    if (rows.empty() || !spec.ParseFromString(rows[0][0])) {
      sql.Fail(absl::DataLossError(absl::StrCat(
          "source ", ValidUtf8(id), " is damaged in the database, and its records are skipped")));
    }
    return spec;
  });
}

absl::StatusOr<std::shared_ptr<const v1::Kernel>> Store::FindKernel(const std::string& record_id) {
  return Read([&](Sql& sql) -> std::shared_ptr<const v1::Kernel> {
    const SqlRows rows = sql.Run("SELECT kernel FROM kernels WHERE record_id = $1", {record_id});
    auto kernel = std::make_shared<v1::Kernel>();
    const bool kept = !rows.empty() && sql.Decode(rows[0][0], *kernel, "the kernel of", record_id);
    return kept ? kernel : nullptr;
  });
}

}  // namespace hone
