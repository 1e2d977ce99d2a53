#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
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
  std::vector<std::string> include_folders;  // CUDA's own headers are here, if they are installed.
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
  std::string entry;                           // This is the symbol of SourceOptions::entry.
};

struct SourceOptions {
  std::vector<std::string> flags;
  std::string entry;  // This names a kernel as C++ does, and so may instantiate a template.
  // This is given the step in which NVRTC reads the source and the headers, and must call it.
  std::function<absl::Status(absl::FunctionRef<absl::Status()>)> around_compile =
      [](absl::FunctionRef<absl::Status()> compile) { return compile(); };
};

// Returns FailedPrecondition if NVRTC is missing or broken or does not know the target, and
// Internal, with the compiler's log, if it refuses the source. Calls may overlap.
absl::StatusOr<Compiled> CompileSource(const std::string& source, const Target& target,
                                       const SourceOptions& more = {});

}  // namespace hone::cuda
