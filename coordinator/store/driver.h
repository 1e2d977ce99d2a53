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

// Integers come back in decimal, blobs as their bytes, and NULL as nothing.
using SqlRow = std::vector<std::string>;
using SqlRows = std::vector<SqlRow>;

// All that the two databases spell differently.
struct Dialect {
  const char* begin_write;
  const char* serial_key;   // The type of a primary key that counts up by itself.
  const char* lock_schema;  // Keeps other migrations out until the transaction ends.
};

// One connection, for one thread at a time. Destroying it rolls back an open transaction.
class Driver {
 public:
  virtual ~Driver() = default;

  virtual Dialect dialect() const = 0;

  // Runs one statement, whose parameters are $1, $2 and so on. Unavailable if trying again, on a
  // new connection, may help.
  virtual absl::StatusOr<SqlRows> Execute(const std::string& sql,
                                          std::span<const SqlValue> parameters) = 0;
};

// Creates the file and its folder if need be. InvalidArgument if it cannot be a database.
absl::StatusOr<std::unique_ptr<Driver>> OpenSqlite(const std::string& path);

// Unavailable if the server cannot be reached or refuses. No message holds the URL's password.
absl::StatusOr<std::unique_ptr<Driver>> OpenPostgres(const std::string& url);

}  // namespace hone
