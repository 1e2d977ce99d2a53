// These operators write updates into a copy of a tensor, at positions that another tensor gives.

#include <algorithm>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "client/onnx/node.h"
#include "client/onnx/progressions.h"
#include "client/onnx/stages.h"
#include "client/onnx/window.h"

namespace hone::importer {
namespace {

// Returns the text of an element after one update, by the node's reduction.
std::string Updated(Node& node, const std::string& old, const std::string& update) {
  const std::string reduction = node.Text("reduction", "none");
  if (reduction == "none") return update;
  if (reduction == "add" || reduction == "mul")
    return Cat(old, reduction == "add" ? " + " : " * ", update);
  Support(reduction == "max" || reduction == "min", "hone lacks reduction='$0'", reduction);
  return Format("$0($1, $2)", reduction, old, update);
}

// `places` says, for each axis of the data, where along it the elements of `updates` go. If they
// fill a slice of the data, this sets the output and returns true.
bool SetSlice(Node& node, const Value& updates,
              const std::vector<std::optional<Progression>>& places) {
  const Value& x = node.In(0);
  if (node.Text("reduction", "none") == "mean") return false;
  const Indices own = OwnAxes(x.rank());
  Indices at(updates.rank(), "0");
  std::string inside = "0 == 0";
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!places[axis]) return false;
    const auto& [start, step, along] = *places[axis];
    const Dim count = along < 0 ? Dim(1) : updates.shape[along];
    const Dim span = (count - 1) * std::abs(step);
    Dim first = step < 0 ? start - span : start;
    if (NeverAbove(first + span, -1)) first += x.shape[axis];
    if (!NeverAbove(0, first) || !NeverAbove(first + span + 1, x.shape[axis])) return false;
    if (first != 0) inside += Cat(" and ", first, " <= ", own[axis]);
    if (first + span + 1 != x.shape[axis]) inside += Cat(" and ", own[axis], " <= ", first + span);
    if (along < 0) continue;
    if (at[along] != "0") return false;
    const std::string distance = Plus(own[axis], -first);
    if (std::abs(step) > 1) inside += Cat(" and ", Remainder(distance, std::abs(step)), " == 0");
    at[along] = Quotient(distance, std::abs(step));
    if (step < 0) at[along] = Format("$0 - ($1)", count - 1, at[along]);
  }
  // Along an axis that no index follows, several updates would go to one element.
  for (int axis = 0; axis < updates.rank(); ++axis) {
    if (at[axis] == "0" && updates.shape[axis] != 1) return false;
  }
  node.Set(node.writer.Compute(
      x.shape, Format("$0 if $1 else $2", Updated(node, x(), updates(at)), inside, x())));
  return true;
}

// Describes a scatter to any positions, in the form that the language runs in linear time. `place`
// is the number of an update, and `lands` is the condition that it names an element of the result.
struct Scatter {
  Terms terms;
  std::string lands;
  std::string place;
  Shape reach;      // The updates lie within this corner of the data.
  int target_rank;  // `lands` depends on only this many of the result's axes.
  std::function<std::string(const std::string& place)> update;
};

// Returns the text of an element of the result, within the scatter's reach. `x` is the data.
std::string Scattered(Node& node, const Value& x, const Scatter& scatter) {
  WorkloadWriter& writer = node.writer;
  const auto over_places = [&](Op op, const std::string& term, int otherwise) {
    const bool few = scatter.terms.count().range().high <= HighestInteger(Type::kI32);
    return writer.Reduce(op, Part(scatter.reach, 0, scatter.target_rank), scatter.terms,
                         Format("$0 if $1 else $2", Cast(few ? Type::kI32 : Type::kI64, term),
                                scatter.lands, otherwise))();
  };
  const auto over_updates = [&](Op op, Type type) {
    return writer.Reduce(op, scatter.reach, scatter.terms,
                         Format("$0 if $1 else $2", Cast(type, scatter.update(scatter.place)),
                                scatter.lands, Literal(IdentityOf(op, type))))();
  };
  const std::string reduction = node.Text("reduction", "none");
  if (reduction == "none") {
    const std::string last = over_places(Op::kMax, scatter.place, -1);
    return Format("$0 if $1 >= 0 else $2", scatter.update(last), last, x());
  }
  if (reduction == "mean") {
    const Type wide = IsFloat(x.type) ? Type::kF64 : Type::kI64;
    const std::string total = over_updates(Op::kAdd, wide);
    return Cast(x.type,
                Format("($0 + $1) $2 $3", Cast(wide, x()), total, IsFloat(wide) ? "/" : "//",
                       Cast(wide, over_places(Op::kAdd, "1", 0) + " + 1")));
  }
  if (reduction == "add" || reduction == "mul") {
    const Type wide = SizeOf(x.type) == 1 ? Type::kI32 : x.type;
    return Updated(node, x(),
                   Cast(x.type, over_updates(reduction == "add" ? Op::kAdd : Op::kMul, wide)));
  }
  return Updated(node, x(), over_updates(reduction == "max" ? Op::kMax : Op::kMin, x.type));
}

