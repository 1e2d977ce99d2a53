#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/workload/workload.h"

namespace hone {

// An einsum equation that fits its operands' shapes.
struct Einsum {
  // In `operands`: a dimension of extent 1 that is read at 0, along an axis that is longer.
  static constexpr int kBroadcast = -1;

  // One for each letter, named by it, and for each dimension of "...", named dim0, dim1 and so on.
  std::vector<Axis> axes;
  std::vector<std::vector<int>> operands;  // For each dimension of each, a position in `axes`.
  std::vector<int> output;                 // Likewise. The other axes are summed.
};

// Reads an equation as NumPy does: "ij,jk->ik", "ij,jk", "...ii->...i". Every refusal is
// InvalidArgument.
absl::StatusOr<Einsum> ParseEinsum(std::string_view equation,
                                   std::span<const std::vector<int64_t>> shapes);

// The source of a workload with the inputs In0, In1 and so on, all of `type`, and the output Out.
// Operands are multiplied two at a time, the cheapest pair first. Arithmetic on f16 and bf16 runs
// in f32 and is rounded once; on i8 and u8 it runs in i32, which is then the output's type.
absl::StatusOr<std::string> EinsumSource(std::string_view equation,
                                         std::span<const std::vector<int64_t>> shapes, Type type);

}  // namespace hone
