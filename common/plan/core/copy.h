#pragma once

#include <span>
#include <string>
#include <vector>

#include "common/plan/core/plan.h"

namespace hone {

// The elements of a value that some loops go through, stored densely in the order of those loops.
struct Copy {
  std::string name;
  Value value;
  std::vector<Var> loops;
  std::vector<Condition> domain;
};

// What must be copied of `value` to serve the `inner` loops of a nest with this domain.
Copy CopyFor(std::string name, const Value& value, std::span<const Var> inner,
             std::span<const Condition> domain);

// The position among dense storage in the order of `loops`, and the size of that storage.
Index DenseOffset(const Plan& plan, std::span<const Var> loops);
double DenseSize(const Plan& plan, std::span<const Var> loops);

}  // namespace hone
