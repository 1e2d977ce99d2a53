#pragma once

#include <cstddef>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace hone {

// Calls `step` for each number below `count`, on all cores, and returns the error of the lowest
// number that failed. No step starts after an error. An interruption of the calling thread's work
// reaches the steps too.
absl::Status InParallel(size_t count, absl::FunctionRef<absl::Status(size_t)> step);

}  // namespace hone
