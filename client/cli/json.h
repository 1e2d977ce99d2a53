#pragma once

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "hone/v1/types.pb.h"

namespace hone {

// One line on standard output, with snake_case names and default values. Equal messages give equal
// lines.
void PrintJson(const google::protobuf::Message& message);

struct Export {
  std::vector<v1::Record> records;
  std::vector<int> lines;  // Where each starts.
};

// The records of an export: JSON objects one after another or in an array, spaced in any way.
// InvalidArgument names the line of the first that is wrong. Fields of a later release are left
// out, with one warning.
absl::StatusOr<Export> ParseExport(std::string_view text, std::string_view file_name);

}  // namespace hone
