#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/target/target.h"

// NVRTC is NVIDIA's run-time compiler, which needs no GPU. It is loaded when first used, so hone
// builds and runs without it. $HONE_NVRTC, if set, is the library's path. Otherwise it is looked
// for on the loader's path, then in CUDA toolkits and among Python's packages.
namespace hone::cuda {

struct NvrtcInfo {
  int version;  // This is 1000 * major + 10 * minor, as a driver gives its own.
  std::vector<int> compute_capabilities;
};

// Returns a FailedPrecondition that says what to install if the library cannot be loaded.
absl::StatusOr<NvrtcInfo> DescribeNvrtc();

// Holds what the assembler reports of a function.
struct Resources {
  int registers = 0;  // Each thread has this many.
  int spilled_bytes = 0;
};

struct Compiled {
  std::string ptx;
  std::string cubin;
  std::map<std::string, Resources> functions;  // The key is a function's name.
};

// Returns FailedPrecondition if NVRTC is missing or broken or does not know the target, and
// Internal, with the compiler's log, if it refuses the source. Calls may overlap.
absl::StatusOr<Compiled> CompileSource(const std::string& source, const Target& target);

}  // namespace hone::cuda
