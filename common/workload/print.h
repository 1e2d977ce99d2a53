#pragma once

#include <string>

#include "common/workload/workload.h"

namespace hone {

// Source text, with parameters filled in, that parses to a workload with the same key and names.
// It has casts that the source did not, so no name may hide a type, and an expression near the
// limit on nesting may pass it.
std::string PrintWorkload(const Workload& workload);

}  // namespace hone
