#include "client/cli/json.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/util/json_util.h>
#include <google/protobuf/util/type_resolver_util.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "client/cli/text.h"
#include "common/base/check.h"

namespace hone {
namespace {

namespace protobuf = google::protobuf;

// With the entries of maps in order.
std::string Serialize(const protobuf::Message& message) {
  std::string bytes;
  {
    protobuf::io::StringOutputStream sink(&bytes);
    protobuf::io::CodedOutputStream stream(&sink);
    stream.SetSerializationDeterministic(true);
    message.SerializeToCodedStream(&stream);
  }
  return bytes;
}

// The length of the object that `text` starts with, by its braces alone.
std::optional<size_t> ObjectLength(std::string_view text) {
  size_t depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (text[i] == '\n') break;
      if (text[i] == '\\') ++i;
    } else if (text[i] == '{') {
      ++depth;
    } else if (text[i] == '}' && --depth == 0) {
      return i + 1;
    }
  }
  return std::nullopt;
}

// Returns why it could not, or nothing.
std::string ParseRecord(std::string_view json, bool skip_unknown, v1::Record& record) {
  protobuf::util::JsonParseOptions options;
  options.ignore_unknown_fields = skip_unknown;
  const auto status = protobuf::util::JsonStringToMessage(std::string(json), &record, options);
  return status.ok() ? "" : std::string(status.message());
}

}  // namespace

void PrintJson(const protobuf::Message& message) {
  static const std::unique_ptr<protobuf::util::TypeResolver> kResolver(
      protobuf::util::NewTypeResolverForDescriptorPool("type.googleapis.com",
                                                       protobuf::DescriptorPool::generated_pool()));
  protobuf::util::JsonPrintOptions options;
  options.preserve_proto_field_names = true;
  options.always_print_primitive_fields = true;
  std::string json;
  HONE_CHECK(protobuf::util::BinaryToJsonString(kResolver.get(),
                                                "type.googleapis.com/" + message.GetTypeName(),
                                                Serialize(message), &json, options)
                 .ok());
  Print(json);
}

absl::StatusOr<Export> ParseExport(std::string_view text, std::string_view file_name) {
  Export parsed;
  int line = 1;
  bool in_array = false;
  bool skip_unknown = false;
  const auto refuse = [&](std::string_view cause) {
    return absl::InvalidArgumentError(absl::StrFormat("%s:%d: %s", file_name, line, cause));
  };
  while (!text.empty()) {
    size_t length = 1;
    if (text[0] == '{') {
      const std::optional<size_t> object = ObjectLength(text);
      if (!object) return refuse("the record that starts on this line is cut short");
      length = *object;
      parsed.lines.push_back(line);
      v1::Record& record = parsed.records.emplace_back();
      std::string cause = ParseRecord(text.substr(0, length), skip_unknown, record);
      if (!cause.empty() && !skip_unknown) {
        skip_unknown = true;
        const std::string unknown =
            std::exchange(cause, ParseRecord(text.substr(0, length), skip_unknown, record));
        if (cause.empty()) {
          Warn(absl::StrFormat("%s:%d: leaving out what this release does not know (%s)", file_name,
                               line, unknown));
        }
      }
      if (!cause.empty()) return refuse("not a record: " + cause);
    } else if (text[0] == (in_array ? ']' : '[')) {
      in_array = !in_array;
    } else if (text[0] != ',' && !absl::ascii_isspace(text[0])) {
      return refuse("expected a JSON object, as `hone records --json` prints");
    }
    line += static_cast<int>(std::ranges::count(text.substr(0, length), '\n'));
    text.remove_prefix(length);
  }
  if (in_array) return refuse("the file is cut short: its array has no ']'");
  return parsed;
}

}  // namespace hone
