#include "coordinator/service/access.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <openssl/rand.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/base/check.h"
#include "common/base/status.h"
#include "common/files/files.h"
#include "common/rpc/secret_file.h"
#include "coordinator/request/ids.h"
#include "coordinator/service/certificate.h"

namespace hone {
namespace {

constexpr std::array<const char*, 4> kRoleNames = {"reader", "submitter", "author", "worker"};
constexpr size_t kShortestToken = 16;

const char* RoleName(AccessRole role) { return kRoleNames[static_cast<int>(role)]; }

std::string NewToken() {
  std::array<unsigned char, 24> bytes{};
  HONE_CHECK(RAND_bytes(bytes.data(), bytes.size()) == 1);
  return absl::BytesToHexString({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

absl::Status WriteNewFile(const std::string& path, const std::string& text, mode_t mode) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (file.valid() && write(file.get(), text.data(), text.size()) == std::ssize(text) &&
      fsync(file.get()) == 0) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat("cannot write ", path, ": ", std::strerror(errno)));
}

}  // namespace

Access Access::Insecure(bool with_authors) {
  Access access;
  access.insecure_ = true;
  access.has_authors_ = with_authors;
  return access;
}

absl::StatusOr<Access> Access::Load(const std::string& folder) {
  Access access;
  HONE_ASSIGN_OR_RETURN(access.certificate_, ReadSecretFile(folder + "/server.crt"));
  HONE_ASSIGN_OR_RETURN(access.key_, ReadSecretFile(folder + "/server.key"));
  if (!IsKeyPair(access.certificate_, access.key_)) {
    return absl::InvalidArgumentError(
        absl::StrCat("server.crt and server.key in ", folder,
                     " are not a PEM certificate and its unencrypted key"));
  }
  const std::string path = folder + "/tokens";
  HONE_ASSIGN_OR_RETURN(const std::string tokens, ReadSecretFile(path));
  int number = 0;
  for (const absl::string_view line : absl::StrSplit(tokens, '\n')) {
    ++number;
    const std::vector<std::string> words =
        absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty());
    if (words.empty() || words[0].starts_with('#')) continue;
    const auto* role = std::ranges::find(kRoleNames, words[0]);
    if (role == kRoleNames.end() || words.size() < 2 || words.size() > 3 ||
        words[1].size() < kShortestToken || !std::ranges::all_of(words[1], absl::ascii_isgraph) ||
        access.grants_.contains(Digest(words[1]))) {
      return absl::InvalidArgumentError(absl::StrCat(
          path, ":", number,
          ": expected reader, submitter, author or worker, then a new token of at least ",
          kShortestToken, " ASCII characters, then perhaps a name"));
    }
    if (ValidUtf8(words.back()) != words.back()) {
      return absl::InvalidArgumentError(
          absl::StrCat(path, ":", number, ": the name is not UTF-8; save the file as UTF-8"));
    }
    access.grants_[Digest(words[1])] = {.role = static_cast<AccessRole>(role - kRoleNames.begin()),
                                        .name = words.size() == 3 ? words[2] : ""};
  }
  if (!access.secured()) return absl::InvalidArgumentError(absl::StrCat(path, " has no token"));
  return access;
}

absl::StatusOr<std::string> Access::Check(const std::string& authorization,
                                          AccessRole needed) const {
  if (needed == AccessRole::kAuthor && !has_authors_) {
    return absl::PermissionDeniedError(
        "a kernel's source is code, and this coordinator lets anyone in; it takes source only with "
        "--credentials and an author's token, or with --insecure-source");
  }
  if (!secured()) return "";
  constexpr absl::string_view kScheme = "Bearer ";
  if (!absl::StartsWithIgnoreCase(authorization, kScheme)) {
    return absl::UnauthenticatedError(
        "this coordinator needs a token; set HONE_TOKEN_FILE or HONE_TOKEN");
  }
  const auto found = grants_.find(Digest(authorization.substr(kScheme.size())));
  if (found == grants_.end()) {
    return absl::UnauthenticatedError("the token is not one of this coordinator's");
  }
  const Grant& grant = found->second;
  if (grant.role == needed || (needed < grant.role && grant.role != AccessRole::kWorker)) {
    return grant.name;
  }
  const auto owners = [](AccessRole role) {
    return absl::StrCat(role == AccessRole::kAuthor ? "an " : "a ", RoleName(role), "'s");
  };
  return absl::PermissionDeniedError(
      absl::StrCat(needed == AccessRole::kAuthor ? "a kernel's source is code, so " : "",
                   "this needs ", owners(needed), " token, not ", owners(grant.role)));
}

absl::Status MakeCredentials(const std::string& folder, std::vector<std::string> hosts) {
  std::array<char, 256> own_name{};
  gethostname(own_name.data(), own_name.size() - 1);
  hosts.insert(hosts.end(), {own_name.data(), "localhost", "127.0.0.1", "::1"});
  HONE_ASSIGN_OR_RETURN(const KeyPair identity, NewSelfSigned(hosts));

  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error || !std::filesystem::is_empty(folder, error)) {
    return absl::InvalidArgumentError(absl::StrCat("cannot make credentials in ", folder, ": ",
                                                   error ? error.message() : "it is not empty"));
  }
  constexpr mode_t kSecret = S_IRUSR | S_IWUSR;
  HONE_RETURN_IF_ERROR(
      WriteNewFile(folder + "/server.crt", identity.certificate, kSecret | S_IRGRP | S_IROTH));
  HONE_RETURN_IF_ERROR(WriteNewFile(folder + "/server.key", identity.key, kSecret));
  std::string tokens = "# ROLE TOKEN [NAME]\n";
  for (const char* role : kRoleNames) {
    const std::string token = NewToken();
    HONE_RETURN_IF_ERROR(
        WriteNewFile(absl::StrCat(folder, "/", role, ".token"), token + "\n", kSecret));
    absl::StrAppend(&tokens, role, " ", token, "\n");
  }
  return WriteNewFile(folder + "/tokens", tokens, kSecret);
}

bool IsLocalAddress(const std::string& address) {
  const std::string host = address.substr(0, address.rfind(':'));
  in_addr ip = {};
  return address.starts_with("unix:") || host == "localhost" || host == "[::1]" ||
         (inet_pton(AF_INET, host.c_str(), &ip) == 1 && ntohl(ip.s_addr) >> 24 == IN_LOOPBACKNET);
}

}  // namespace hone
