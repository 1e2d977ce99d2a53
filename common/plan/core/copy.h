#pragma once

#include <span>
#include <string>
#include <vector>

#include "common/plan/core/plan.h"

namespace hone {

// A packed copy: `value` at each point of `loops` that meets `domain`, stored densely in the order
// of those loops.
struct Copy {
  std::string name;
  Value value;
  std::vector<Var> loops;
  std::vector<Condition> domain;
};

// Returns the copy of `value` that the `inner` loops of a nest with this `domain` need. Inner loops
// along which the value does not change are normally left out, so it is copied only once.
Copy CopyFor(std::string name, const Value& value, std::span<const Var> inner,
             std::span<const Condition> domain);

// Returns a copy that `prepare` can make, which knows no sizes. It has all that any call needs.
Copy ForAllSizes(Copy copy, const Plan& plan);

// DenseOffset returns the row-major position of a point of `loops`: 8*i + j, where j has extent 8.
// DenseSize returns the number of points, as a double so that it cannot overflow.
Index DenseOffset(const Plan& plan, std::span<const Var> loops);
double DenseSize(const Plan& plan, std::span<const Var> loops);

}  // namespace hone
