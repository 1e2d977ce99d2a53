// These operators work on an image's columns: a tensor that has, for each place of a sliding
// window, the pixels under each of its taps.

#include <algorithm>
#include <numeric>

#include "client/onnx/interpolation.h"
#include "client/onnx/node.h"
#include "client/onnx/stages.h"
#include "client/onnx/window.h"

namespace hone::importer {
namespace {

// Tap k of window i covers the position i * stride + k * dilation. Taps that are `count` apart
// cover the same positions, from windows that are `lag` apart, and are said to have one phase.
struct TapPhases {
  explicit TapPhases(const Window& window)
      : common(std::gcd(window.stride, window.dilation)),
        count(window.stride / common),
        lag(window.dilation / common) {
    while (inverse * lag % count != 1 % count) ++inverse;
  }

  // Returns the phase of the taps that cover a position, which must be a multiple of `common`.
  std::string Of(const std::string& position) const {
    return Remainder(Times(Quotient(position, common), inverse), count);
  }

  int64_t common;
  int64_t count;
  int64_t lag;
  int64_t inverse = 1;  // This times `lag` is 1, modulo `count`.
};

// The taps of each phase are added up first, which reads the columns in order and takes no more
// terms than overlap. The phases are then interleaved.
void Col2Im(Node& node) {
  WorkloadWriter& writer = node.writer;
  const Value& x = node.In(0);
  const Shape image = node.Extents(1);
  const Shape block = ShapeOf(node.Integers(2));
  Require(x.rank() == 3 && image.size() == block.size() && Elements(block) != 0 &&
              x.shape[1] % Elements(block) == 0,
          "the columns $0 do not hold blocks of $1 for an image of $2", Show(x.shape), Show(block),
          Show(image));
  const Shape shape = Joined({x.shape[0], x.shape[1] / Elements(block)}, image);
  const std::vector<Window> windows = SlidingWindows(node, shape, block, false);
  Shape places;
  for (const Window& w : windows) places.push_back(w.output);
  const Value& columns = Reshaped(writer, x, Joined(Joined(Part(shape, 0, 2), block), places));

  const size_t axes = windows.size();
  const Indices own = OwnAxes(columns.rank());
  Shape by_phase = columns.shape;
  Indices columns_at = own;
  Indices sums_at = own;
  Terms terms;
  std::string overlaps = "0 == 0";
  std::string covered = "0 == 0";
  for (size_t axis = 2; axis < 2 + axes; ++axis) {
    const Window& w = windows[axis - 2];
    const TapPhases phases(w);
    const std::string turn = terms.Add(Ceiling(w.size, phases.count));
    by_phase[axis] = std::min(phases.count, w.size);
    by_phase[axes + axis] = w.output + (w.size - 1) / phases.count * phases.lag;
    columns_at[axis] = Plus(own[axis], Times(turn, phases.count));
    columns_at[axes + axis] = Plus(own[axes + axis], Times(turn, -phases.lag));
    overlaps += Format(" and $0 < $1 and 0 <= $2 < $3", columns_at[axis], w.size,
                       columns_at[axes + axis], w.output);

    const std::string position = Plus(own[axis], w.before);
    sums_at[axis] = phases.Of(position);
    sums_at[axes + axis] = Quotient(
        w.dilation == 1 ? position : Plus(position, Times(sums_at[axis], -w.dilation)), w.stride);
    covered +=
        Format(" and $0 == 0 and $1 < $2 and 0 <= $3 < $4", Remainder(position, phases.common),
               sums_at[axis], by_phase[axis], sums_at[axes + axis], by_phase[axes + axis]);
  }
  const Value& sums = writer.Reduce(Op::kAdd, by_phase, terms,
                                    Format("$0 if $1 else 0", columns(columns_at), overlaps));
  node.Set(writer.Compute(shape, Format("$0 if $1 else 0", sums(sums_at), covered)));
}

// The image is sampled into columns, which are then multiplied by the filter.
void DeformConv(Node& node) {
  WorkloadWriter& writer = node.writer;
  const Value& x = node.In(0);
  const Value& filter = node.In(1);
  const int64_t groups = GroupsOf(node, x, filter);
  const int64_t offset_groups = node.Int("offset_group", 1);
  Require(filter.shape[1] * groups == x.shape[1], "the weights $0 do not fit the input $1",
          Show(filter.shape), Show(x.shape));
  Require(offset_groups > 0 && x.shape[1] % offset_groups == 0,
          "$0 channels do not make $1 groups of offsets", x.shape[1], offset_groups);
  const Shape kernel = Part(filter.shape, 2);
  const Dim taps = Elements(kernel);
  const std::vector<Window> windows = SlidingWindows(node, x.shape, kernel, false);
  const int axes = x.rank() - 2;
  Shape places;
  for (const Window& w : windows) places.push_back(w.output);

  // A point is a tap of a window, for one image and one group of offsets.
  const Shape points = Joined({x.shape[0], offset_groups, taps}, places);
  const Indices point = OwnAxes(points.size());
  const auto for_each_point = [&](int input, int entries, int entry) {
    const Value& given = node.In(input);
    const Shape wanted = Joined({x.shape[0], offset_groups * taps * entries}, places);
    Require(std::ranges::equal(given.shape, wanted, Agree), "input $0 has the shape $1, and not $2",
            input, Show(given.shape), Show(wanted));
    Indices at = Joined(
        {point[0], Flatten({point[1], point[2], Cat(entry)}, {offset_groups, taps, entries})},
        Part(point, 3));
    for (size_t axis = 0; axis < at.size(); ++axis) {
      if (given.shape[axis] != wanted[axis])
        at[axis] = Format("min($0, $1)", at[axis], given.shape[axis] - 1);
    }
    return given(at);
  };
  const Value* mask = node.Has(4) ? &writer.Compute(points, for_each_point(4, 1, 0)) : nullptr;

  const Dim shared = x.shape[1] / offset_groups;
  const Indices own = OwnAxes(points.size() + 1);
  Sampling sampling = {.shape = Joined(points, {shared}),
                       .image_at = {own[0], Plus(Times(own[1], shared), own.back())}};
  const Indices tap = Unflatten(point[2], kernel);
  for (int axis = 0; axis < axes; ++axis) {
    const Window& w = windows[axis];
    const std::string regular =
        Plus(Plus(Times(point[3 + axis], w.stride), Times(tap[axis], w.dilation)), -w.before);
    const Value& positions =
        writer.Compute(points, Format("$0 + ($1)", for_each_point(2, axes, axis), regular));
    sampling.AddAxis(TapsAt(writer, positions, w.input, Interpolation::kLinear, Border::kZeros,
                            axis == 0 ? mask : nullptr),
                     point);
  }

  // The channels of a group are read in runs that lie within one group of offsets, so that the
  // innermost term needs no division.
  const int64_t inputs = filter.shape[1];
  const int64_t run = std::gcd(inputs, int64_t{shared});
  const Indices result = OwnAxes(x.rank());
  Product product = {&sampling.Reduce(writer, Op::kAdd, x), &filter,
                     Joined({x.shape[0], filter.shape[0]}, places)};
  const std::string own_run = product.terms.Add(inputs / run);
  Indices own_tap;
  for (const Dim& extent : kernel) own_tap.push_back(product.terms.Add(extent));
  const std::string channel = product.terms.Add(run);
  const Indices runs =
      Unflatten(Plus(GroupStart(groups, inputs / run, filter.shape[0] / groups), own_run),
                {offset_groups, shared / run});
  product.left_at = Joined(Joined({result[0], runs[0], Flatten(own_tap, kernel)}, Part(result, 2)),
                           {Plus(Times(runs[1], run), channel)});
  product.right_at = Joined({result[1], Plus(Times(own_run, run), channel)}, own_tap);
  SetWithBias(node, product.Sum(writer), 3);
}

}  // namespace

OperatorTable ColumnOperators() { return {{"Col2Im", Col2Im}, {"DeformConv", DeformConv}}; }

}  // namespace hone::importer
