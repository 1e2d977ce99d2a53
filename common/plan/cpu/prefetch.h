#pragma once

#include <span>

#include "absl/status/status.h"
#include "common/plan/core/plan.h"

namespace hone {

// Makes the loop `loops[depth - 1]` prefetch each cache line that `value` will load N iterations
// later, where N is the step's number. If all iterations of that loop load the same block, each
// prefetches a part of the block N blocks further on instead.
absl::Status AddPrefetches(const Step& step, const Value& value, std::span<const Var> loops,
                           int depth, Plan& plan);

}  // namespace hone
