#include "coordinator/service/access.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/base/check.h"
#include "common/base/status.h"
#include "common/rpc/secret_file.h"
#include "coordinator/queue/ids.h"

namespace hone {
namespace {

constexpr std::array<const char*, 3> kRoleNames = {"reader", "submitter", "worker"};
constexpr size_t kShortestToken = 16;
constexpr int64_t kDaySeconds = int64_t{24} * 3600;
constexpr int64_t kCertificateDays = 3650;

const char* RoleName(AccessRole role) { return kRoleNames[static_cast<int>(role)]; }

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

// What `write` puts into a BIO.
template <typename Write>
std::string Pem(Write write) {
  const Owned<BIO> memory(BIO_new(BIO_s_mem()), BIO_free_all);
  HONE_CHECK(write(memory.get()) == 1);
  char* data = nullptr;
  const size_t size = BIO_get_mem_data(memory.get(), &data);
  return {data, size};
}

bool IsIpAddress(const std::string& host) {
  in6_addr ignored;
  return inet_pton(AF_INET, host.c_str(), &ignored) == 1 ||
         inet_pton(AF_INET6, host.c_str(), &ignored) == 1;
}

absl::StatusOr<std::string> SelfSigned(EVP_PKEY* key, const std::vector<std::string>& hosts) {
  std::string names;
  for (const std::string& host : hosts) {
    const bool is_name = !host.empty() && std::ranges::all_of(host, [](char c) {
      return absl::ascii_isalnum(c) || absl::StrContains("-._*", c);
    });
    if (!is_name && !IsIpAddress(host)) {
      return absl::InvalidArgumentError(
          absl::StrCat("'", host, "' is neither a host's name nor an IP address"));
    }
    absl::StrAppend(&names, names.empty() ? "" : ",", IsIpAddress(host) ? "IP:" : "DNS:", host);
  }
  const Owned<X509> certificate(X509_new(), X509_free);
  X509* x509 = certificate.get();
  X509_set_version(x509, X509_VERSION_3);
  ASN1_INTEGER_set_uint64(X509_get_serialNumber(x509), RandomBits());
  X509_gmtime_adj(X509_getm_notBefore(x509), -kDaySeconds);
  X509_gmtime_adj(X509_getm_notAfter(x509), kCertificateDays * kDaySeconds);
  X509_NAME_add_entry_by_txt(X509_get_subject_name(x509), "CN", MBSTRING_ASC,
                             reinterpret_cast<const unsigned char*>("hone"), -1, -1, 0);
  X509_set_issuer_name(x509, X509_get_subject_name(x509));
  X509_set_pubkey(x509, key);
  const Owned<X509_EXTENSION> alternatives(
      X509V3_EXT_conf_nid(nullptr, nullptr, NID_subject_alt_name, names.c_str()),
      X509_EXTENSION_free);
  HONE_CHECK(alternatives != nullptr && X509_add_ext(x509, alternatives.get(), -1) == 1 &&
             X509_sign(x509, key, EVP_sha256()) > 0);
  return Pem([&](BIO* out) { return PEM_write_bio_X509(out, x509); });
}

absl::Status CheckKeyPair(const std::string& certificate, const std::string& key,
                          const std::string& folder) {
  const Owned<BIO> certificate_text(BIO_new_mem_buf(certificate.c_str(), -1), BIO_free_all);
  const Owned<BIO> key_text(BIO_new_mem_buf(key.c_str(), -1), BIO_free_all);
  std::string no_passphrase;
  const Owned<X509> x509(PEM_read_bio_X509(certificate_text.get(), nullptr, nullptr, nullptr),
                         X509_free);
  const Owned<EVP_PKEY> pkey(
      PEM_read_bio_PrivateKey(key_text.get(), nullptr, nullptr, no_passphrase.data()),
      EVP_PKEY_free);
  if (x509 != nullptr && pkey != nullptr && X509_check_private_key(x509.get(), pkey.get()) == 1) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat("server.crt and server.key in ", folder,
                   " are not a PEM certificate and its unencrypted key"));
}

std::string NewToken() {
  std::array<unsigned char, 24> bytes{};
  HONE_CHECK(RAND_bytes(bytes.data(), bytes.size()) == 1);
  return absl::BytesToHexString({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

absl::Status WriteNewFile(const std::string& path, const std::string& text, mode_t mode) {
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  const bool written = file >= 0 && write(file, text.data(), text.size()) == std::ssize(text);
  const int error = errno;
  if (file >= 0) close(file);
  if (written) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("cannot write ", path, ": ", std::strerror(error)));
}

}  // namespace

absl::StatusOr<Access> Access::Load(const std::string& folder) {
  Access access;
  HONE_ASSIGN_OR_RETURN(access.certificate_, ReadSecretFile(folder + "/server.crt"));
  HONE_ASSIGN_OR_RETURN(access.key_, ReadSecretFile(folder + "/server.key"));
  HONE_RETURN_IF_ERROR(CheckKeyPair(access.certificate_, access.key_, folder));
  const std::string path = folder + "/tokens";
  HONE_ASSIGN_OR_RETURN(const std::string tokens, ReadSecretFile(path));
  int number = 0;
  for (const absl::string_view line : absl::StrSplit(tokens, '\n')) {
    ++number;
    const std::vector<std::string> words =
        absl::StrSplit(line, absl::ByAnyChar(" \t\r"), absl::SkipEmpty());
    if (words.empty() || words[0].starts_with('#')) continue;
    const auto* role = std::ranges::find(kRoleNames, words[0]);
    if (role == kRoleNames.end() || words.size() < 2 || words.size() > 3 ||
        words[1].size() < kShortestToken || access.grants_.contains(Digest(words[1]))) {
      return absl::InvalidArgumentError(
          absl::StrCat(path, ":", number,
                       ": expected reader, submitter or worker, then a new token of at least ",
                       kShortestToken, " characters, then perhaps a name"));
    }
    access.grants_[Digest(words[1])] = {.role = static_cast<AccessRole>(role - kRoleNames.begin()),
                                        .name = words.size() == 3 ? words[2] : ""};
  }
  if (!access.secured()) return absl::InvalidArgumentError(absl::StrCat(path, " has no token"));
  return access;
}

absl::StatusOr<std::string> Access::Check(const std::string& authorization,
                                          AccessRole needed) const {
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
  if (grant.role == needed ||
      (grant.role == AccessRole::kSubmitter && needed == AccessRole::kReader)) {
    return grant.name;
  }
  return absl::PermissionDeniedError(absl::StrCat("this needs a ", RoleName(needed),
                                                  "'s token, not a ", RoleName(grant.role), "'s"));
}

absl::Status MakeCredentials(const std::string& folder, std::vector<std::string> hosts) {
  std::array<char, 256> own_name{};
  gethostname(own_name.data(), own_name.size() - 1);
  hosts.insert(hosts.end(), {own_name.data(), "localhost", "127.0.0.1", "::1"});
  const Owned<EVP_PKEY> key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"), EVP_PKEY_free);
  HONE_CHECK(key != nullptr);
  HONE_ASSIGN_OR_RETURN(const std::string certificate, SelfSigned(key.get(), hosts));

  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error || !std::filesystem::is_empty(folder, error)) {
    return absl::InvalidArgumentError(absl::StrCat("cannot make credentials in ", folder, ": ",
                                                   error ? error.message() : "it is not empty"));
  }
  constexpr mode_t kSecret = S_IRUSR | S_IWUSR;
  HONE_RETURN_IF_ERROR(
      WriteNewFile(folder + "/server.crt", certificate, kSecret | S_IRGRP | S_IROTH));
  const std::string key_text = Pem([&](BIO* out) {
    return PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
  });
  HONE_RETURN_IF_ERROR(WriteNewFile(folder + "/server.key", key_text, kSecret));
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
