#include "coordinator/jobs/holder.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <fstream>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "coordinator/request/ids.h"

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
