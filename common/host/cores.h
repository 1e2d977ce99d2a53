#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace hone {

// Logical CPUs by the operating system's numbers, ascending.
using Cores = std::vector<int>;

// The calling thread's affinity mask.
Cores AllowedCores();

// Reads a list such as "0-3,8". InvalidArgument if it is malformed.
absl::StatusOr<Cores> ParseCores(std::string_view text);
std::string CoresText(const Cores& cores);

// Confines the calling thread, and the threads and processes that it starts later, to `cores`.
// InvalidArgument unless it may use them all.
absl::Status PinToCores(const Cores& cores);

// The runs of consecutive numbers in `cores`.
struct CoreRun {
  int first;
  int count;
};
std::vector<CoreRun> RunsOf(const Cores& cores);

}  // namespace hone
