#pragma once

#include <string>

#include "hone/v1/types.pb.h"

namespace hone {

// A record keeps its whole template, most of which may not apply. This returns the steps that do
// apply, with each formula evaluated, below a comment that lists the knobs. A schedule that this
// release cannot read, such as a newer one's, comes back as it is.
std::string AppliedSteps(const v1::Record& record);

}  // namespace hone
