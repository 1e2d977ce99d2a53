#pragma once

#include <vector>

#include "common/workload/workload.h"

// A transform is an elementwise stage with a formula for each value of one short axis, in which
// the formulas read the same elements, as those of a butterfly or of Winograd's algorithm do. It is
// fast only if one register tile computes all the cases.

namespace hone::space {

bool IsTransform(const Stage& stage);

// Returns the axes along which the stage has cases, its own and those of the `inlined` transforms
// that it reads. The result is empty unless the stage is a transform.
std::vector<int> CaseAxes(const Workload& workload, const Stage& stage,
                          const std::vector<bool>& inlined);

}  // namespace hone::space
