#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/workload/workload.h"

namespace hone {

// A parsed einsum equation that has been checked against its operands' shapes.
struct Einsum {
  // In `operands`, this marks a dimension of extent 1 that is broadcast along a longer axis, and so
  // is always read at index 0.
  static constexpr int kBroadcast = -1;

  // There is one axis for each letter, named by that letter, and one for each dimension of "...",
  // named dim0, dim1 and so on.
  std::vector<Axis> axes;
  // operands[i][d] is the position in `axes` of dimension d of operand i.
  std::vector<std::vector<int>> operands;
  // output[d] is the position in `axes` of the output's dimension d. All other axes are summed.
  std::vector<int> output;
};

// Parses an equation as NumPy does, such as "ij,jk->ik", "ij,jk" or "...ii->...i". Returns
// InvalidArgument if it is malformed, too large, or does not fit `shapes`.
absl::StatusOr<Einsum> ParseEinsum(std::string_view equation,
                                   std::span<const std::vector<int64_t>> shapes);

// Returns the source of a workload that computes the einsum. Its inputs are In0, In1 and so on, all
// of `type`, and its output is Out. Operands are multiplied two at a time, the cheapest pair first.
// Arithmetic on f16 and bf16 runs in f32 and is rounded once; on i8 and u8 it runs in i32, which is
// then the output's type.
absl::StatusOr<std::string> EinsumSource(std::string_view equation,
                                         std::span<const std::vector<int64_t>> shapes, Type type);

}  // namespace hone
