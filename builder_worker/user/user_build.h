#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "builder_worker/user/host_compiler.h"
#include "builder_worker/user/workspace.h"
#include "common/kernel/cuda_image.h"
#include "common/schedule/schedule.h"
#include "common/target/target.h"
#include "common/workload/user_kernel.h"

namespace hone {

// All that decides one build of a user's kernel, whatever its language.
struct UserBuild {
  const UserKernel& kernel() const { return *workload.user_kernel; }

  // Returns the directive that makes the next line count as this line of the user's file.
  std::string AtLine(int line) const {
    return absl::StrCat("\n#line ", line, " \"", absl::Utf8SafeCEscape(kernel().files.name),
                        "\"\n");
  }

  const Workload& workload;
  const Target& target;
  const Workspace& workspace;
  const CompilerLimits& limits;
  std::string symbol;
  std::string macros;  // This has a `#define` line for each parameter and knob.
  UserLaunch launch;
  // A kernel's `run` has no const tensors, so `prepare` copies them. This has each one's offset in
  // the kernel's constants, by TensorId.
  std::map<TensorId, int64_t> constant_offsets;
};

}  // namespace hone
