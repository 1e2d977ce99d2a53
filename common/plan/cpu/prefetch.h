#pragma once

#include <span>

#include "absl/status/status.h"
#include "common/plan/core/plan.h"

namespace hone {

// Makes the last of the first `depth` loops prefetch each cache line that `value` will load, as
// many iterations later as the step says. Where that loop loads the same block again and again, its
// iterations share out a later block among them.
absl::Status AddPrefetches(const Step& step, const Value& value, std::span<const Var> loops,
                           int depth, Plan& plan);

}  // namespace hone
