#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace hone {

// A submitter may also do all that a reader may.
enum class AccessRole : uint8_t { kReader, kSubmitter, kWorker };

// Who may connect, and what they may do. By default anyone may do anything, without TLS.
class Access {
 public:
  // Reads `server.crt`, `server.key` and `tokens` in a folder. Each line of `tokens` has a role, a
  // token and perhaps a name. No message quotes a secret.
  static absl::StatusOr<Access> Load(const std::string& folder);

  // `authorization` is that header's value. Returns the name beside its token, which may be empty.
  absl::StatusOr<std::string> Check(const std::string& authorization, AccessRole needed) const;

  bool secured() const { return !grants_.empty(); }
  const std::string& certificate() const { return certificate_; }
  const std::string& key() const { return key_; }

 private:
  struct Grant {
    AccessRole role;
    std::string name;
  };

  std::string certificate_;
  std::string key_;
  std::map<std::string, Grant> grants_;  // By a token's digest, so look-up time tells nothing.
};

// Makes a folder for Access::Load, with a self-signed certificate for `hosts` and this host, and a
// file ROLE.token for each role. It overwrites nothing.
absl::Status MakeCredentials(const std::string& folder, std::vector<std::string> hosts);

// Whether only this machine can reach HOST:PORT or unix:PATH.
bool IsLocalAddress(const std::string& address);

}  // namespace hone