void SetScattered(Node& node, const Scatter& scatter) {
  const Value& x = node.In(0);
  const Indices own = OwnAxes(x.rank());
  std::string inside = "0 == 0";
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (scatter.reach[axis] != x.shape[axis])
      inside += Cat(" and ", own[axis], " < ", scatter.reach[axis]);
  }
  node.Set(node.writer.Compute(
      x.shape, Format("($0) if $1 else $2", Scattered(node, x, scatter), inside, x())));
}

// Does the work of ScatterND if its points form a slice, and returns whether they do.
bool SetSliceOfPoints(Node& node) {
  const Value& x = node.In(0);
  const Value* points = &node.In(1);
  const int64_t depth = points->shape.back();
  // A constant may list the points of a grid along fewer axes than the grid has.
  const Shape grid =
      points->known() ? GuessGridShape(*points) : Part(points->shape, 0, points->rank() - 1);
  const Shape inner = Part(x.shape, depth);
  if (grid.size() + std::max<size_t>(inner.size(), 1) > kMaxRank) return false;
  points = &Reshaped(node.writer, *points, Joined(grid, {depth}));
  std::vector<std::optional<Progression>> places(x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) {
    places[axis] = axis < depth
                       ? FindProgression(node.writer, *points, axis)
                       : Progression{0, 1, static_cast<int>(std::ssize(grid) + axis - depth)};
  }
  return SetSlice(node, Reshaped(node.writer, node.In(2), Joined(grid, inner)), places);
}

void ScatterND(Node& node) {
  const Value& x = node.In(0);
  const Value& given = node.In(1, 1);
  const int64_t depth = given.shape.back();
  const Shape outer = Part(given.shape, 0, given.rank() - 1);
  const Shape inner = Part(x.shape, depth);
  Require(std::ranges::equal(node.In(2).shape, Joined(outer, inner), Agree),
          "its updates do not have the shape $0", Show(Joined(outer, inner)));
  Require(depth <= x.rank(), "its indices have too many coordinates");
  node.Ignore({"reduction"});
  if (node.In(2).elements() == 0) return node.Set(x);
  if (SetSliceOfPoints(node)) return;

  const Value& indices = Reshaped(node.writer, given, {Elements(outer), depth});
  const Value& updates = Reshaped(node.writer, node.In(2), Joined({Elements(outer)}, inner));
  const Indices own = OwnAxes(x.rank());
  Scatter scatter = {.lands = "0 == 0", .reach = x.shape, .target_rank = static_cast<int>(depth)};
  scatter.place = scatter.terms.Add(Elements(outer));
  const Indices coordinates = Coordinates(node.writer, indices, {scatter.place}, x, 0);
  for (int64_t i = 0; i < depth; ++i) {
    absl::StrAppend(&scatter.lands, " and ", coordinates[i], " == ", own[i]);
  }
  scatter.update = [&](const std::string& place) {
    return updates(Joined({place}, Part(own, depth)));
  };
  SetScattered(node, scatter);
}

