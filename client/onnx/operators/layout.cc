// These operators move elements to positions that are known on import.

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "client/onnx/node.h"
#include "client/onnx/stages.h"

namespace hone::importer {
namespace {

void SetShape(Node& node, const Shape& shape) {
  node.Set(Reshaped(node.writer, node.In(0), shape));
}

void Reshape(Node& node) {
  const Value& x = node.In(0);
  Shape shape = node.Extents(1);
  if (node.Int("allowzero", 0) == 0) {
    for (size_t axis = 0; axis < std::min(shape.size(), x.shape.size()); ++axis) {
      if (shape[axis] == 0) shape[axis] = x.shape[axis];
    }
  }
  if (const auto open = std::ranges::find(shape, Dim(-1)); open != shape.end()) {
    *open = 1;
    const Dim others = Elements(shape);
    *open = -1;
    Require(others != 0 && Agree(x.elements() / others * others, x.elements()),
            "the shape $0 cannot become $1", Show(x.shape), Show(shape));
    *open = x.elements() / others;
  }
  SetShape(node, shape);
}

void FlattenOperator(Node& node) {
  const Value& x = node.In(0);
  const int64_t given = node.Int("axis", 1);
  const int axis = given == x.rank() ? x.rank() : NormalAxis(given, x.rank());
  SetShape(node, {Elements(Part(x.shape, 0, axis)), Elements(Part(x.shape, axis))});
}

void Squeeze(Node& node) {
  const Value& x = node.In(0);
  const std::vector<int> axes = NormalAxes(node.Ints("axes", 1).value_or(Numbers()), x.rank());
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool dropped = axes.empty() ? x.shape[axis] <= 1 && x.shape[axis] != 0
                                      : std::ranges::count(axes, axis) > 0;
    if (!dropped) shape.push_back(x.shape[axis]);
  }
  SetShape(node, shape);
}

void Unsqueeze(Node& node) {
  Shape shape = node.In(0).shape;
  const Numbers given = node.Ints("axes", 1).value_or(Numbers());
  std::vector<int> axes = NormalAxes(given, static_cast<int>(shape.size() + given.size()));
  std::ranges::sort(axes);
  for (const int axis : axes) shape.insert(shape.begin() + axis, 1);
  SetShape(node, shape);
}

void Transpose(Node& node) {
  const Value& x = node.In(0);
  std::vector<int> order = AxisRun(0, x.rank());
  std::ranges::reverse(order);
  if (const auto given = node.Ints("perm")) order = NormalAxes(*given, x.rank());
  node.Set(Transposed(node.writer, x, order));
}

void Expand(Node& node) {
  const Value* x = &node.In(0);
  const Shape wanted = node.Extents(1);
  // A size that is 1 in some calls is broadcast in those, and must agree in the others.
  for (int back = 1; back <= std::min<int>(x->rank(), std::ssize(wanted)); ++back) {
    const Dim own = x->shape.end()[-back];
    const Dim& extent = wanted.end()[-back];
    if (own.fixed() || own.range().low != 1 || own == extent || !NeverAbove(own, extent) ||
        !Agree(own, Least(extent, (own - 1) * extent.range().high + 1))) {
      continue;
    }
    Shape longer = x->shape;
    Indices at = OwnAxes(longer.size());
    longer.end()[-back] = extent;
    at.end()[-back] = Format("min($0, $1)", at.end()[-back], own - 1);
    x = &node.writer.Compute(longer, (*x)(at));
  }
  const Shape shape = BroadcastShapes(x->shape, wanted);
  node.Set(node.writer.Compute(shape, x->In(shape)));
}

void Tile(Node& node) {
  const Value& x = node.In(0);
  Shape shape = node.Extents(1);
  Require(shape.size() == x.shape.size(), "it repeats $0 axes of $1", shape.size(), x.rank());
  Indices at = OwnAxes(shape.size());
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (shape[axis] != 1) at[axis] = Remainder(at[axis], x.shape[axis]);
    shape[axis] = Elements({shape[axis], x.shape[axis]});
  }
  node.Set(node.writer.Compute(shape, x(at)));
}

