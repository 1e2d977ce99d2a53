#pragma once

#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "builder_worker/user/c_kernel.h"
#include "common/schedule/template.h"
#include "hone/v1/types.pb.h"

namespace hone {

// Returns the compiler that this host has for each language of users' kernels, such as "gcc 12.2.0"
// for "C". It is empty for "CUDA", since records name NVRTC anyway. A host that cannot confine
// compilers has none, unless the source `is_trusted`.
std::map<std::string, std::string> FindSourceCompilers(bool is_trusted);

// Compiles users' own kernels, one at a time, in a process that has no other thread. `fixed` has
// the knobs' values. A source that does not compile is an InvalidArgument.
class UserCompiler {
 public:
  explicit UserCompiler(CompilerLimits limits) : limits_(limits) {}

  // The caller fills in the kernel's `compiler`.
  absl::StatusOr<v1::Kernel> Compile(const Workload& workload, const Template& fixed,
                                     const Target& target);
  absl::StatusOr<std::string> Show(const Workload& workload, const Template& fixed,
                                   const Target& target, v1::KernelForm form);

 private:
  // Also sets the kernel's symbol and the size of its constants.
  absl::StatusOr<UserBuild> Prepare(const Workload& workload, const Template& fixed,
                                    const Target& target, v1::Kernel& kernel);

  const CompilerLimits limits_;
  std::unique_ptr<Workspace> workspace_;  // It is made when it is first needed.
  CKernelCompiler c_compiler_;
};

}  // namespace hone
