#include <fcntl.h>
#include <linux/magic.h>
#include <sqlite3.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <optional>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "common/base/status.h"
#include "common/host/descriptor.h"
#include "coordinator/store/driver.h"

namespace hone {
namespace {

constexpr absl::Duration kBusyTimeout = absl::Seconds(5);

// A write-ahead log needs memory that all of a file's users share, so they must be on one host.
// Only the file systems that are known to be local get one. A rollback journal is safe on the rest.
bool IsOnLocalDisk(const std::filesystem::path& file) {
  constexpr uint32_t kZfs = 0x2FC12FC1;
  constexpr uint32_t kBcachefs = 0xCA451A4E;
  constexpr auto kKinds = std::to_array<uint32_t>(
      {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, F2FS_SUPER_MAGIC, TMPFS_MAGIC,
       RAMFS_MAGIC, OVERLAYFS_SUPER_MAGIC, kZfs, kBcachefs});
  struct statfs system = {};
  return statfs(file.c_str(), &system) == 0 &&
         std::ranges::count(kKinds, static_cast<uint32_t>(system.f_type)) > 0;
}

// Follows links, even one to a file that is yet to be made. The result is absolute.
std::filesystem::path RealPath(const std::string& path, std::error_code& error) {
  namespace fs = std::filesystem;
  fs::path real = fs::weakly_canonical(fs::absolute(path, error), error);
  std::error_code missing;
  for (int links = 0; !error && links < 40 && fs::is_symlink(real, missing); ++links) {
    real = fs::weakly_canonical(real.parent_path() / fs::read_symlink(real, missing), error);
  }
  return real;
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
    // SQLite keeps its journal beside the file, so writing takes the folder too.
    writable_ =
        eaccess(path_.c_str(), W_OK) == 0 && eaccess(path_.parent_path().c_str(), W_OK) == 0;
    std::string uri =
        "file:" + absl::StrReplaceAll(path_.string(), {{"%", "%25"}, {"?", "%3F"}, {"#", "%23"}});
    // To take part in the locking of a database that nobody has open, a reader would have to make
    // files beside it. It may be unable to, and the owner could not write them. So it reads without
    // locks, and Execute notices if the file changes meanwhile.
    if (!writable_ && !HasCompanion("-shm") && !HasCompanion("-journal")) {
      unlocked_since_ = LastChange();
      uri += HasCompanion("-wal") ? "?vfs=unix-none" : "?immutable=1";
    }
    const int mode = writable_ ? SQLITE_OPEN_READWRITE : SQLITE_OPEN_READONLY;
    if (sqlite3_open_v2(uri.c_str(), &database_, mode | SQLITE_OPEN_URI, nullptr) != SQLITE_OK) {
      return LastError();
    }
    sqlite3_busy_timeout(database_, static_cast<int>(absl::ToInt64Milliseconds(kBusyTimeout)));
    // This keeps the index of a write-ahead log in private memory.
    if (unlocked_since_) return Execute("PRAGMA locking_mode = EXCLUSIVE", {}).status();
    return absl::OkStatus();
  }

  absl::Status Configure() override {
    if (!writable_) return absl::OkStatus();
    const std::string set_journal =
        absl::StrCat("PRAGMA journal_mode = ", IsOnLocalDisk(path_) ? "WAL" : "DELETE");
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
            .lock_schema = "SELECT 1",
            // hone leaves these two numbers at 0, so a file that sets one is another program's.
            .list_tables =
                "SELECT DISTINCT tbl_name FROM sqlite_master UNION ALL "
                "SELECT 'sqlite_master' FROM pragma_application_id, pragma_user_version "
                "WHERE application_id != 0 OR user_version != 0"};
  }

  absl::StatusOr<SqlRows> Execute(const std::string& sql,
                                  std::span<const SqlValue> parameters) override {
    absl::StatusOr<SqlRows> rows = Step(sql, parameters);
    if (!unlocked_since_ || unlocked_since_ == LastChange()) return rows;
    return absl::UnavailableError(
        absl::StrCat("database ", path_.string(), " changed while it was read; try again"));
  }

 private:
  bool HasCompanion(const char* suffix) const {
    return access(absl::StrCat(path_.string(), suffix).c_str(), F_OK) == 0;
  }

  std::filesystem::file_time_type LastChange() const {
    std::error_code ignored;
    return std::filesystem::last_write_time(path_, ignored);
  }

  absl::StatusOr<SqlRows> Step(const std::string& sql, std::span<const SqlValue> parameters) {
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

  absl::Status LastError() const {
    const std::string message =
        absl::StrCat("database ", path_.string(), ": ", sqlite3_errmsg(database_));
    switch (sqlite3_errcode(database_)) {
      case SQLITE_BUSY:
      case SQLITE_PROTOCOL:
        return absl::UnavailableError(message);
      case SQLITE_CANTOPEN:
      case SQLITE_NOTADB:
        return absl::InvalidArgumentError(message);
      case SQLITE_READONLY:
        return absl::PermissionDeniedError(message);
      case SQLITE_FULL:
      case SQLITE_IOERR:  // A quota or a limit on a file's size gives this.
        return absl::ResourceExhaustedError(message);
      default:
        return absl::InternalError(message);
    }
  }

  const std::filesystem::path path_;
  bool writable_ = false;
  std::optional<std::filesystem::file_time_type> unlocked_since_;
  sqlite3* database_ = nullptr;
  absl::flat_hash_map<std::string, sqlite3_stmt*> statements_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Driver>> OpenSqlite(const std::string& path, bool create) {
  std::error_code error;
  const std::filesystem::path file = RealPath(path, error);
  if (!error && !std::filesystem::exists(file, error) && !error) {
    if (!create) return absl::NotFoundError(absl::StrCat("there is no database '", path, "'"));
    std::filesystem::create_directories(file.parent_path(), error);
    // SQLite would let all users read it. Its journals get the mode of this file.
    const Descriptor made(open(file.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    if (!error && !made.valid() && errno != EEXIST) error.assign(errno, std::generic_category());
  }
  if (!error && std::filesystem::is_directory(file, error)) {
    error = std::make_error_code(std::errc::is_a_directory);
  }
  if (error) {
    return absl::InvalidArgumentError(absl::StrCat("database ", path, ": ", error.message()));
  }
  auto driver = std::make_unique<SqliteDriver>(file);
  HONE_RETURN_IF_ERROR(driver->Open());
  return driver;
}

}  // namespace hone
