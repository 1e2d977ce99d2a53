#include "common/workload/source.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "common/base/text.h"

namespace hone {
namespace {

// A message shows this much of a long line on each side of the caret.
constexpr size_t kContextBytes = 100;

bool ContinuesCharacter(char byte) { return (static_cast<unsigned char>(byte) & 0xc0) == 0x80; }

size_t CountCharacters(std::string_view text) {
  return text.size() - std::ranges::count_if(text, ContinuesCharacter);
}

// Returns the length of the UTF-8 character that starts `text`, or 0 if it is not a printable one.
size_t PrintableLength(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return absl::ascii_isprint(lead) ? 1 : 0;
  if (lead < 0xc2 || lead > 0xf4) return 0;
  const size_t length = 2 + static_cast<size_t>(lead >= 0xe0) + static_cast<size_t>(lead >= 0xf0);
  if (length > text.size() ||
      !std::ranges::all_of(text.substr(1, length - 1), ContinuesCharacter)) {
    return 0;
  }
  const auto second = static_cast<unsigned char>(text[1]);
  const bool forbidden = ((lead == 0xc2 || lead == 0xe0) && second < 0xa0) ||
                         (lead == 0xed && second >= 0xa0) || (lead == 0xf0 && second < 0x90) ||
                         (lead == 0xf4 && second >= 0x90);
  return forbidden ? 0 : length;
}

// Messages reach terminals and protobuf strings, so they hold only printable UTF-8.
std::string Printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const size_t length = PrintableLength(text);
    if (length > 0) {
      shown += text.substr(0, length);
    } else {
      shown += text[0] == '\t' ? ' ' : '?';
    }
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return shown;
}

// Counts insertions, deletions, replacements and swaps of neighbours, whatever the case.
size_t EditDistance(const std::string& first, const std::string& second) {
  const std::string a = absl::AsciiStrToLower(first);
  const std::string b = absl::AsciiStrToLower(second);
  const size_t width = b.size() + 1;
  std::vector<size_t> table((a.size() + 1) * width);
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      const size_t cell = i * width + j;
      table[cell] = std::max(i, j);
      if (i == 0 || j == 0) continue;
      table[cell] = std::min({table[cell - 1] + 1, table[cell - width] + 1,
                              table[cell - width - 1] + static_cast<size_t>(a[i - 1] != b[j - 1])});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        table[cell] = std::min(table[cell], table[cell - 2 * width - 2] + 1);
      }
    }
  }
  return table.back();
}

}  // namespace

int Source::LineAt(size_t offset) const {
  int line = 1;
  for (size_t i = 0; i < std::min(offset, text.size()); ++i) {
    if (text[i] == '\n' || (text[i] == '\r' && text.substr(i + 1, 1) != "\n")) ++line;
  }
  return line;
}

absl::Status Source::ErrorAt(size_t offset, std::string_view message) const {
  offset = std::min(offset, text.size());
  std::string_view before = text.substr(0, offset);
  if (before.starts_with(kByteOrderMark)) before.remove_prefix(kByteOrderMark.size());
  before.remove_prefix(before.find_last_of("\r\n") + 1);
  std::string_view after = text.substr(offset);
  after = after.substr(0, after.find_first_of("\r\n"));

  const std::string head = before.size() > kContextBytes
                               ? "..." + Printable(before.substr(before.size() - kContextBytes))
                               : Printable(before);
  const std::string tail =
      Printable(after.substr(0, kContextBytes)) + (after.size() > kContextBytes ? "..." : "");
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s:%d:%d: %s\n  %s%s\n  %s^", Printable(name), LineAt(offset), CountCharacters(before) + 1,
      Printable(message), head, tail, std::string(CountCharacters(head), ' ')));
}

std::string SuggestName(std::string_view name, std::span<const std::string> known) {
  constexpr size_t kLongestCompared = 64;
  if (name.size() > kLongestCompared) return "";
  const std::string* nearest = nullptr;
  size_t least = name.size() / 3 + 2;
  for (const std::string& candidate : known) {
    if (candidate.size() >= name.size() + least) continue;
    const size_t distance = EditDistance(std::string(name), candidate);
    // Names that share nothing, as any two letters do, are not near.
    if (distance < least && distance < std::max(name.size(), candidate.size())) {
      least = distance;
      nearest = &candidate;
    }
  }
  return nearest == nullptr ? "" : "; did you mean '" + *nearest + "'?";
}

}  // namespace hone
