#include "coordinator/request/ids.h"

#include <openssl/sha.h>

#include <array>
#include <random>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace hone {

uint64_t RandomBits() {
  thread_local std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

std::string RandomId(int digits) {
  std::string id = absl::StrCat(absl::Hex(RandomBits(), absl::kZeroPad16)).substr(0, digits);
  id[0] = static_cast<char>('a' + (RandomBits() % 6));
  return id;
}

std::string Digest(const std::string& bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> hash{};
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), hash.data());
  return absl::BytesToHexString({reinterpret_cast<const char*>(hash.data()), hash.size() / 2});
}

}  // namespace hone