// Returns the axes that an optional list names, or else the first `count` axes.
std::vector<int> AxesOrFirst(const std::optional<Numbers>& given, size_t count, int rank) {
  Numbers first(count);
  std::iota(first.begin(), first.end(), 0);
  return NormalAxes(given.value_or(first), rank);
}

void Slice(Node& node) {
  const Value& x = node.In(0);
  const Shape starts = node.Extents("starts", 1).value_or(Shape());
  const Shape ends = node.Extents("ends", 2).value_or(Shape());
  const std::vector<int> axes = AxesOrFirst(node.Ints("axes", 3), starts.size(), x.rank());
  const Numbers steps = node.Has(4) ? node.Integers(4) : Numbers(starts.size(), 1);
  Require(
      ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
      "its starts, ends, axes and steps differ in length");
  Shape shape = x.shape;
  Indices at = OwnAxes(shape.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim& extent = x.shape[axes[i]];
    const int64_t step = std::clamp(steps[i], -kMaxElements, kMaxElements);
    Require(step != 0, "it has a step of 0");
    if (extent == 0) continue;
    const auto bound = [&](const Dim& index, int64_t lowest) {
      return Least(Greatest(index < 0 ? index + extent : index, lowest),
                   step > 0 ? extent : extent - 1);
    };
    const Dim first = bound(starts[i], 0);
    shape[axes[i]] = Greatest(Ceiling(bound(ends[i], step > 0 ? 0 : -1) - first, step), 0);
    at[axes[i]] = shape[axes[i]] != 0 ? Plus(Times(at[axes[i]], step), first) : "0";
  }
  node.Set(node.writer.Compute(shape, x(at)));
}

void Split(Node& node) {
  const Value& x = node.In(0);
  const int axis = NormalAxis(node.Int("axis", 0), x.rank());
  const int count = node.output_count();
  Require(node.Int("num_outputs", count) == count, "num_outputs is not its number of outputs");
  Shape sizes(count, Ceiling(x.shape[axis], count));
  sizes.back() = x.shape[axis] - (count - 1) * sizes[0];
  sizes = node.Extents("split", 1).value_or(sizes);
  Require(std::ssize(sizes) == count, "it has $0 sizes for $1 outputs", sizes.size(), count);
  const Sequence parts = SplitAlong(node.writer, x, axis, sizes);
  for (int i = 0; i < count; ++i) node.Set(*parts[i], i);
}

void Concat(Node& node) {
  const int axis = NormalAxis(node.Int("axis"), node.In(0).rank());
  node.Set(Concatenated(node.writer, node.AllInputs(), axis));
}

// Returns the element of an axis that a padding mode puts at `index`, which may lie outside the
// axis.
std::string BorderIndex(const std::string& mode, const std::string& index, const Dim& extent) {
  Require(extent > 0, "it pads an empty axis with its own elements");
  if (extent == 1) return "0";
  if (mode == "wrap") return Remainder(index, extent);
  if (mode == "edge") return Format("min(max($0, 0), $1)", index, extent - 1);
  Support(mode == "reflect", "hone lacks mode='$0'", mode);
  return Format("$1 - abs($0 - $1)", Remainder(index, 2 * (extent - 1)), extent - 1);
}

void Pad(Node& node) {
  const Value& x = node.In(0);
  const Shape pads = node.Extents("pads", 1).value_or(Shape());
  const std::vector<int> axes = AxesOrFirst(node.Ints("axes", 3), x.rank(), x.rank());
  Require(pads.size() == 2 * axes.size(), "it has $0 pads for $1 axes", pads.size(), axes.size());
  std::vector<Placement> padded;
  for (const Dim& extent : x.shape) padded.push_back({extent});
  std::vector<Placement> cropped = padded;
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto held = [](const Dim& pad) {
      return Least(Greatest(pad, -2 * kMaxElements), 2 * kMaxElements);
    };
    const Dim before = held(pads[i]);
    const Dim after = held(pads[axes.size() + i]);
    const Dim& extent = x.shape[axes[i]];
    padded[axes[i]] = {extent + before + after, before};
    const Dim cut = Least(before, 0);
    cropped[axes[i]] = {extent + cut + Least(after, 0), cut};
  }
  const std::string fill = node.Has(2) && node.In(2).elements() != 0
                               ? Along(node.In(2), -1, x.shape)
                               : Literal(FromReal(node.Real("value", 0), x.type));
  const std::string mode = node.Text("mode", "constant");
  if (mode == "constant") return node.Set(Padded(node.writer, x, padded, fill));

  const Value& kept = Padded(node.writer, x, cropped, fill);
  Shape shape = kept.shape;
  Indices at = OwnAxes(shape.size());
  for (const int axis : axes) {
    if (padded[axis].extent == shape[axis]) continue;
    at[axis] =
        BorderIndex(mode, Plus(at[axis], cropped[axis].offset - padded[axis].offset), shape[axis]);
    shape[axis] = padded[axis].extent;
  }
  node.Set(node.writer.Compute(shape, kept(at)));
}

