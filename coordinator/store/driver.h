#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"

namespace hone {

struct Blob {
  std::string bytes;
};
using SqlValue = std::variant<int64_t, double, std::string, Blob>;

// Integers come back in decimal, blobs as their bytes, and NULL as an empty string.
using SqlRow = std::vector<std::string>;
using SqlRows = std::vector<SqlRow>;

// Holds all that SQLite and PostgreSQL spell differently.
struct Dialect {
  const char* begin_write;
  const char* serial_key;   // The type of a primary key that counts up by itself.
  const char* lock_schema;  // Keeps other migrations out until the transaction ends.
  const char* list_tables;  // Gives a name in each row, and no row if hone may add its tables.
};

// One connection, for one thread at a time. Destroying it rolls back an open transaction.
class Driver {
 public:
  virtual ~Driver() = default;

  virtual Dialect dialect() const = 0;

  // Runs one statement, whose parameters are $1, $2 and so on. It never waits without limit.
  //
  // Unavailable: the database is away, busy or silent. Trying again on a new connection may help.
  // ResourceExhausted: its disk is full or failing.
  // PermissionDenied: it may only be read.
  virtual absl::StatusOr<SqlRows> Execute(const std::string& sql,
                                          std::span<const SqlValue> parameters) = 0;

  // Makes the settings that are stored in the database itself. Call it only once the database is
  // known to be hone's or empty.
  virtual absl::Status Configure() { return absl::OkStatus(); }
};

// Opens a file, read-only if this user cannot write it. With `create`, it makes a missing file, for
// this user alone, and its folder; without, that is NotFound. InvalidArgument if it is no database.
absl::StatusOr<std::unique_ptr<Driver>> OpenSqlite(const std::string& path, bool create);

// `settings` is a URL or libpq's keyword=value pairs. A server on another machine must prove its
// name over TLS, unless the user has stated an sslmode. Unavailable if the server cannot be reached
// or refuses. No message holds the password.
absl::StatusOr<std::unique_ptr<Driver>> OpenPostgres(const std::string& settings);

}  // namespace hone
