#pragma once

#include <span>
#include <string>
#include <vector>

#include "common/plan/plan.h"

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

enum class CopySpeed : uint8_t {
  kOnce,  // Runs in `prepare`, so small code counts for more than fast code.
  kSerial,
  kParallel,
};

// A nest, with loops of its own, that makes the copy in `buffer` on a CPU. It follows the order of
// the source and works by vectors, which it transposes if source and copy are contiguous along
// different loops.
Nest MakeCopyNest(const Copy& copy, BufferId buffer, CopySpeed speed, const Target& target,
                  Plan& plan);

}  // namespace hone
