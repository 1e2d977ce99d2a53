#include "coordinator/service/certificate.h"

#include <arpa/inet.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <algorithm>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/base/check.h"
#include "common/base/status.h"
#include "coordinator/request/ids.h"

namespace hone {
namespace {

constexpr int64_t kDaySeconds = int64_t{24} * 3600;
constexpr int64_t kCertificateDays = 3650;

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

// Returns the text that `write` puts into an OpenSSL stream.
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

}  // namespace

absl::StatusOr<KeyPair> NewSelfSigned(const std::vector<std::string>& hosts) {
  const Owned<EVP_PKEY> key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"), EVP_PKEY_free);
  HONE_CHECK(key != nullptr);
  KeyPair made;
  HONE_ASSIGN_OR_RETURN(made.certificate, SelfSigned(key.get(), hosts));
  made.key = Pem([&](BIO* out) {
    return PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
  });
  return made;
}

bool IsKeyPair(const std::string& certificate, const std::string& key) {
  const Owned<BIO> certificate_text(BIO_new_mem_buf(certificate.c_str(), -1), BIO_free_all);
  const Owned<BIO> key_text(BIO_new_mem_buf(key.c_str(), -1), BIO_free_all);
  std::string no_passphrase;
  const Owned<X509> x509(PEM_read_bio_X509(certificate_text.get(), nullptr, nullptr, nullptr),
                         X509_free);
  const Owned<EVP_PKEY> pkey(
      PEM_read_bio_PrivateKey(key_text.get(), nullptr, nullptr, no_passphrase.data()),
      EVP_PKEY_free);
  return x509 != nullptr && pkey != nullptr && X509_check_private_key(x509.get(), pkey.get()) == 1;
}

}  // namespace hone
