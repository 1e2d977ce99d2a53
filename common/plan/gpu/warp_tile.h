#pragma once

#include "absl/status/status.h"
#include "common/plan/core/plan.h"

namespace hone {

// Orders the tile's loops and the term's factors as the reduction's instruction takes them: rows,
// columns and then depth. Refuses `step`, which names the instruction, if no order fits.
absl::Status ArrangeWarpTile(const Step& step, Nest& nest, const Plan& plan);

}  // namespace hone
