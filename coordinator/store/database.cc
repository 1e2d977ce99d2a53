#include "coordinator/store/database.h"

#include <chrono>
#include <condition_variable>
#include <mutex>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/files/database_location.h"
#include "common/files/files.h"
#include "coordinator/store/schema.h"

namespace hone {
namespace {

constexpr int kReaders = 4;

absl::StatusOr<std::unique_ptr<Driver>> OpenDriver(const std::string& location, bool create) {
  if (location.empty()) return absl::InvalidArgumentError("the database's path is empty");
  return NamesDatabaseServer(location) ? OpenPostgres(location) : OpenSqlite(location, create);
}

// Names the database in a message, without a password.
std::string DatabaseText(const std::string& location) {
  return NamesDatabaseServer(location) ? "the PostgreSQL database" : "'" + location + "'";
}

absl::StatusOr<int64_t> ReadVersion(Driver& driver, const std::string& location) {
  Sql sql(driver);
  const int64_t version = StoredVersion(sql);
  if (sql.status().ok()) return version;
  if (!absl::IsFailedPrecondition(sql.status())) return sql.status();
  return absl::InvalidArgumentError(
      absl::StrCat(DatabaseText(location), " ", sql.status().message()));
}

}  // namespace

SqlRows Sql::Run(const std::string& sql, const std::vector<SqlValue>& parameters) {
  for (const SqlValue& value : parameters) {
    const auto* text = std::get_if<std::string>(&value);
    if (text != nullptr && absl::StrContains(*text, '\0')) {
      Fail(absl::InvalidArgumentError("a name or an id holds a NUL character"));
    }
  }
  if (!status_.ok()) return {};
  absl::StatusOr<SqlRows> rows = driver_.Execute(sql, parameters);
  Fail(rows.status());
  return std::move(rows).value_or(SqlRows());
}

std::vector<std::string> Sql::Column(const std::string& sql,
                                     const std::vector<SqlValue>& parameters) {
  std::vector<std::string> column;
  for (SqlRow& row : Run(sql, parameters)) column.push_back(std::move(row[0]));
  return column;
}

int64_t Sql::Integer(const std::string& field) {
  int64_t value = 0;
  if (!absl::SimpleAtoi(field, &value)) Fail(absl::DataLossError("the database is damaged"));
  return value;
}

Blob Sql::Encode(const google::protobuf::MessageLite& message) {
  Blob blob{message.SerializeAsString()};
  if (!std::unique_ptr<google::protobuf::MessageLite>(message.New())->ParseFromString(blob.bytes)) {
    Fail(absl::InvalidArgumentError(
        absl::StrCat("cannot store a ", message.GetTypeName(), " whose text is not UTF-8")));
  }
  return blob;
}

bool Sql::Decode(const std::string& field, google::protobuf::MessageLite& message, const char* kind,
                 const std::string& id) {
  if (message.ParseFromString(field)) return true;
  Skip(kind, id);
  return false;
}

void Sql::Skip(const char* kind, const std::string& id) {
  unreadable_.insert(
      absl::StrCat(kind, " ", ValidUtf8(id), " is damaged in the database, and is skipped"));
}

// Lends out connections, and opens each when it is first needed.
//
// A failure that was slow to come means that the database has stalled. The callers that queued up
// meanwhile then get the same failure at once, and do not each wait out a time limit in turn.
class Database::Pool {
 public:
  Pool(std::string location, int size, std::unique_ptr<Driver> open = nullptr)
      : location_(std::move(location)), free_(size) {
    free_.back() = std::move(open);
  }

  absl::Status Use(absl::FunctionRef<void(Sql&)> body) {
    std::unique_lock lock(mutex_);
    freed_.wait(lock, [this] { return !free_.empty() || Clock::now() < stalled_until_; });
    if (Clock::now() < stalled_until_) return stall_;
    std::unique_ptr<Driver> driver = std::move(free_.back());
    free_.pop_back();
    lock.unlock();

    const Clock::time_point slow = Clock::now() + kSlowFailure;
    const bool was_open = driver != nullptr;
    absl::Status status = Try(driver, body);
    // The server may have restarted, or have become a replica, since the connection was opened.
    if (was_open && Clock::now() < slow &&
        (absl::IsUnavailable(status) || absl::IsPermissionDenied(status))) {
      status = Try(driver, body);
    }

    lock.lock();
    free_.push_back(std::move(driver));
    if (absl::IsUnavailable(status) && Clock::now() >= slow) {
      stall_ = status;
      stalled_until_ = Clock::now() + kStallMemory;
      freed_.notify_all();
    }
    freed_.notify_one();
    return status;
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::seconds kSlowFailure{2};
  static constexpr std::chrono::seconds kStallMemory{1};

  // After an error it closes the connection, which rolls back the transaction.
  absl::Status Try(std::unique_ptr<Driver>& driver, absl::FunctionRef<void(Sql&)> body) const {
    if (driver == nullptr) {
      absl::StatusOr<std::unique_ptr<Driver>> opened = OpenDriver(location_, /*create=*/false);
      // To a client, NotFound would stand for a missing record.
      if (absl::IsNotFound(opened.status())) return absl::DataLossError(opened.status().message());
      HONE_ASSIGN_OR_RETURN(driver, std::move(opened));
    }
    Sql sql(*driver);
    body(sql);
    if (!sql.status().ok()) driver.reset();
    return sql.status();
  }

  const std::string location_;
  std::mutex mutex_;
  std::condition_variable freed_;
  std::vector<std::unique_ptr<Driver>> free_;  // A connection that is not open is null.
  absl::Status stall_;
  Clock::time_point stalled_until_;
};

Database::Database(const std::string& location, std::unique_ptr<Driver> writer)
    : writer_(std::make_unique<Pool>(location, 1, std::move(writer))),
      readers_(std::make_unique<Pool>(location, kReaders)) {}

Database::~Database() = default;

absl::StatusOr<std::unique_ptr<Database>> Database::Open(const std::string& location) {
  HONE_ASSIGN_OR_RETURN(std::unique_ptr<Driver> driver, OpenDriver(location, /*create=*/true));
  HONE_ASSIGN_OR_RETURN(const int64_t version, ReadVersion(*driver, location));
  HONE_RETURN_IF_ERROR(driver->Configure());
  std::unique_ptr<Database> database(new Database(location, std::move(driver)));
  // A database that is up to date opens without waiting for another process's write.
  if (version == kSchemaVersion) return database;
  absl::Status migrated = database->Write(Migrate);
  const bool is_unwritable =
      absl::IsPermissionDenied(migrated) || absl::IsResourceExhausted(migrated);
  if (migrated.ok() || (is_unwritable && version >= kOldestReadableVersion)) return database;
  return migrated;
}

absl::Status Database::CheckExists(const std::string& location) {
  HONE_ASSIGN_OR_RETURN(const auto driver, OpenDriver(location, /*create=*/false));
  HONE_ASSIGN_OR_RETURN(const int64_t version, ReadVersion(*driver, location));
  if (version > 0) return absl::OkStatus();
  return absl::NotFoundError(absl::StrCat(DatabaseText(location), " has none of hone's tables"));
}

absl::Status Database::Read(absl::FunctionRef<void(Sql&)> body) { return readers_->Use(body); }

absl::Status Database::Write(absl::FunctionRef<void(Sql&)> body) {
  return writer_->Use([&](Sql& sql) {
    sql.Run(sql.dialect().begin_write);
    body(sql);
    sql.Run("COMMIT");
  });
}

}  // namespace hone
