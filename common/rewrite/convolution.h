#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "common/index/index.h"
#include "common/workload/workload.h"

namespace hone::rewrite {

// A window pairs one of a stage's own axes with a reduced one. The data depends on the two only
// through `stride*output + dilation*tap`, and the filter does not depend on `output`.
struct Window {
  Var output;
  Var tap;
  int64_t stride;
  int64_t dilation;
};

// A longer step than this is no stride or dilation, and could make an index overflow.
inline constexpr int64_t kLongestStep = 1 << 16;

// Returns whether `expr` stays the same when the window's position does.
bool Slides(const Expr& expr, const std::vector<Axis>& axes, const Window& window);

// A sum of float products, seen as a filter that slides over data.
struct Convolution {
  // These are the stage's axes, the reduced ones last. An axis that runs through groups of
  // channels is two axes here, and a tap that runs backwards is reversed.
  std::vector<Axis> axes;
  int rank;
  std::vector<Index> position;  // This gives the first `rank` axes in terms of the stage's own.
  Expr data;
  Expr filter;
  // If this is set, it is a condition on the axes, and the term is zero wherever it fails.
  Expr guard;
  std::vector<Window>
      windows;  // There is at least one, and they are in the order of their outputs.

  // Returns `value` where the guard holds, and zero elsewhere.
  Expr Guarded(const Expr& value) const;
};

// Returns the stage as a convolution, if its structure is that of one.
std::optional<Convolution> FindConvolution(const Workload& workload, TensorId id);

}  // namespace hone::rewrite
