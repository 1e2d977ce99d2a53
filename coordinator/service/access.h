#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace hone {

// Each of the first three may also do all that those before it may. Only an author may send the
// source of a kernel, which is code that builders compile and runners run.
enum class AccessRole : uint8_t { kReader, kSubmitter, kAuthor, kWorker };

// Says who may connect, and what they may do. By default there is no TLS, and this process's user
// alone may do anything.
class Access {
 public:
  // Lets anyone in, without TLS. Only `with_authors` makes them authors too.
  static Access Insecure(bool with_authors = false);

  // Reads `server.crt`, `server.key` and `tokens` in a folder. Each line of `tokens` has a role, a
  // token and perhaps a name. No message quotes a secret.
  static absl::StatusOr<Access> Load(const std::string& folder);

  // Checks the value of a call's authorization header. Returns the name beside its token, which may
  // be empty.
  absl::StatusOr<std::string> Check(const std::string& authorization, AccessRole needed) const;

  // Whether each caller must also pass CheckCallerIsOwnUser.
  bool own_user_only() const { return !secured() && !insecure_; }
  bool secured() const { return !grants_.empty(); }
  const std::string& certificate() const { return certificate_; }
  const std::string& key() const { return key_; }

 private:
  struct Grant {
    AccessRole role;
    std::string name;
  };

  bool insecure_ = false;
  bool has_authors_ = true;
  std::string certificate_;
  std::string key_;
  // The key is a token's digest, so that the time of a look-up tells a caller nothing.
  std::map<std::string, Grant> grants_;
};

// Makes a folder for Access::Load, with a self-signed certificate for `hosts` and this host, and a
// file ROLE.token for each role. It overwrites nothing.
absl::Status MakeCredentials(const std::string& folder, std::vector<std::string> hosts);

// Returns whether only this machine can reach HOST:PORT or unix:PATH.
bool IsLocalAddress(const std::string& address);

}  // namespace hone
