#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace hone {

// Returns the text of a file that holds a certificate, a key or tokens. Each line ends with '\n'
// however it was saved. Bytes that are not UTF-8 stay as they are, for the caller to refuse.
// InvalidArgument if the file cannot be read, is blank or is UTF-16. No message quotes the text.
absl::StatusOr<std::string> ReadSecretFile(const std::string& path);

}  // namespace hone
