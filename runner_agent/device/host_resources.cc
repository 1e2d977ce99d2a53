#include "runner_agent/device/host_resources.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace hone {
namespace {

constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

// Returns the number that follows the word `key` in a file, or that starts it if `key` is empty.
int64_t NumberIn(const std::string& path, const std::string& key, int64_t otherwise) {
  std::ifstream file(path);
  std::string word;
  while (word != key && file >> word) {
  }
  int64_t number = 0;
  return file >> number ? number : otherwise;
}

struct Cgroup {
  std::string folder;
  bool is_version_2;
};

// Lists the groups in which `controller` may limit this process.
std::vector<Cgroup> CgroupsOf(const std::string& controller, const std::string& root) {
  std::vector<Cgroup> groups;
  std::ifstream lines(root + "/proc/self/cgroup");
  for (std::string line; std::getline(lines, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const bool is_version_2 = fields[1].empty();
    if (!is_version_2 && ("," + fields[1] + ",").find("," + controller + ",") == line.npos)
      continue;
    const std::string mount = root + "/sys/fs/cgroup" + (is_version_2 ? "" : "/" + controller);
    for (std::string path = fields[2] == "/" ? "" : fields[2];; path.resize(path.rfind('/'))) {
      groups.push_back({mount + path, is_version_2});
      if (path.find('/') == path.npos) break;
    }
  }
  return groups;
}

double StolenSeconds(const Cores& cores, const std::string& root) {
  constexpr size_t kStealColumn = 8;
  double ticks = 0;
  std::ifstream lines(root + "/proc/stat");
  for (std::string line; std::getline(lines, line) && line.starts_with("cpu");) {
    const std::vector<absl::string_view> columns = absl::StrSplit(line, ' ', absl::SkipEmpty());
    int core = 0;
    double stolen = 0;
    if (columns.size() > kStealColumn && absl::SimpleAtoi(columns[0].substr(3), &core) &&
        std::ranges::binary_search(cores, core) &&
        absl::SimpleAtod(columns[kStealColumn], &stolen)) {
      ticks += stolen;
    }
  }
  return ticks / static_cast<double>(sysconf(_SC_CLK_TCK));
}

}  // namespace

int64_t AvailableHostBytes(const std::string& root) {
  constexpr int64_t kKiB = 1024;
  int64_t bytes = kKiB * NumberIn(root + "/proc/meminfo", "MemAvailable:", kUnlimited / kKiB);
  for (const auto& [folder, is_version_2] : CgroupsOf("memory", root)) {
    const char* limit = is_version_2 ? "/memory.max" : "/memory.limit_in_bytes";
    // Cached files can be reclaimed, so only anonymous and shared memory count as used.
    const std::string usage = folder + "/memory.stat";
    bytes = std::min(bytes, NumberIn(folder + limit, "", kUnlimited) -
                                NumberIn(usage, is_version_2 ? "anon" : "total_rss", 0) -
                                NumberIn(usage, is_version_2 ? "shmem" : "total_shmem", 0));
  }
  return std::max<int64_t>(bytes, 0);
}

double WithheldCpuSeconds(const Cores& cores, const std::string& root) {
  double seconds = StolenSeconds(cores, root);
  for (const auto& [folder, is_version_2] : CgroupsOf("cpu", root)) {
    const char* key = is_version_2 ? "throttled_usec" : "throttled_time";
    const double unit = is_version_2 ? 1e-6 : 1e-9;
    seconds += unit * static_cast<double>(NumberIn(folder + "/cpu.stat", key, 0));
  }
  return seconds;
}

}  // namespace hone
