#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <cstring>

#include "common/runtime/runtime.h"

namespace hone {
namespace {

// Holds the start of a small file, or an empty string if the file cannot be read.
struct FileText {
  FileText(const char* mount, const char* group, const char* name) {
    char path[PATH_MAX];
    if (std::snprintf(path, sizeof(path), "%s%s/%s", mount, group, name) >= PATH_MAX) return;
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return;
    const ssize_t size = read(file, text, sizeof(text) - 1);
    text[std::max<ssize_t>(size, 0)] = '\0';
    close(file);
  }

  char text[4096] = "";
};

// Returns 0 for "max" and "-1". It avoids strtol, which new C libraries rename to a symbol that old
// ones lack.
int64_t LeadingNumber(const char* text) {
  int64_t number = 0;
  for (; *text >= '0' && *text <= '9'; ++text) number = number * 10 + (*text - '0');
  return number;
}

int64_t CoresOfQuota(const char* quota, const char* period) {
  const int64_t allowed = LeadingNumber(quota);
  const int64_t whole = LeadingNumber(period);
  return allowed > 0 && whole > 0 ? (allowed + whole - 1) / whole : INT32_MAX;
}

int64_t QuotaOfVersion1(const char* group) {
  return CoresOfQuota(FileText("/sys/fs/cgroup/cpu", group, "cpu.cfs_quota_us").text,
                      FileText("/sys/fs/cgroup/cpu", group, "cpu.cfs_period_us").text);
}

int64_t QuotaOfVersion2(const char* group) {
  const FileText limit("/sys/fs/cgroup", group, "cpu.max");
  const char* space = std::strchr(limit.text, ' ');
  return CoresOfQuota(limit.text, space != nullptr ? space + 1 : "");
}

// Returns the least quota of this process's cgroups and their ancestors. In a container only the
// innermost may be visible, as the root.
int64_t QuotaCores() {
  FileText groups("/proc/self", "", "cgroup");
  int64_t cores = INT32_MAX;
  for (char* lines = groups.text; lines != nullptr;) {
    char* group = strsep(&lines, "\n");  // A line is ID:CONTROLLERS:PATH.
    strsep(&group, ":");
    char* controllers = strsep(&group, ":");
    if (group == nullptr) continue;
    int64_t (*quota_of)(const char*) = *controllers == '\0' ? QuotaOfVersion2 : nullptr;
    while (const char* controller = strsep(&controllers, ",")) {
      if (std::strcmp(controller, "cpu") == 0) quota_of = QuotaOfVersion1;
    }
    while (quota_of != nullptr) {
      cores = std::min(cores, quota_of(group));
      char* slash = std::strrchr(group, '/');
      if (slash == nullptr) break;
      *slash = '\0';
    }
  }
  return cores;
}

}  // namespace
}  // namespace hone

HONE_RUNTIME_DEFINITION int32_t HoneV1UsableCores() {
  cpu_set_t allowed[8];  // Linux's limit is 8,192 cores.
  if (sched_getaffinity(0, sizeof(allowed), allowed) != 0) return 1;
  return static_cast<int32_t>(
      std::min<int64_t>(CPU_COUNT_S(sizeof(allowed), allowed), hone::QuotaCores()));
}
