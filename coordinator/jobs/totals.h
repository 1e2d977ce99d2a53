#pragma once

#include "hone/v1/tuning.pb.h"

namespace hone {

// Fills in all that is derived from a job's progress: each task's `shown` record, the `totals` and
// the `estimates`. Clients print these, and work out none of them.
void AddTotals(v1::Job& job);

}  // namespace hone
