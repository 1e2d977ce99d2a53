#include "common/files/database_location.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

namespace hone {

bool NamesDatabaseServer(const std::string& location) {
  const std::string text = absl::AsciiStrToLower(absl::StripAsciiWhitespace(location));
  if (absl::StrContains(text, "://") || text.starts_with("postgres:") ||
      text.starts_with("postgresql:")) {
    return true;
  }
  // A path such as "lr=0.1/hone.db" has '=' too, so the word before it decides.
  constexpr auto kKeywords = std::to_array<absl::string_view>(
      {"dbname", "host", "hostaddr", "password", "port", "service", "sslmode", "user"});
  std::vector<absl::string_view> pieces = absl::StrSplit(text, '=');
  pieces.pop_back();
  return std::ranges::any_of(pieces, [&](absl::string_view piece) {
    piece = absl::StripAsciiWhitespace(piece);
    return std::ranges::count(kKeywords, piece.substr(piece.find_last_of(" \t\r\n;,&?'") + 1)) > 0;
  });
}

}  // namespace hone
