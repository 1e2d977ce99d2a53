#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace hone {

// Refers to a user's text and to the name that messages give it, and owns neither.
struct Source {
  std::string_view text;
  std::string_view name;

  // Returns the line, counted from 1, that holds the byte at `offset`.
  int LineAt(size_t offset) const;

  // Returns an InvalidArgument that says "name:line:column: message", and shows that line with a
  // caret under the column.
  absl::Status ErrorAt(size_t offset, std::string_view message) const;
};

// Returns "; did you mean 'x'?" for the nearest of `known`, to end a message about an unknown name.
// Returns nothing if none is near.
std::string SuggestName(std::string_view name, std::span<const std::string> known);

}  // namespace hone
