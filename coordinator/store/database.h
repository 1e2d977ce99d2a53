#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "coordinator/store/driver.h"
#include "google/protobuf/message_lite.h"

namespace hone {

// Runs statements on one connection. After the first error they do nothing and give no rows, and
// that error becomes the whole transaction's.
class Sql {
 public:
  explicit Sql(Driver& driver) : driver_(driver) {}

  SqlRows Run(const std::string& sql, const std::vector<SqlValue>& parameters = {});
  // Returns the first field of each row.
  std::vector<std::string> Column(const std::string& sql,
                                  const std::vector<SqlValue>& parameters = {});
  int64_t Integer(const std::string& field);
  void Fail(const absl::Status& status) { status_.Update(status); }

  // Serializes a message. Fails if it could not be read back, as when its text is not UTF-8.
  Blob Encode(const google::protobuf::MessageLite& message);
  // Parses a field of the row that `kind` and `id` name, such as "job" and its id. If it cannot, it
  // calls Skip and returns false.
  bool Decode(const std::string& field, google::protobuf::MessageLite& message, const char* kind,
              const std::string& id);
  // Adds a sentence to `unreadable`, about a row that the caller leaves out.
  void Skip(const char* kind, const std::string& id);

  Dialect dialect() const { return driver_.dialect(); }
  const absl::Status& status() const { return status_; }
  const std::set<std::string>& unreadable() const { return unreadable_; }

 private:
  Driver& driver_;
  absl::Status status_;
  std::set<std::string> unreadable_;
};

// A few connections to a database that has hone's schema. Calls may overlap, and fail as
// Driver::Execute does. If a connection has broken, the body runs again on a new one, so a body
// must be harmless to repeat.
class Database {
 public:
  // `location` is a SQLite file, or PostgreSQL's URL or keyword=value pairs. This makes or migrates
  // the schema. InvalidArgument if the database is another program's, or a later release's.
  static absl::StatusOr<std::unique_ptr<Database>> Open(const std::string& location);

  // Returns NotFound if Open would have to make the database or its tables. It changes nothing.
  static absl::Status CheckExists(const std::string& location);

  ~Database();

  absl::Status Read(absl::FunctionRef<void(Sql&)> body);

  // Commits all of `body`, or none. After Unavailable, either may have happened.
  absl::Status Write(absl::FunctionRef<void(Sql&)> body);

 private:
  class Pool;
  Database(const std::string& location, std::unique_ptr<Driver> writer);

  const std::unique_ptr<Pool> writer_;
  const std::unique_ptr<Pool> readers_;
};

}  // namespace hone
