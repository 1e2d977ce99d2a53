#pragma once

#include <span>
#include <string_view>

#include "absl/status/statusor.h"

namespace hone {

// A file of workloads/, compiled in.
struct BuiltinWorkload {
  std::string_view name;  // The file's, without folder or extension: "conv2d", "row_max".
  std::string_view source;

  // The comment on the first line.
  std::string_view description() const;
};

// All of them, sorted by name.
std::span<const BuiltinWorkload> BuiltinWorkloads();

// InvalidArgument, with the nearest name, if there is none.
absl::StatusOr<BuiltinWorkload> FindBuiltinWorkload(std::string_view name);

}  // namespace hone