void ScatterElements(Node& node) {
  const Value& x = node.In(0);
  const Value& indices = node.In(1);
  const Value& updates = node.In(2);
  Require(indices.rank() == x.rank() && indices.shape == updates.shape,
          "its inputs' shapes differ");
  const int axis = NormalAxis(node.Int("axis", 0), x.rank());
  node.Ignore({"reduction"});
  if (updates.elements() == 0) return node.Set(x);
  std::vector<std::optional<Progression>> places(x.rank());
  for (int other = 0; other < x.rank(); ++other) places[other] = Progression{0, 1, other};
  places[axis] = FindProgression(node.writer, indices, std::nullopt);
  if (SetSlice(node, updates, places)) return;

  const Indices own = OwnAxes(x.rank());
  Scatter scatter = {.reach = indices.shape, .target_rank = x.rank()};
  scatter.reach[axis] = x.shape[axis];
  Require(
      std::ranges::equal(scatter.reach, x.shape, [](const Dim& a, const Dim& b) { return a <= b; }),
      "its indices $0 reach outside its data $1", Show(indices.shape), Show(x.shape));
  scatter.place = scatter.terms.Add(indices.shape[axis]);
  Indices at = own;
  at[axis] = scatter.place;
  scatter.lands = Cat(WrappedIndex(node.writer, indices, at, x.shape[axis]), " == ", own[axis]);
  scatter.update = [&](const std::string& place) {
    at[axis] = place;
    return updates(at);
  };
  SetScattered(node, scatter);
}

// An index is a row-major position in the whole result, as MaxPool gives it.
void MaxUnpool(Node& node) {
  WorkloadWriter& writer = node.writer;
  const Value& x = node.In(0, 3);
  Require(node.In(1).shape == x.shape, "its inputs' shapes differ");
  Shape shape = Part(x.shape, 0, 2);
  for (const Window& w : TransposedWindows(node, x.shape, Shape(x.rank() - 2, 0)))
    shape.push_back(w.output);
  if (node.Has(2)) shape = node.Extents(2);
  Require(shape.size() == x.shape.size(), "output_shape is $0", Show(shape));
  const Dim room = Elements(shape);
  writer.CheckIndices(node.In(1), 0, room);
  const Value& places = Reshaped(writer, node.In(1), {x.elements()});
  const Value& updates = Reshaped(writer, x, {x.elements()});
  Scatter scatter = {.reach = {room}, .target_rank = 1};
  scatter.place = scatter.terms.Add(x.elements());
  scatter.lands = Cat(places({scatter.place}), " == ", OwnAxes(1)[0]);
  scatter.update = [&](const std::string& place) { return updates({place}); };
  const Value& zeros = writer.Uniform({room}, FromInteger(0, x.type));
  node.Set(Reshaped(writer, writer.Compute({room}, Scattered(node, zeros, scatter)), shape));
}

// Writes each sequence's new steps into its cache, from the position that it has reached.
void TensorScatter(Node& node) {
  const Value& cache = node.In(0, 2);
  const Value& update = node.In(1);
  const int axis = NormalAxis(node.Int("axis", -2), cache.rank());
  Require(axis > 0 && update.rank() == cache.rank(), "the update $0 does not fit axis $1 of $2",
          Show(update.shape), axis, Show(cache.shape));
  const std::string mode = node.Text("mode", "linear");
  Require(mode == "linear" || mode == "circular", "mode is '$0', and not linear or circular", mode);
  const Dim& room = cache.shape[axis];
  const Dim& steps = update.shape[axis];
  Shape aligned = cache.shape;
  aligned[axis] = steps;
  Indices at = BroadcastIndices(update.shape, aligned);
  if (node.Has(2)) {
    if (mode == "linear") node.writer.CheckIndices(node.In(2), 0, room - steps + 1);
    at[axis] = Format("($0 - $1)", at[axis], Along(node.In(2), 0, cache.shape));
    if (mode == "circular") at[axis] = Remainder(at[axis], room);
  }
  node.Set(node.writer.Compute(
      cache.shape, Format("$0 if 0 <= $1 < $2 else $3", update(at), at[axis], steps, cache())));
}

}  // namespace

OperatorTable ScatterOperators() {
  return {
      {"MaxUnpool", MaxUnpool},
      {"Scatter", ScatterElements},
      {"ScatterElements", ScatterElements},
      {"ScatterND", ScatterND},
      {"TensorScatter", TensorScatter},
  };
}

}  // namespace hone::importer
