#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace hone {

// Lists logical CPUs by the operating system's numbers, in ascending order.
using Cores = std::vector<int>;

// Returns the calling thread's affinity mask.
Cores AllowedCores();

// Reads a list such as "0-3,8". Returns InvalidArgument if it is malformed.
absl::StatusOr<Cores> ParseCores(std::string_view text);
std::string CoresText(const Cores& cores);

// Confines the calling thread, and the threads and processes that it starts later, to `cores`.
// Returns InvalidArgument unless the thread may use them all.
absl::Status PinToCores(const Cores& cores);

// RunsOf cuts a list of cores into runs of consecutive numbers.
struct CoreRun {
  int first;
  int count;
};
std::vector<CoreRun> RunsOf(const Cores& cores);

}  // namespace hone
