#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "client/onnx/workload_writer.h"

namespace hone::importer {

// A matrix of weights that are kept as unsigned codes of 2, 4 or 8 bits. Each column is cut into
// blocks of rows, and a weight is its code, less its block's zero point, times its block's scale.
struct BlockedWeights {
  // Returns the text of a number, given the texts of a row or a block, and of a column.
  using Reader = std::function<std::string(const std::string& row, const std::string& column)>;

  int64_t depth;
  int64_t width;
  int64_t block;  // This is a multiple of 8. The last block may be cut short.
  int64_t bits;
  Reader code;   // It gives an i32.
  Reader scale;  // It gives an f32.
  // It gives a u8 or an f32. If it is null, all blocks have the zero point `common_zero`.
  Reader zero;
  int64_t common_zero = 0;
};

enum class ActivationBits : uint8_t { kAll, kEight };

// Multiplies the rows of `x` by the weights, which are never widened in memory. The sum has two
// stages: one adds up a run of at most 32 products within a block, and the next scales those sums.
// With kEight, each such run of `x` is first rounded to 8 bits, with a scale of its own.
const Value& BlockedProduct(WorkloadWriter& writer, const Value& x, const BlockedWeights& weights,
                            ActivationBits activations);

}  // namespace hone::importer
