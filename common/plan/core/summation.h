#pragma once

#include <cstdint>

#include "common/workload/type.h"

// These limits keep an f32 sum of any length within 1e-4 of the sum of its terms' magnitudes.
//
// Each addition that a term goes through may lose 2^-24 of the sum, so no term may go through more
// than 1,677 of them. A term is added into an accumulator, and then may go through three more
// levels: the accumulator's subtotals, a buffer of partial sums, and the shares of several threads.
// The limits here allow 1,280 + 3 * 110 additions. The remaining 67 are enough to combine a tile's
// registers, lanes and warps.
namespace hone {

// After this many additions, an accumulator must move to a subtotal and start again from zero.
inline constexpr int64_t kLongestAccumulation = 1280;

// Returns the type in which to add up `parts` partial sums of `type` at one of the later levels.
// More than 110 parts of f32 are added in f64.
inline Type TypeForParts(Type type, double parts) {
  constexpr double kMostSingleParts = 110;
  return type == Type::kF32 && parts > kMostSingleParts ? Type::kF64 : type;
}

}  // namespace hone
