// These operators make a grid of positions, and read an image at them. A position runs from -1 to 1
// across the image, and lists its coordinates from the last axis to the first.

#include "client/onnx/interpolation.h"
#include "client/onnx/node.h"
#include "client/onnx/stages.h"

namespace hone::importer {
namespace {

Interpolation InterpolationOfGrid(Node& node) {
  const std::string mode = node.Text("mode", "linear");
  if (mode == "linear" || mode == "bilinear") return Interpolation::kLinear;
  if (mode == "cubic" || mode == "bicubic") return Interpolation::kCubic;
  Require(mode == "nearest", "mode is '$0', and not linear, nearest or cubic", mode);
  return Interpolation::kNearest;
}

Border BorderOfGrid(Node& node, bool align_corners) {
  const std::string mode = node.Text("padding_mode", "zeros");
  if (mode == "zeros") return Border::kZeros;
  if (mode == "border") return Border::kNearestPixel;
  Require(mode == "reflection", "padding_mode is '$0', and not zeros, border or reflection", mode);
  return align_corners ? Border::kMirroredAtCentre : Border::kMirroredAtEdge;
}

void GridSample(Node& node) {
  WorkloadWriter& writer = node.writer;
  const Value& x = node.In(0, 3);
  const Value& grid = node.In(1);
  const int axes = x.rank() - 2;
  Require(grid.rank() == x.rank() && grid.shape.back() == axes && Agree(grid.shape[0], x.shape[0]),
          "the grid $0 does not fit the input $1", Show(grid.shape), Show(x.shape));
  const bool align_corners = node.Int("align_corners", 0) != 0;
  Shape points = Part(grid.shape, 0, axes + 1);
  points[0] = Least(points[0], x.shape[0]);
  const Indices own = OwnAxes(x.rank());
  Sampling sampling = {.shape = Joined({points[0], x.shape[1]}, Part(points, 1)),
                       .image_at = Part(own, 0, 2)};
  for (int axis = 0; axis < axes; ++axis) {
    const Dim& extent = x.shape[2 + axis];
    const Value& positions = writer.Compute(
        points, Format(align_corners ? "($0 + 1) * 0.5 * ($1 - 1)" : "(($0 + 1) * $1 - 1) * 0.5",
                       grid(Joined(OwnAxes(points.size()), {Cat(axes - 1 - axis)})), extent));
    sampling.AddAxis(TapsAt(writer, positions, extent, InterpolationOfGrid(node),
                            BorderOfGrid(node, align_corners)),
                     Joined({own[0]}, Part(own, 2)));
  }
  const Value& image = IsFloat(x.type) ? x : Converted(writer, x, Type::kF64);
  node.Set(Converted(writer, sampling.Reduce(writer, Op::kAdd, image), x.type));
}

// The result is computed with each row of positions as one axis, so that vectors run along it.
void AffineGrid(Node& node) {
  WorkloadWriter& writer = node.writer;
  const Value& theta = node.In(0);
  const Shape size = node.Extents(1);
  const int64_t axes = std::ssize(size) - 2;
  Require(axes > 0 && theta.rank() == 3 && Agree(theta.shape[0], size[0]) &&
              theta.shape[1] == axes && theta.shape[2] == axes + 1,
          "the matrices $0 do not fit the size $1", Show(theta.shape), Show(size));
  const bool align_corners = node.Int("align_corners", 0) != 0;
  const Shape grid = Joined({theta.shape[0]}, Part(size, 2));
  Shape rows = grid;
  rows.back() *= axes;
  const Indices own = OwnAxes(rows.size());
  const Indices in_row = Unflatten(own.back(), {grid.back(), axes});

  // Each term of the sum varies along the row, and along at most one other axis.
  const auto column = [&](int64_t number) { return theta({own[0], in_row[1], Cat(number)}); };
  const auto coordinate = [&](const std::string& index, const Dim& extent) {
    const std::string place = Cast(theta.type, index);
    return align_corners ? Format("(2 * $0 / $1 - 1)", place, Greatest(extent - 1, 1))
                         : Format("((2 * $0 + 1) / $1 - 1)", place, extent);
  };
  Shape one_row(rows.size(), 1);
  one_row.front() = rows.front();
  one_row.back() = rows.back();
  std::string text = writer
                         .Compute(one_row, column(0) + " * " + coordinate(in_row[0], grid.back()) +
                                               " + " + column(axes))
                         .In(rows);
  for (int64_t axis = 1; axis < axes; ++axis) {
    text += Cat(" + ", writer.Compute(one_row, column(axes - axis)).In(rows), " * ",
                coordinate(own[axis], grid[axis]));
  }
  node.Set(Reshaped(writer, writer.Compute(rows, text), Joined(grid, {axes})));
}

}  // namespace

OperatorTable GridOperators() {
  return {{"AffineGrid", AffineGrid},
          {"GridSample", GridSample},
          {"com.microsoft.GridSample", GridSample}};
}

}  // namespace hone::importer
