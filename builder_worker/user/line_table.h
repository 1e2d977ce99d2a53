#pragma once

#include <string>
#include <vector>

#include "common/workload/user_kernel.h"
#include "hone/v1/types.pb.h"

namespace hone {

// Returns Kernel.lines for a shared object that was compiled from `files` with line numbers. Code
// that was inlined from a system's header counts as the user's line that called it.
std::vector<v1::Kernel::Line> LineTableOf(const std::string& shared_object,
                                          const KernelFiles& files);

}  // namespace hone
