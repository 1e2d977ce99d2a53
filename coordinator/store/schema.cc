#include "coordinator/store/schema.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace hone {
namespace {

// Entry N takes version N to N + 1. Never change one that was released: add another.
// Each BYTEA is a message of hone.v1, without the fields that have a column or a table of their
// own.
constexpr std::array kMigrations = {R"(
  CREATE TABLE leader (epoch BIGINT NOT NULL, beat BIGINT NOT NULL, holder TEXT NOT NULL);
  INSERT INTO leader VALUES (0, 0, '');

  CREATE TABLE jobs (
    seq {serial_key},
    id TEXT NOT NULL UNIQUE,
    request_id TEXT UNIQUE,
    ended INTEGER NOT NULL,
    holder TEXT NOT NULL,
    alive_unix_seconds BIGINT NOT NULL,
    cancel_requested INTEGER NOT NULL,
    request BYTEA NOT NULL,
    job BYTEA NOT NULL);
  CREATE INDEX unfinished_jobs ON jobs (holder) WHERE ended = 0;

  CREATE TABLE progress (
    job_id TEXT NOT NULL,
    part INTEGER NOT NULL,
    progress BYTEA NOT NULL,
    PRIMARY KEY (job_id, part));

  CREATE TABLE sources (
    id TEXT PRIMARY KEY,
    family TEXT NOT NULL,
    operations DOUBLE PRECISION NOT NULL,
    workload_spec BYTEA NOT NULL);

  CREATE TABLE records (
    seq {serial_key},
    id TEXT NOT NULL UNIQUE,
    job_id TEXT NOT NULL,
    workload_key TEXT NOT NULL,
    target TEXT NOT NULL,
    source_id TEXT NOT NULL,
    compiler TEXT NOT NULL,
    schedule TEXT NOT NULL,
    ranked_seconds DOUBLE PRECISION,
    record BYTEA NOT NULL);
  CREATE INDEX records_in_order ON records (workload_key, target, seq);
  CREATE INDEX records_by_rank ON records (workload_key, target, ranked_seconds);
  CREATE INDEX records_by_job ON records (job_id, seq);

  CREATE TABLE bests (
    workload_key TEXT NOT NULL,
    target TEXT NOT NULL,
    record_id TEXT NOT NULL,
    PRIMARY KEY (workload_key, target));

  CREATE TABLE kernels (
    seq {serial_key},
    record_id TEXT NOT NULL UNIQUE,
    workload_key TEXT NOT NULL,
    target TEXT NOT NULL,
    kernel BYTEA NOT NULL);
  CREATE INDEX kernels_in_order ON kernels (workload_key, target, seq)
)",
                                    R"(
  CREATE TABLE imports (
    id TEXT PRIMARY KEY,
    holder TEXT NOT NULL,
    alive_unix_seconds BIGINT NOT NULL,
    state INTEGER NOT NULL);

  CREATE TABLE import_parts (
    import_id TEXT NOT NULL,
    part INTEGER NOT NULL,
    records BYTEA NOT NULL,
    PRIMARY KEY (import_id, part))
)"};

}  // namespace

const int64_t kSchemaVersion = kMigrations.size();

int64_t StoredVersion(Sql& sql) {
  const std::vector<std::string> tables = sql.Column(sql.dialect().list_tables);
  if (tables.empty()) return 0;
  // Other programs also keep a table called schema_version, so that one alone proves nothing.
  for (const char* table : {"schema_version", "bests"}) {
    if (std::ranges::count(tables, table) > 0) continue;
    sql.Fail(absl::FailedPreconditionError(absl::StrFormat(
        "is another program's, with a table '%s'; give hone a database of its own", tables[0])));
  }
  const SqlRows rows = sql.Run("SELECT max(version) FROM schema_version");
  const int64_t version = rows.empty() ? 0 : sql.Integer(rows[0][0]);
  if (version < 1 || version > kSchemaVersion) {
    sql.Fail(absl::FailedPreconditionError(
        absl::StrFormat("has schema version %d, and this release reads up to %d; upgrade hone",
                        version, kSchemaVersion)));
  }
  return version;
}

void Migrate(Sql& sql) {
  sql.Run(sql.dialect().lock_schema);
  const int64_t stored = StoredVersion(sql);
  if (!sql.status().ok()) return;
  if (stored == 0) sql.Run("CREATE TABLE schema_version (version BIGINT NOT NULL)");
  for (int64_t version = stored; version < kSchemaVersion; ++version) {
    const std::string script =
        absl::StrReplaceAll(kMigrations[version], {{"{serial_key}", sql.dialect().serial_key}});
    for (const absl::string_view statement : absl::StrSplit(script, ';')) {
      sql.Run(std::string(statement));
    }
    sql.Run("INSERT INTO schema_version VALUES ($1)", {version + 1});
  }
}

}  // namespace hone
