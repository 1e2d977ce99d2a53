#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "common/files/files.h"
#include "hone/v1/types.pb.h"

namespace hone {

// Reads the records of an export one at a time, so that a file of any length takes little memory.
// An export is JSON objects one after another or in an array, spaced in any way.
class ExportReader {
 public:
  // "-" is standard input.
  static absl::StatusOr<ExportReader> Open(const std::string& path);

  // Returns the next record, or nothing at the end. InvalidArgument names the file and the line.
  // Fields of a later release are left out, with one warning.
  absl::StatusOr<std::optional<v1::Record>> Next();

  const std::string& name() const { return name_; }
  // The line on which the last record started.
  int64_t line() const { return record_line_; }

 private:
  ExportReader(std::string name, TextReader file)
      : name_(std::move(name)), file_(std::move(file)) {}

  absl::StatusOr<std::optional<char>> NextByte();
  absl::StatusOr<std::string> RestOfObject();
  absl::StatusOr<v1::Record> Parse(const std::string& json);
  absl::Status Refuse(const std::string& cause) const;

  std::string name_;
  TextReader file_;
  std::string block_;
  size_t position_ = 0;  // In `block_`.
  char last_byte_ = 0;
  int64_t line_ = 1;
  int64_t record_line_ = 1;
  bool in_array_ = false;
  bool skips_unknown_ = false;
};

}  // namespace hone
