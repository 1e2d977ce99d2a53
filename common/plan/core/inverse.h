#pragma once

#include <optional>
#include <vector>

#include "common/value/value.h"
#include "common/workload/workload.h"

namespace hone {

// Says which element of a reader reads each element of its source.
struct Inverse {
  std::vector<Index> position;  // These are the reader's axes, in terms of the source's.
  // An element of the source is read only if all of these hold. None is left if all are read.
  std::vector<Condition> domain;
};

// Inverts a read. For a read of S[4*i + j] with j of extent 4, element n gives i = n // 4 and
// j = n % 4. For a read of S[i // 4, i % 4] with i of extent 10, element (a, b) gives i = 4*a + b,
// where that is below 10. Returns nullopt unless each index is a mixed-radix number whose digits
// are the reader's axes, or digits of those, and all of them together use each digit once.
std::optional<Inverse> Invert(const ValueNode& read, const Tensor& source, const Tensor& reader);

}  // namespace hone
