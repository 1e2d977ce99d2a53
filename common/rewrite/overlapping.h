#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "common/rewrite/convolution.h"
#include "common/workload/workload.h"

// This file finds the windows of stride 1 in a convolution, and the zeros that lie between their
// inputs if it is a transposed one.

namespace hone::rewrite {

// The inputs of a window that may be other than zero: `count` of them, `period` apart, from
// position `first` on. If a size sets the window's length, `count` is the greatest that it can be.
struct Inputs : Window {
  int64_t first;
  int64_t period;
  int64_t count;
};

struct Overlapping {
  Convolution convolution;
  std::vector<Inputs> windows;
  std::vector<Var> rows;     // These own axes are the windows' outputs, or others of the data's.
  std::vector<Var> columns;  // Only the filter varies along these own axes.
  std::vector<Var> terms;    // These reduced axes are no window's taps.

  int64_t Extent(Var axis) const { return convolution.axes[axis].extent; }
  double Size(const std::vector<Var>& axes) const {
    double size = 1;
    for (const Var axis : axes) size *= static_cast<double>(Extent(axis));
    return size;
  }
  const Inputs* WindowOf(Var axis) const {
    const auto found = std::ranges::find_if(
        windows, [&](const Inputs& w) { return w.output == axis || w.tap == axis; });
    return found == windows.end() ? nullptr : &*found;
  }
  // Returns the axes of the products: the rows, the taps and the columns. Where the stage has its
  // columns first, as NCHW does, they are in the reverse order, so that nothing is transposed.
  std::vector<Var> Order() const {
    const bool columns_first = !columns.empty() && columns.back() < rows.back();
    std::vector<Var> order = columns_first ? columns : rows;
    for (const Inputs& window : windows) order.push_back(window.tap);
    const std::vector<Var>& last = columns_first ? rows : columns;
    order.insert(order.end(), last.begin(), last.end());
    return order;
  }
};

// Returns InvalidArgument, with a reason that can follow the stage's name, if it has no such
// window.
absl::StatusOr<Overlapping> FindOverlapping(const Workload& workload, TensorId stage);

}  // namespace hone::rewrite