// An odd element is cut from the end, or padded at the end.
void CenterCropPad(Node& node) {
  const Value& x = node.In(0);
  const Shape extents = node.Extents(1);
  const std::vector<int> axes = AxesOrFirst(node.Ints("axes"), x.rank(), x.rank());
  Require(extents.size() == axes.size(), "it has $0 extents for $1 axes", extents.size(),
          axes.size());
  std::vector<Placement> places;
  for (const Dim& extent : x.shape) places.push_back({extent});
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim growth = extents[i] - x.shape[axes[i]];
    places[axes[i]] = {extents[i], Greatest(growth, 0) / 2 - Greatest(-growth, 0) / 2};
  }
  node.Set(Padded(node.writer, x, places, "0"));
}

// Reshapes the input to `parts`, transposes it, and reshapes it to `shape`.
void Rearrange(Node& node, const Shape& parts, const std::vector<int>& order, const Shape& shape) {
  const Value& moved = Transposed(node.writer, Reshaped(node.writer, node.In(0), parts), order);
  node.Set(Reshaped(node.writer, moved, shape));
}

struct Blocks {
  Dim n, c, h, w, size;
  bool channels_first;  // This says that a block's pixels are the innermost part of the depth.
};

Blocks BlocksOf(Node& node) {
  const Shape& shape = node.In(0).shape;
  const int64_t size = node.Int("blocksize");
  Require(shape.size() == 4 && size > 0, "it needs rank 4 and a positive block size");
  Elements({size, size, size, size});
  return {shape[0], shape[1], shape[2], shape[3], size, node.Text("mode", "DCR") == "CRD"};
}

void DepthToSpace(Node& node) {
  const auto [n, c, h, w, size, channels_first] = BlocksOf(node);
  const Dim depth = c / (size * size);
  const Shape shape = {n, depth, h * size, w * size};
  if (channels_first)
    return Rearrange(node, {n, depth, size, size, h, w}, {0, 1, 4, 2, 5, 3}, shape);
  Rearrange(node, {n, size, size, depth, h, w}, {0, 3, 4, 1, 5, 2}, shape);
}

void SpaceToDepth(Node& node) {
  const auto [n, c, h, w, size, channels_first] = BlocksOf(node);
  Rearrange(node, {n, c, h / size, size, w / size, size},
            channels_first ? std::vector{0, 1, 3, 5, 2, 4} : std::vector{0, 3, 5, 1, 2, 4},
            {n, c * size * size, h / size, w / size});
}

void Trilu(Node& node) {
  const Value& x = node.In(0, 2);
  const Indices own = OwnAxes(x.rank());
  node.Set(node.writer.Compute(
      x.shape, Format("$0 if $1 - $2 $3 $4 else 0", x(), own.back(), own[x.rank() - 2],
                      node.Int("upper", 1) != 0 ? ">=" : "<=",
                      node.Has(1) ? Along(node.In(1), -1, x.shape) : "0")));
}

}  // namespace

OperatorTable LayoutOperators() {
  return {
      {"CenterCropPad", CenterCropPad},
      {"Concat", Concat},
      {"DepthToSpace", DepthToSpace},
      {"Expand", Expand},
      {"Flatten", FlattenOperator},
      {"Pad", Pad},
      {"Reshape", Reshape},
      {"Slice", Slice},
      {"SpaceToDepth", SpaceToDepth},
      {"Split", Split},
      {"Squeeze", Squeeze},
      {"Tile", Tile},
      {"Transpose", Transpose},
      {"Trilu", Trilu},
      {"Unsqueeze", Unsqueeze},
  };
}

}  // namespace hone::importer
