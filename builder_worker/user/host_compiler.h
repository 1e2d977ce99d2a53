#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "builder_worker/user/workspace.h"
#include "common/workload/user_kernel.h"

namespace hone {

// Says how the compilers of users' kernels are held in.
struct CompilerLimits {
  int64_t seconds = 0;
  int64_t memory_bytes = 0;
  // The source is that of the person who started the builder. It is then compiled even on a system
  // that cannot confine a compiler.
  bool is_trusted = false;
};

// An installed GCC or Clang.
struct HostCompiler {
  // Finds $HONE_CC or $HONE_CXX, or else the usual compiler of C or C++ on the PATH. The error is a
  // FailedPrecondition that says what to install.
  static absl::StatusOr<HostCompiler> Find(Language language);

  // Returns the folders of the compiler, its libraries and the system's headers.
  std::vector<std::string> Installation() const;

  // Runs the compiler in `folder`, which is within the workspace's job. Returns InvalidArgument
  // with its errors, ResourceExhausted if it passed its memory limit, or Aborted if it crashed.
  absl::Status Run(std::vector<std::string> arguments, const std::filesystem::path& folder,
                   const Workspace& workspace, const CompilerLimits& limits) const;

  std::filesystem::path program;
  bool is_clang = false;
  std::string name;  // It is like "gcc 12.2.0".
};

}  // namespace hone
