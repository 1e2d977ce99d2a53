#pragma once

#include <span>

#include "absl/status/status.h"
#include "common/plan/plan.h"

namespace hone {

// Makes `loop` prefetch each cache line that `value` will load, over the `inner` loops, as many
// iterations later as the step says.
absl::Status AddPrefetches(const Step& step, const Value& value, Var loop,
                           std::span<const Var> inner, Plan& plan);

}  // namespace hone
