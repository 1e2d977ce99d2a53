#include "client/cli/doctor/disturbances.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <iterator>
#include <set>
#include <sstream>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace hone {
namespace {

// The kernel counts time in hundredths of a second, so a short look sees little less.
constexpr double kNoticeableShare = 0.1;

v1::Finding Fine(const char* check, const std::string& detail) {
  v1::Finding finding;
  finding.set_check(check);
  finding.set_verdict(v1::Finding::VERDICT_OK);
  finding.set_detail(detail);
  return finding;
}

v1::Finding Disturbing(const char* check, const std::string& detail, const std::string& advice) {
  v1::Finding finding = Fine(check, detail);
  finding.set_verdict(v1::Finding::VERDICT_WARNING);
  finding.set_advice(advice);
  return finding;
}

// Empty if there is no such file, as for much of /sys in a virtual machine.
std::string FirstLine(const HostView& host, const std::string& path) {
  std::ifstream file(host.root / path);
  std::string line;
  std::getline(file, line);
  return line;
}

std::string OfCore(const HostView& host, int core, const char* name) {
  return FirstLine(host, absl::StrCat("sys/devices/system/cpu/cpu", core, "/", name));
}

v1::Finding Quota(const HostView& host) {
  if (host.usable_cores >= std::ssize(host.cores)) {
    return Fine("quota", "no CPU quota keeps any of cores " + CoresText(host.cores) + " unused");
  }
  return Disturbing("quota",
                    absl::StrFormat("a CPU quota allows only %d of %d cores, and pauses what "
                                    "passes it",
                                    host.usable_cores, host.cores.size()),
                    "give the container whole cores (a cpuset) in place of a quota");
}

v1::Finding Governor(const HostView& host) {
  std::set<std::string> governors;
  for (const int core : host.cores)
    governors.insert(OfCore(host, core, "cpufreq/scaling_governor"));
  governors.erase("");
  if (governors.empty()) return Fine("governor", "this system does not set the clock's speed");
  if (governors == std::set<std::string>{"performance"}) return Fine("governor", "performance");
  return Disturbing("governor",
                    absl::StrJoin(governors, ", ") + ": the clock's speed follows the load",
                    "run `cpupower frequency-set -g performance` as root");
}

v1::Finding Boost(const HostView& host) {
  if (FirstLine(host, "sys/devices/system/cpu/cpufreq/boost") == "1") {
    return Disturbing("boost", "the clock's speed follows the temperature",
                      "write 0 to /sys/devices/system/cpu/cpufreq/boost, unless production boosts");
  }
  if (FirstLine(host, "sys/devices/system/cpu/intel_pstate/no_turbo") == "0") {
    return Disturbing(
        "boost", "the clock's speed follows the temperature",
        "write 1 to /sys/devices/system/cpu/intel_pstate/no_turbo, unless production boosts");
  }
  return Fine("boost", "off, or not this system's to set");
}

v1::Finding Siblings(const HostView& host) {
  Cores firsts;
  std::set<std::string> seen;
  for (const int core : host.cores) {
    const std::string siblings = OfCore(host, core, "topology/thread_siblings_list");
    if (siblings.empty() || seen.insert(siblings).second) firsts.push_back(core);
  }
  if (firsts == host.cores) return Fine("smt", "no two of the cores share a physical one");
  return Disturbing(
      "smt",
      absl::StrFormat("the %d cores are threads of %d physical ones", host.cores.size(),
                      firsts.size()),
      absl::StrCat("use one of each: `taskset -c ", CoresText(firsts), " hone ...`, or --cores"));
}

v1::Finding Hybrid(const HostView& host) {
  const Cores slow = ParseCores(FirstLine(host, "sys/devices/cpu_atom/cpus")).value_or(Cores());
  Cores fast;
  std::ranges::set_difference(host.cores, slow, std::back_inserter(fast));
  if (fast.empty() || fast == host.cores) return Fine("hybrid", "the cores are of one kind");
  return Disturbing(
      "hybrid", "performance and efficiency cores are mixed",
      absl::StrCat("use one kind: `taskset -c ", CoresText(fast), " hone ...`, or --cores"));
}

struct Ticks {
  double busy = 0;
  double stolen = 0;  // By other virtual machines.
  double all = 0;
};

Ticks ReadTicks(const HostView& host) {
  Ticks ticks;
  std::ifstream file(host.root / "proc/stat");
  for (std::string line; std::getline(file, line) && line.starts_with("cpu");) {
    std::istringstream words(line);
    std::string name;
    words >> name;
    int core = 0;
    if (!absl::SimpleAtoi(name.substr(3), &core) || !std::ranges::binary_search(host.cores, core)) {
      continue;
    }
    std::array<double, 8> counts{};
    for (double& count : counts) words >> count;
    const auto [user, nice, system, idle, waiting, interrupts, soft_interrupts, stolen] = counts;
    const double busy = user + nice + system + interrupts + soft_interrupts;
    ticks = {ticks.busy + busy, ticks.stolen + stolen, ticks.all + busy + stolen + idle + waiting};
  }
  return ticks;
}

v1::Finding Load(const HostView& host) {
  const Ticks before = ReadTicks(host);
  host.wait();
  const Ticks after = ReadTicks(host);
  const double all = std::max(after.all - before.all, 1.0);
  const double busy = (after.busy - before.busy) / all;
  const double stolen = (after.stolen - before.stolen) / all;
  const std::string detail =
      absl::StrFormat("other programs use %.0f%% of the cores, and other virtual machines %.0f%%",
                      100 * busy, 100 * stolen);
  // One busy core of many is a small share, and holds up every kernel that uses them all.
  const double busy_cores = (busy + stolen) * static_cast<double>(host.cores.size());
  if (busy + stolen < kNoticeableShare && busy_cores < 0.5) return Fine("load", detail);
  return Disturbing("load", detail, "stop them, or tune on other cores or another host");
}

v1::Finding HugePages(const HostView& host) {
  const std::string setting = FirstLine(host, "sys/kernel/mm/transparent_hugepage/enabled");
  if (!absl::StrContains(setting, "[never]")) return Fine("huge_pages", "not turned off");
  return Disturbing("huge_pages", "turned off, so large kernels are slower and vary more",
                    "write madvise to /sys/kernel/mm/transparent_hugepage/enabled");
}

}  // namespace

std::vector<v1::Finding> FindDisturbances(const HostView& host) {
  return {Quota(host),  Governor(host), Boost(host),    Siblings(host),
          Hybrid(host), Load(host),     HugePages(host)};
}

}  // namespace hone
