#include "coordinator/queue/ids.h"

#include <openssl/sha.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <fstream>
#include <random>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace hone {
namespace {

std::string FirstLine(const std::string& path) {
  std::ifstream file(path);
  std::string line;
  std::getline(file, line);
  return line;
}

// What process ids are unique within.
std::string ProcessSpace() {
  struct stat space = {};
  stat("/proc/self/ns/pid", &space);
  return absl::StrCat(FirstLine("/proc/sys/kernel/hostname"), "/",
                      FirstLine("/proc/sys/kernel/random/boot_id"), "/", space.st_ino);
}

}  // namespace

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

std::string NewHolder() { return absl::StrCat(ProcessSpace(), " ", getpid(), " ", RandomId(8)); }

bool IsKnownDead(const std::string& holder) {
  const std::vector<std::string> parts = absl::StrSplit(holder, ' ');
  pid_t pid = 0;
  if (parts.size() != 3 || parts[0] != ProcessSpace() || !absl::SimpleAtoi(parts[1], &pid)) {
    return false;
  }
  if (kill(pid, 0) != 0) return errno == ESRCH;
  // An orphan may stay a zombie for long: "PID (NAME) Z ...".
  const std::string status = FirstLine(absl::StrCat("/proc/", pid, "/stat"));
  const size_t name_end = status.rfind(')');
  return name_end != std::string::npos && status.compare(name_end, 3, ") Z") == 0;
}

}  // namespace hone
