#include "runner_agent/cpu/host_memory.h"

#include <algorithm>
#include <fstream>
#include <limits>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace hone {
namespace {

constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

// The number that follows the word `key` in a file, or that starts it if `key` is empty.
int64_t NumberIn(const std::string& path, const std::string& key, int64_t otherwise) {
  std::ifstream file(path);
  std::string word;
  while (word != key && file >> word) {
  }
  int64_t number = 0;
  return file >> number ? number : otherwise;
}

struct CgroupFiles {
  const char* mount;
  const char* limit;
  const char* anonymous;  // This and the next are the keys of what cannot be reclaimed.
  const char* shared;
};
constexpr CgroupFiles kVersion1 = {"/sys/fs/cgroup/memory", "/memory.limit_in_bytes", "total_rss",
                                   "total_shmem"};
constexpr CgroupFiles kVersion2 = {"/sys/fs/cgroup", "/memory.max", "anon", "shmem"};

int64_t RoomInCgroup(const std::string& root, const CgroupFiles& files, std::string group) {
  int64_t room = kUnlimited;
  while (true) {
    const std::string folder = absl::StrCat(root, files.mount, group);
    const std::string usage = folder + "/memory.stat";
    room =
        std::min(room, NumberIn(folder + files.limit, "", kUnlimited) -
                           NumberIn(usage, files.anonymous, 0) - NumberIn(usage, files.shared, 0));
    const size_t slash = group.rfind('/');
    if (slash == std::string::npos) return room;
    group.resize(slash);
  }
}

}  // namespace

int64_t AvailableHostBytes(const std::string& root) {
  constexpr int64_t kKiB = 1024;
  int64_t bytes = kKiB * NumberIn(root + "/proc/meminfo", "MemAvailable:", kUnlimited / kKiB);
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() == 3 && (fields[1].empty() || absl::StrContains(fields[1], "memory"))) {
      bytes =
          std::min(bytes, RoomInCgroup(root, fields[1].empty() ? kVersion2 : kVersion1, fields[2]));
    }
  }
  return std::max<int64_t>(bytes, 0);
}

}  // namespace hone
