#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace hone {

// Both are PEM text, and the key is unencrypted.
struct KeyPair {
  std::string certificate;
  std::string key;
};

// Makes a key, and a certificate for ten years. InvalidArgument unless each of `hosts` is a name or
// an IP address.
absl::StatusOr<KeyPair> NewSelfSigned(const std::vector<std::string>& hosts);

// Returns whether both are PEM text, and the key is the certificate's and is unencrypted.
bool IsKeyPair(const std::string& certificate, const std::string& key);

}  // namespace hone
