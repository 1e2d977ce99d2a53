#include "client/cli/export_reader.h"

#include <google/protobuf/util/json_util.h>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "client/cli/text.h"
#include "common/base/status.h"
#include "common/rpc/channel.h"

namespace hone {

absl::StatusOr<ExportReader> ExportReader::Open(const std::string& path) {
  HONE_ASSIGN_OR_RETURN(TextReader file, TextReader::Open(path));
  return ExportReader(path == "-" ? "<stdin>" : path, std::move(file));
}

absl::StatusOr<std::optional<v1::Record>> ExportReader::Next() {
  for (;;) {
    HONE_ASSIGN_OR_RETURN(const std::optional<char> byte, NextByte());
    record_line_ = line_;
    if (!byte && in_array_) return Refuse("the file is cut short: its array has no ']'");
    if (!byte) return std::nullopt;
    if (*byte == '{') {
      HONE_ASSIGN_OR_RETURN(std::string json, RestOfObject());
      return Parse(ValidUtf8(std::move(json)));
    }
    if (*byte == (in_array_ ? ']' : '[')) {
      in_array_ = !in_array_;
    } else if (*byte != ',' && !absl::ascii_isspace(*byte)) {
      return Refuse("expected a JSON object, as `hone records --json` prints");
    }
  }
}

absl::StatusOr<std::optional<char>> ExportReader::NextByte() {
  if (position_ == block_.size()) {
    position_ = 0;
    HONE_ASSIGN_OR_RETURN(block_, file_.ReadBlock());
    if (block_.empty()) return std::nullopt;
  }
  const char byte = block_[position_++];
  if (byte == '\r' || (byte == '\n' && last_byte_ != '\r')) ++line_;
  return last_byte_ = byte;
}

// Returns the object whose '{' was the last byte read. It finds the end by the braces alone.
absl::StatusOr<std::string> ExportReader::RestOfObject() {
  std::string json = "{";
  bool in_string = false;
  bool escaped = false;
  for (int depth = 1; depth > 0;) {
    HONE_ASSIGN_OR_RETURN(const std::optional<char> byte, NextByte());
    if (!byte || (in_string && (*byte == '\n' || *byte == '\r'))) {
      return Refuse("the record that starts on this line is cut short");
    }
    if (json.size() > 32 << 20) return Refuse("the record is larger than 32 MiB");
    json += *byte;
    if (std::exchange(escaped, false)) continue;
    escaped = in_string && *byte == '\\';
    if (*byte == '"') in_string = !in_string;
    if (!in_string && *byte == '{') ++depth;
    if (!in_string && *byte == '}') --depth;
  }
  return json;
}

absl::StatusOr<v1::Record> ExportReader::Parse(const std::string& json) {
  v1::Record record;
  const auto error = [&](bool skip_unknown) {
    google::protobuf::util::JsonParseOptions options;
    options.ignore_unknown_fields = skip_unknown;
    const auto status = google::protobuf::util::JsonStringToMessage(json, &record, options);
    return status.ok() ? "" : std::string(status.message());
  };
  const std::string unknown = error(skips_unknown_);
  if (unknown.empty()) return record;
  if (const std::string cause = error(/*skip_unknown=*/true); !cause.empty()) {
    return Refuse("not a record: " + cause);
  }
  skips_unknown_ = true;
  Warn(absl::StrFormat("%s:%d: leaving out what this release does not know (%s)", name_,
                       record_line_, unknown));
  return record;
}

absl::Status ExportReader::Refuse(const std::string& cause) const {
  return absl::InvalidArgumentError(absl::StrFormat("%s:%d: %s", name_, record_line_, cause));
}

}  // namespace hone
