#include "coordinator/store/database.h"

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "common/base/status.h"
#include "coordinator/store/schema.h"

namespace hone {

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

absl::StatusOr<std::unique_ptr<Database>> Database::Open(const std::string& location) {
  std::unique_ptr<Database> database(new Database(location));
  HONE_ASSIGN_OR_RETURN(database->writer_, database->Connect());
  // Reading first keeps start-up from waiting for another process's write.
  Sql sql(*database->writer_);
  if (!SchemaIsCurrent(sql)) HONE_RETURN_IF_ERROR(database->Write(Migrate));
  return database;
}

absl::Status Database::Read(absl::FunctionRef<void(Sql&)> body) {
  std::unique_lock lock(read_mutex_);
  reader_freed_.wait(lock, [this] { return !free_readers_.empty(); });
  std::unique_ptr<Driver> reader = std::move(free_readers_.back());
  free_readers_.pop_back();
  lock.unlock();
  absl::Status status = Use(reader, body);
  lock.lock();
  free_readers_.push_back(std::move(reader));
  reader_freed_.notify_one();
  return status;
}

absl::Status Database::Write(absl::FunctionRef<void(Sql&)> body) {
  const std::lock_guard lock(write_mutex_);
  return Use(writer_, [&](Sql& sql) {
    sql.Run(sql.dialect().begin_write);
    body(sql);
    sql.Run("COMMIT");
  });
}

absl::StatusOr<std::unique_ptr<Driver>> Database::Connect() const {
  if (location_.starts_with("postgresql://") || location_.starts_with("postgres://")) {
    return OpenPostgres(location_);
  }
  if (location_.empty() || absl::StrContains(location_, "://")) {
    return absl::InvalidArgumentError("a database is a file's path or a postgresql:// URL");
  }
  return OpenSqlite(location_);
}

absl::Status Database::Use(std::unique_ptr<Driver>& driver,
                           absl::FunctionRef<void(Sql&)> body) const {
  for (;;) {
    const bool fresh = driver == nullptr;
    if (fresh) {
      HONE_ASSIGN_OR_RETURN(driver, Connect());
    }
    Sql sql(*driver);
    body(sql);
    if (!sql.status().ok()) driver.reset();
    if (fresh || !absl::IsUnavailable(sql.status())) return sql.status();
  }
}

}  // namespace hone
