#pragma once

#include "hone/v1/tuning.pb.h"

namespace hone {

// Fills in all that is derived from a job's progress: each task's `shown` record, the `totals` and
// the `estimates`. Clients print these, and work out none of them.
void AddTotals(v1::Job& job);

// Returns the time of `record` on the scale of the time that was measured for `best`. The two may
// have been measured while the machine ran at different speeds, but their ranks are comparable.
double SecondsBeside(const v1::Record& record, const v1::Record& best);

}  // namespace hone
