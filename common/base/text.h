#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace hone {

inline constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

// Returns the UTF-8 `text` unchanged if it has at most `most_bytes`. Otherwise cuts it to that
// size, never inside a character, and appends "...".
inline std::string Abridged(std::string text, size_t most_bytes) {
  if (text.size() <= most_bytes) return text;
  size_t size = most_bytes;
  while (size > 0 && (text[size] & 0xC0) == 0x80) --size;
  text.resize(size);
  return text + "...";
}

}  // namespace hone
