// These operators write updates into a copy of a tensor, at positions that another tensor gives.

#include <algorithm>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "client/onnx/node.h"
#include "client/onnx/progressions.h"
#include "client/onnx/stages.h"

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

// Describes a scatter to any positions. Each element of the result looks through all the updates
// for those that name it. `place` is the number of an update, and `lands` is the condition that it
// names this element.
struct Scatter {
  Terms terms;
  std::string lands;
  std::string place;
  Shape choice_shape;  // `lands` depends on only these axes of the result.
  std::function<std::string(const std::string& place)> update;
};

void SetScattered(Node& node, const Scatter& scatter) {
  WorkloadWriter& writer = node.writer;
  const Value& x = node.In(0);
  const std::string reduction = node.Text("reduction", "none");
  if (reduction == "none") {
    const Value& choice =
        writer.Reduce(Op::kMax, scatter.choice_shape, scatter.terms,
                      Format("i64($0) if $1 else -1", scatter.place, scatter.lands));
    return node.Set(writer.Compute(
        x.shape, Format("$0 if $1 >= 0 else $2", scatter.update(choice()), choice(), x())));
  }
  Support(reduction == "add" || reduction == "max" || reduction == "min",
          "hone lacks reduction='$0'", reduction);
  const Op op = reduction == "add" ? Op::kAdd : reduction == "max" ? Op::kMax : Op::kMin;
  const Value& updates = writer.Reduce(op, x.shape, scatter.terms,
                                       Format("$0 if $1 else $2", scatter.update(scatter.place),
                                              scatter.lands, Literal(IdentityOf(op, x.type))));
  node.Set(writer.Compute(x.shape, Updated(node, x(), updates())));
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
  Scatter scatter = {.lands = "0 == 0", .choice_shape = Part(x.shape, 0, depth)};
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
  Scatter scatter = {.choice_shape = x.shape};
  scatter.place = scatter.terms.Add(indices.shape[axis]);
  Indices at = own;
  for (int other = 0; other < x.rank(); ++other) {
    if (other == axis || indices.shape[other] == x.shape[other]) continue;
    Require(indices.shape[other] < x.shape[other], "its indices $0 reach outside its data $1",
            Show(indices.shape), Show(x.shape));
    scatter.lands += Cat(own[other], " < ", indices.shape[other], " and ");
    at[other] = Format("min($0, $1)", own[other], indices.shape[other] - 1);
  }
  at[axis] = scatter.place;
  absl::StrAppend(&scatter.lands, WrappedIndex(node.writer, indices, at, x.shape[axis]),
                  " == ", own[axis]);
  scatter.update = [&](const std::string& place) {
    at[axis] = place;
    return updates(at);
  };
  SetScattered(node, scatter);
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
      {"Scatter", ScatterElements},
      {"ScatterElements", ScatterElements},
      {"ScatterND", ScatterND},
      {"TensorScatter", TensorScatter},
  };
}

}  // namespace hone::importer
