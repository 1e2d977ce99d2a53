#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace hone {

// One preprocessor directive of a C, C++ or CUDA file.
struct Directive {
  size_t begin;  // This is the offset of its '#'.
  // This is the whole directive, with a space for each byte of a comment or a line continuation.
  std::string text;
  bool follows_code;  // Something other than comments and directives comes before it.

  // Returns the text after these leading words, such as {"pragma", "hone"}, or an empty view with
  // no data if the directive starts otherwise.
  std::string_view After(std::initializer_list<std::string_view> words) const;
};

// Returns the directives of a text whose lines end in LF. Conditions such as `#if 0` are ignored.
//
// In a `#pragma hone` line, `//` is hone's floor division if what follows it reads as an
// expression, and otherwise starts a comment.
std::vector<Directive> DirectivesOf(std::string_view text);

// Returns the name in an `#include "name"`, or nothing for any other directive.
std::string QuotedInclude(const Directive& directive);

}  // namespace hone
