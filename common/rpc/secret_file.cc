#include "common/rpc/secret_file.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/base/status.h"
#include "common/files/files.h"

namespace hone {

absl::StatusOr<std::string> ReadSecretFile(const std::string& path) {
  constexpr size_t kMaxBytes = 16 << 20;
  HONE_ASSIGN_OR_RETURN(TextReader reader, TextReader::Open(path));
  HONE_ASSIGN_OR_RETURN(const std::string text, reader.ReadRest(kMaxBytes));
  if (absl::StrContains(text, '\0')) {
    return absl::InvalidArgumentError(
        absl::StrCat("'", path, "' looks like UTF-16 or binary data; save it as UTF-8"));
  }
  if (absl::StripAsciiWhitespace(text).empty()) {
    return absl::InvalidArgumentError(absl::StrCat("'", path, "' is empty"));
  }
  return absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}});
}

}  // namespace hone
