#pragma once

#include <vector>

#include "common/workload/workload.h"

namespace hone::rewrite {

// Returns, by TensorId, whether each tensor is of floats and depends on float data. Any other is
// computed from integers alone, and must stay exact at every level of arithmetic.
std::vector<bool> ReadsFloatData(const Workload& workload);

}  // namespace hone::rewrite
