#pragma once

#include "common/workload/expr.h"

namespace hone {

// Returns what one evaluation of `op` costs a CPU, where an addition costs 1.
double OperationCost(Op op, Type type);

}  // namespace hone
