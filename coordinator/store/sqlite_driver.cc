#include <linux/magic.h>
#include <sqlite3.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "common/base/status.h"
#include "coordinator/store/driver.h"

namespace hone {
namespace {

constexpr absl::Duration kBusyTimeout = absl::Seconds(5);

// A write-ahead log needs memory that all of a file's users share, so all on one host.
bool IsOnNetwork(const std::filesystem::path& folder) {
  constexpr uint32_t kLustre = 0x0BD00BD0;
  constexpr uint32_t kGpfs = 0x47504653;
  constexpr uint32_t kBeeGfs = 0x19830326;
  constexpr auto kKinds = std::to_array<uint32_t>(
      {NFS_SUPER_MAGIC, CIFS_SUPER_MAGIC, SMB2_SUPER_MAGIC, CEPH_SUPER_MAGIC, AFS_SUPER_MAGIC,
       FUSE_SUPER_MAGIC, kLustre, kGpfs, kBeeGfs});
  struct statfs system = {};
  return statfs(folder.c_str(), &system) == 0 &&
         std::ranges::count(kKinds, static_cast<uint32_t>(system.f_type)) > 0;
}

struct Binder {
  sqlite3_stmt* statement;
  int index;

  int operator()(int64_t value) const { return sqlite3_bind_int64(statement, index, value); }
  int operator()(double value) const { return sqlite3_bind_double(statement, index, value); }
  int operator()(const std::string& text) const {
    return sqlite3_bind_text64(statement, index, text.data(), text.size(), SQLITE_STATIC,
                               SQLITE_UTF8);
  }
  int operator()(const Blob& blob) const {
    return sqlite3_bind_blob64(statement, index, blob.bytes.data(), blob.bytes.size(),
                               SQLITE_STATIC);
  }
};

class SqliteDriver : public Driver {
 public:
  explicit SqliteDriver(std::filesystem::path path) : path_(std::move(path)) {}

  ~SqliteDriver() override {
    for (const auto& [sql, statement] : statements_) sqlite3_finalize(statement);
    sqlite3_close(database_);
  }

  absl::Status Open() {
    if (sqlite3_open(path_.c_str(), &database_) != SQLITE_OK) return LastError();
    sqlite3_busy_timeout(database_, static_cast<int>(absl::ToInt64Milliseconds(kBusyTimeout)));
    const std::string set_journal =
        absl::StrCat("PRAGMA journal_mode = ", IsOnNetwork(path_.parent_path()) ? "DELETE" : "WAL");
    // Changing the journal does not wait for a busy file.
    const absl::Time deadline = absl::Now() + kBusyTimeout;
    for (;; absl::SleepFor(absl::Milliseconds(2))) {
      absl::Status status = Execute(set_journal, {}).status();
      if (!absl::IsUnavailable(status) || absl::Now() > deadline) return status;
    }
  }

  // Only a transaction that starts as a writer waits for a busy file.
  Dialect dialect() const override {
    return {.begin_write = "BEGIN IMMEDIATE",
            .serial_key = "INTEGER PRIMARY KEY",
            .lock_schema = "SELECT 1"};
  }

  absl::StatusOr<SqlRows> Execute(const std::string& sql,
                                  std::span<const SqlValue> parameters) override {
    sqlite3_stmt*& statement = statements_[sql];
    // SQLite would number $N by first appearance.
    if (statement == nullptr &&
        sqlite3_prepare_v2(database_, absl::StrReplaceAll(sql, {{"$", "?"}}).c_str(), -1,
                           &statement, nullptr) != SQLITE_OK) {
      return LastError();
    }
    const absl::Cleanup reset = [statement] { sqlite3_reset(statement); };
    for (int i = 0; i < parameters.size(); ++i) {
      if (std::visit(Binder{.statement = statement, .index = i + 1}, parameters[i]) != SQLITE_OK) {
        return LastError();
      }
    }
    SqlRows rows;
    int step = 0;
    while ((step = sqlite3_step(statement)) == SQLITE_ROW) {
      SqlRow& row = rows.emplace_back(sqlite3_column_count(statement));
      for (int i = 0; i < row.size(); ++i) {
        if (const void* bytes = sqlite3_column_blob(statement, i)) {
          row[i].assign(static_cast<const char*>(bytes), sqlite3_column_bytes(statement, i));
        }
      }
    }
    if (step != SQLITE_DONE) return LastError();
    return rows;
  }

 private:
  absl::Status LastError() const {
    const std::string message =
        absl::StrCat("database ", path_.string(), ": ", sqlite3_errmsg(database_));
    switch (sqlite3_errcode(database_)) {
      case SQLITE_BUSY:
      case SQLITE_PROTOCOL:
        return absl::UnavailableError(message);
      case SQLITE_CANTOPEN:
      case SQLITE_NOTADB:
      case SQLITE_READONLY:
        return absl::InvalidArgumentError(message);
      default:
        return absl::InternalError(message);
    }
  }

  const std::filesystem::path path_;
  sqlite3* database_ = nullptr;
  absl::flat_hash_map<std::string, sqlite3_stmt*> statements_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Driver>> OpenSqlite(const std::string& path) {
  std::error_code error;
  // Absolute, so that SQLite never reads a name as a URI or as ":memory:".
  const std::filesystem::path file = std::filesystem::absolute(path, error);
  if (!error) std::filesystem::create_directories(file.parent_path(), error);
  if (error) {
    return absl::InvalidArgumentError(absl::StrCat("database ", path, ": ", error.message()));
  }
  auto driver = std::make_unique<SqliteDriver>(file);
  HONE_RETURN_IF_ERROR(driver->Open());
  return driver;
}

}  // namespace hone
