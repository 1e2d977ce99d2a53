#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace hone {

// A user's text and the name that messages give it. Owns neither.
struct Source {
  std::string_view text;
  std::string_view name;

  // The line, counted from 1, that holds the byte at `offset`.
  int LineAt(size_t offset) const;

  // InvalidArgument: "name:line:column: message", then that line, then a caret under the column.
  absl::Status ErrorAt(size_t offset, std::string_view message) const;
};

// The end of a message about an unknown name: "; did you mean 'x'?" for the nearest of `known`, or
// nothing if none is near.
std::string SuggestName(std::string_view name, std::span<const std::string> known);

}  // namespace hone
