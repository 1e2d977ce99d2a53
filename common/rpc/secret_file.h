#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace hone {

// The contents of a file that holds a certificate, a key or tokens, without surrounding space.
absl::StatusOr<std::string> ReadSecretFile(const std::string& path);

}  // namespace hone
