#pragma once

#include "common/workload/workload.h"

namespace hone::rewrite {

// Returns the workload with all its float stages and arithmetic in f64, and its inputs and
// constants as they are. A variant and its original then agree to nearly all of f64's digits.
Workload InF64(Workload workload);

}  // namespace hone::rewrite
