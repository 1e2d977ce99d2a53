#pragma once

#include <string>

#include "common/workload/workload.h"

namespace hone {

// Source text, with parameters filled in, that parses to a workload with the same key and names.
// No name may hide a type or a function, since the text has casts that the source did not.
std::string PrintWorkload(const Workload& workload);

}  // namespace hone
