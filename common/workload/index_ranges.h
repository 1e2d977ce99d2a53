#pragma once

#include "common/workload/workload.h"

namespace hone {

// Gives each integer input and const that is used as an index, and has no stated range, the range
// of the shortest axis that it indexes. A use through elementwise integer stages counts.
void ImplyIndexRanges(Workload& workload);

}  // namespace hone
