#pragma once

#include <string>

#include "common/workload/workload.h"

namespace hone {

// Returns source text, with parameters filled in, that parses to a workload with the same key and
// names. The text has casts that the original did not. So no tensor may have a type's name, and an
// expression that is near the limit on nesting may pass it. A size that nothing uses is left out.
std::string PrintWorkload(const Workload& workload);

}  // namespace hone
