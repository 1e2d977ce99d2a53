// The store's large imports, on their way into the records.

#include "absl/time/clock.h"
#include "common/base/status.h"
#include "coordinator/store/store.h"

namespace hone {
namespace {

// Fails unless the import is being staged, or already has the `state` that it gets.
void SetImportState(Sql& sql, const std::string& id, ImportState state) {
  if (sql.Run("UPDATE imports SET state = $2, alive_unix_seconds = $3 "
              "WHERE id = $1 AND state IN ($2, $4) RETURNING 1",
              {id, static_cast<int64_t>(state), absl::ToUnixSeconds(absl::Now()),
               static_cast<int64_t>(ImportState::kStaging)})
          .empty()) {
    sql.Fail(absl::FailedPreconditionError("the import paused for too long, and was given up"));
  }
}

}  // namespace

absl::Status Store::StageImport(const std::string& id, const std::string& holder, int part,
                                std::span<const StoredSource> sources,
                                std::span<const StoredRecord> records) {
  // While a record is staged, its `source` holds the source's id.
  v1::ImportRecordsRequest staged;
  for (const StoredRecord& stored : records) {
    (*staged.add_records() = stored.record).set_source(stored.source_id);
  }
  return Write([&](Sql& sql) {
    if (part == 0) {
      sql.Run("INSERT INTO imports VALUES ($1, $2, 0, $3) ON CONFLICT DO NOTHING",
              {id, holder, static_cast<int64_t>(ImportState::kStaging)});
    }
    SetImportState(sql, id, ImportState::kStaging);
    for (const StoredSource& source : sources) PutSource(sql, source);
    sql.Run("INSERT INTO import_parts VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
            {id, int64_t{part}, sql.Encode(staged)});
  });
}

absl::Status Store::DecideImport(const std::string& id, ImportState state) {
  return Write([&](Sql& sql) { SetImportState(sql, id, state); });
}

absl::StatusOr<std::optional<int>> Store::AdvanceImport(const std::string& id,
                                                        const std::string& holder) {
  std::optional<int> added;
  HONE_RETURN_IF_ERROR(Write([&](Sql& sql) {
    added.reset();
    const std::vector<std::string> state = sql.Column(
        "UPDATE imports SET holder = $2, alive_unix_seconds = $3 WHERE id = $1 RETURNING state",
        {id, holder, absl::ToUnixSeconds(absl::Now())});
    const std::vector<std::string> part = sql.Column(
        "DELETE FROM import_parts WHERE import_id = $1 AND part = "
        "(SELECT min(part) FROM import_parts WHERE import_id = $1) RETURNING records",
        {id});
    if (state.empty() || part.empty()) {
      sql.Run("DELETE FROM imports WHERE id = $1", {id});
      return;
    }
    v1::ImportRecordsRequest staged;
    std::vector<StoredRecord> records;
    if (static_cast<ImportState>(sql.Integer(state[0])) == ImportState::kAccepted &&
        sql.Decode(part[0], staged, "a part of import", id)) {
      for (v1::Record& record : *staged.mutable_records()) {
        std::string source_id = std::exchange(*record.mutable_source(), "");
        records.push_back({.record = std::move(record), .source_id = std::move(source_id)});
      }
    }
    added = PutImported(sql, records);
  }));
  return added;
}

absl::StatusOr<std::vector<PendingImport>> Store::PendingImports() {
  return Read([](Sql& sql) {
    std::vector<PendingImport> imports;
    for (const SqlRow& row : sql.Run("SELECT id, holder, alive_unix_seconds, state FROM imports")) {
      imports.push_back({.id = row[0],
                         .holder = row[1],
                         .alive = absl::FromUnixSeconds(sql.Integer(row[2])),
                         .state = static_cast<ImportState>(sql.Integer(row[3]))});
    }
    return imports;
  });
}

}  // namespace hone
