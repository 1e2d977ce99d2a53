#pragma once

#include <list>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "builder_worker/user/user_build.h"
#include "hone/v1/types.pb.h"

namespace hone {

// Compiles users' C and C++ kernels with the host's compilers. Errors are as for HostCompiler::Run.
//
// Reading <immintrin.h> or a C++ header takes far longer than compiling most kernels. So the system
// headers at the top of a file come before the macros of its knobs, and are precompiled once they
// are needed a second time.
class CKernelCompiler {
 public:
  // Sets the kernel's code, lines and OpenMP runtime.
  absl::Status Compile(const UserBuild& build, v1::Kernel& kernel);
  absl::StatusOr<std::string> Assembly(const UserBuild& build);

 private:
  struct Preamble {
    std::string identity;  // This has the compiler, its flags and the headers.
    std::filesystem::path folder;
    int uses = 0;
  };

  // Returns the contents of the compiler's output file. `more` are flags that choose its kind.
  absl::StatusOr<std::string> Translate(const UserBuild& build,
                                        const std::vector<std::string>& more);
  Preamble& PreambleFor(const std::string& identity, const Workspace& workspace);

  std::map<Language, HostCompiler> compilers_;
  std::list<Preamble> preambles_;  // The last to be used comes first.
  int preambles_made_ = 0;
};

}  // namespace hone
