#pragma once

#include <span>
#include <string_view>

#include "absl/status/statusor.h"

namespace hone {

// A built-in workload is a file of workloads/ that is compiled into the programs.
struct BuiltinWorkload {
  std::string_view name;  // This is the file's name without folder or extension, such as "conv2d".
  std::string_view source;

  // Returns the comment on the first line.
  std::string_view description() const;
};

// Returns all of them, sorted by name.
std::span<const BuiltinWorkload> BuiltinWorkloads();

// Returns InvalidArgument, which suggests the nearest name, if there is none of this name.
absl::StatusOr<BuiltinWorkload> FindBuiltinWorkload(std::string_view name);

}  // namespace hone
