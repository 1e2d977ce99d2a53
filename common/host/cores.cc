#include "common/host/cores.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/base/check.h"

namespace hone {
namespace {

constexpr int kMaxCores = 8192;  // Linux cannot be configured for more.
using Mask = std::array<cpu_set_t, kMaxCores / CPU_SETSIZE>;

}  // namespace

Cores AllowedCores() {
  Mask mask{};
  HONE_CHECK(sched_getaffinity(0, sizeof(mask), mask.data()) == 0);
  const size_t count = CPU_COUNT_S(sizeof(mask), mask.data());
  Cores cores;
  for (int core = 0; cores.size() < count; ++core) {
    if (CPU_ISSET_S(core, sizeof(mask), mask.data())) cores.push_back(core);
  }
  return cores;
}

absl::StatusOr<Cores> ParseCores(std::string_view text) {
  std::set<int> cores;
  const std::vector<std::string> parts = absl::StrSplit(std::string(text), ',');
  for (const std::string& part : parts) {
    const std::vector<absl::string_view> ends = absl::StrSplit(part, '-');
    int first = 0;
    int last = 0;
    if (ends.size() > 2 || !absl::SimpleAtoi(ends.front(), &first) ||
        !absl::SimpleAtoi(ends.back(), &last) || first > last || last >= kMaxCores) {
      return absl::InvalidArgumentError(absl::StrCat(
          "'", std::string(text), "' is not a list of cores; write one like 0-3 or 0,2,8-11"));
    }
    for (int core = first; core <= last; ++core) cores.insert(core);
  }
  return Cores(cores.begin(), cores.end());
}

std::vector<CoreRun> RunsOf(const Cores& cores) {
  std::vector<CoreRun> runs;
  for (const int core : cores) {
    if (runs.empty() || runs.back().first + runs.back().count != core) runs.push_back({core, 0});
    ++runs.back().count;
  }
  return runs;
}

std::string CoresText(const Cores& cores) {
  std::string text;
  for (const auto& [first, count] : RunsOf(cores)) {
    absl::StrAppend(&text, text.empty() ? "" : ",", first);
    if (count > 1) absl::StrAppend(&text, "-", first + count - 1);
  }
  return text;
}

absl::Status PinToCores(const Cores& cores) {
  const Cores allowed = AllowedCores();
  if (!std::ranges::includes(allowed, cores)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "cannot use cores ", CoresText(cores), ": this process may use only ", CoresText(allowed)));
  }
  Mask mask{};
  for (const int core : cores) CPU_SET_S(core, sizeof(mask), mask.data());
  if (sched_setaffinity(0, sizeof(mask), mask.data()) != 0) {
    return absl::ErrnoToStatus(errno, "cannot use cores " + CoresText(cores));
  }
  return absl::OkStatus();
}

}  // namespace hone
