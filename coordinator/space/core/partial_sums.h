#pragma once

#include <vector>

#include "common/workload/workload.h"

namespace hone::space {

// A sum in two stages, as a product with block-quantised weights has. `parts` adds up short runs of
// products, and `total`, its only reader, adds up a term for each of those runs.
struct PartialSums {
  TensorId parts;
  TensorId total;
  std::vector<int> axes;  // Each own axis of `parts` follows this axis of `total`.
};

std::vector<PartialSums> FindPartialSums(const Workload& workload);

}  // namespace hone::space
