#include "common/rewrite/convolution.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "common/rewrite/reads.h"
#include "common/workload/nodes.h"

namespace hone::rewrite {
namespace {

std::vector<Read> ReadsIn(const Expr& expr, const std::vector<Axis>& axes) {
  return ReadsOf({.axes = axes, .body = expr});
}

// Replaces the axes with `axes`, in which the old ones have these values.
void Reindex(Convolution& found, std::span<const Index> values, std::vector<Axis> axes) {
  for (Expr* part : {&found.data, &found.filter, &found.guard}) {
    if (*part) *part = SubstituteAxes(*part, values, axes);
  }
  found.axes = std::move(axes);
}

// Returns the axes with so much room on the window's two that no test of a border is simplified
// away.
std::vector<Axis> Widened(std::vector<Axis> axes, const Window& window) {
  const int64_t reach =
      (window.stride * axes[window.output].extent) + (window.dilation * axes[window.tap].extent);
  axes[window.output] = axes[window.tap] = {.extent = 2 * reach};
  return axes;
}

// Adds the window that `index` makes of these two axes, if it makes one.
void TryWindow(Convolution& found, const Index& index, Var output, Var tap) {
  const int64_t step = index.Stride(tap).value_or(0);
  const Window window{output, tap, index.Stride(output).value_or(0), std::abs(step)};
  const auto shares_an_axis = [&](const Window& w) { return w.output == output || w.tap == tap; };
  if (window.stride <= 0 || step == 0 || std::max(window.stride, window.dilation) > kLongestStep ||
      UsesAxis(*found.filter, output) || !UsesAxis(*found.filter, tap) ||
      std::ranges::any_of(found.windows, shares_an_axis)) {
    return;
  }
  Convolution with = found;
  if (step < 0) {
    std::vector<Index> values = AxisIndices(static_cast<int>(found.axes.size()));
    values[tap] = Index(found.axes[tap].extent - 1) - values[tap];
    Reindex(with, values, found.axes);
  }
  if (!Slides(with.Guarded(with.data), with.axes, window)) return;
  with.windows.push_back(window);
  found = std::move(with);
}

// Splits each axis of which the data uses only a quotient, as a grouped convolution's does.
void SplitGroups(Convolution& found) {
  for (const Read& read : ReadsIn(found.data, found.axes)) {
    for (const std::optional<Index>& index : read.indices) {
      const std::optional<AxisSplit> split = index ? FindSplit(*index, found.axes) : std::nullopt;
      if (!split || split->axis >= found.rank || !UsesAxis(*found.filter, split->axis)) continue;
      const auto [axis, inner] = *split;
      std::vector<Axis> axes = found.axes;
      axes.insert(axes.begin() + axis, {"g", axes[axis].extent / inner});
      axes[axis + 1].extent = inner;
      std::vector<Index> values = AxisIndices(static_cast<int>(axes.size()));
      values[axis + 1] = values[axis + 1] + values[axis] * inner;
      values.erase(values.begin() + axis);
      Reindex(found, values, std::move(axes));
      const Index whole = found.position[axis];
      found.position[axis] = FloorMod(whole, inner);
      found.position.insert(found.position.begin() + axis, FloorDiv(whole, inner));
      ++found.rank;
      return;
    }
  }
}

}  // namespace

bool Slides(const Expr& expr, const std::vector<Axis>& axes, const Window& window) {
  const std::vector<Axis> wide = Widened(axes, window);
  const auto shifted = [&](Var axis, int64_t by) {
    std::vector<Index> values = AxisIndices(static_cast<int>(axes.size()));
    values[axis] = values[axis] + by;
    return StructureOf(*SubstituteAxes(expr, values, wide));
  };
  return shifted(window.output, window.dilation) == shifted(window.tap, window.stride);
}

Expr Convolution::Guarded(const Expr& value) const {
  if (!guard) return value;
  return MakeOperation(Op::kSelect, {guard, value, MakeConstant(FromInteger(0, value->type))});
}

std::optional<Convolution> FindConvolution(const Workload& workload, TensorId id) {
  const Tensor& tensor = workload.tensors[id];
  const Stage& stage = *tensor.stage;
  if (stage.reduction != Op::kAdd || !IsFloat(stage.body->type)) return std::nullopt;
  Expr product = stage.body;
  Expr guard;
  if (product->Is(Op::kSelect) && !SummaryOf(product->operands[0]).has_read &&
      IsConstant(*product->operands[2]) && product->operands[2]->real == 0) {
    guard = product->operands[0];
    product = product->operands[1];
  }
  const auto sized = [](const Axis& axis) { return axis.length.has_value(); };
  if (!product->Is(Op::kMul) ||
      std::ranges::any_of(std::span(stage.axes).subspan(tensor.rank()), sized)) {
    return std::nullopt;
  }

  for (const int side : {0, 1}) {
    Convolution found{stage.axes,
                      tensor.rank(),
                      AxisIndices(tensor.rank()),
                      product->operands[side],
                      product->operands[1 - side],
                      guard};
    Reindex(found, AxisIndices(static_cast<int>(stage.axes.size())), stage.axes);
    SplitGroups(found);
    for (const Read& read : ReadsIn(found.data, found.axes)) {
      for (const std::optional<Index>& index : read.indices) {
        const std::vector<Var> vars = index ? index->Vars() : std::vector<Var>();
        if (vars.size() == 2 && vars[0] < found.rank && vars[1] >= found.rank) {
          TryWindow(found, *index, vars[0], vars[1]);
        }
      }
    }
    // A rewrite reads the filter outside the guard, so it must be in range there too.
    const auto in_range = [&](const Read& read) {
      const Tensor& source = workload.tensors[read.tensor()];
      for (int axis = 0; axis < source.rank(); ++axis) {
        if (!read.indices[axis] || !read.Proves(*read.indices[axis], source.Length(axis)))
          return false;
      }
      return true;
    };
    if (found.windows.empty()) continue;
    if (guard && !std::ranges::all_of(ReadsIn(found.filter, found.axes), in_range)) continue;
    std::ranges::sort(found.windows, {}, &Window::output);
    return found;
  }
  return std::nullopt;
}

}  // namespace hone::rewrite
