#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "coordinator/store/driver.h"

namespace hone {

// Statements on one connection. After the first error they do nothing and give no rows, and that
// error is the whole transaction's.
class Sql {
 public:
  explicit Sql(Driver& driver) : driver_(driver) {}

  SqlRows Run(const std::string& sql, const std::vector<SqlValue>& parameters = {});
  // The first field of each row.
  std::vector<std::string> Column(const std::string& sql, const std::vector<SqlValue>& parameters);
  int64_t Integer(const std::string& field);
  void Fail(const absl::Status& status) { status_.Update(status); }

  template <typename Message>
  Message Decode(const std::string& field) {
    Message message;
    if (!message.ParseFromString(field)) Fail(absl::DataLossError("the database is damaged"));
    return message;
  }

  Dialect dialect() const { return driver_.dialect(); }
  const absl::Status& status() const { return status_; }

 private:
  Driver& driver_;
  absl::Status status_;
};

// A few connections to a database whose schema is up to date. Calls may overlap. A connection that
// broke is replaced and the body run again, so a body must be harmless to repeat.
class Database {
 public:
  // `location` is a SQLite file or a postgresql:// URL. InvalidArgument if it cannot be used, as
  // when a later release has written it.
  static absl::StatusOr<std::unique_ptr<Database>> Open(const std::string& location);

  absl::Status Read(absl::FunctionRef<void(Sql&)> body);

  // All of `body` is committed, or none. After Unavailable, either may have happened.
  absl::Status Write(absl::FunctionRef<void(Sql&)> body);

 private:
  explicit Database(std::string location) : location_(std::move(location)) {}

  absl::StatusOr<std::unique_ptr<Driver>> Connect() const;
  absl::Status Use(std::unique_ptr<Driver>& driver, absl::FunctionRef<void(Sql&)> body) const;

  const std::string location_;

  std::mutex write_mutex_;
  std::unique_ptr<Driver> writer_;

  std::mutex read_mutex_;
  std::condition_variable reader_freed_;
  std::vector<std::unique_ptr<Driver>> free_readers_{4};  // Null until first used.
};

}  // namespace hone
