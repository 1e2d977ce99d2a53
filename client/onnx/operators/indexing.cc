// These operators move elements to or from positions that a tensor gives.

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/onnx/node.h"
#include "client/onnx/stages.h"

namespace hone::importer {
namespace {

void Gather(Node& node) {
  const Value& x = node.In(0);
  const Value& indices = node.In(1);
  const int axis = NormalAxis(node.Int("axis", 0), x.rank());
  const Shape shape =
      Joined(Joined(Part(x.shape, 0, axis), indices.shape), Part(x.shape, axis + 1));
  const Indices own = OwnAxes(shape.size());
  Indices at = Part(own, 0, axis);
  at.push_back(
      WrappedIndex(node.writer, indices, Part(own, axis, axis + indices.rank()), x.shape[axis]));
  node.Set(node.writer.Compute(shape, x(Joined(at, Part(own, axis + indices.rank())))));
}

void GatherElements(Node& node) {
  const Value& x = node.In(0);
  const Value& indices = node.In(1);
  Require(indices.rank() == x.rank(), "its inputs differ in rank");
  const int axis = NormalAxis(node.Int("axis", 0), x.rank());
  Indices at = OwnAxes(x.rank());
  at[axis] = WrappedIndex(node.writer, indices, at, x.shape[axis]);
  node.Set(node.writer.Compute(indices.shape, x(at)));
}

// Returns the point that `indices` holds at `at`, as indices for the axes of `x` from `first` on.
Indices Coordinates(WorkloadWriter& writer, const Value& indices, const Indices& at, const Value& x,
                    int64_t first) {
  const int64_t depth = indices.shape.back();
  Require(depth <= x.rank() - first, "its indices have too many coordinates");
  Indices coordinates;
  for (int64_t i = 0; i < depth; ++i) {
    coordinates.push_back(
        WrappedIndex(writer, indices, Joined(at, {Cat(i)}), x.shape[first + i], i));
  }
  return coordinates;
}

void GatherND(Node& node) {
  const Value& x = node.In(0);
  const Value& indices = node.In(1, 1);
  const int64_t batch = node.Int("batch_dims", 0);
  Require(batch >= 0 && batch < indices.rank(), "batch_dims is out of range");
  const Shape outer = Part(indices.shape, 0, indices.rank() - 1);
  const Indices at =
      Joined(OwnAxes(batch), Coordinates(node.writer, indices, OwnAxes(outer.size()), x, batch));
  const Shape shape = Joined(outer, Part(x.shape, at.size()));
  node.Set(node.writer.Compute(shape, x(Joined(at, Part(OwnAxes(shape.size()), outer.size())))));
}

// The language has no scatter, so each element of the result looks through all the updates for
// those that name it. `place` is the number of an update, and `lands` is the condition that it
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
  if (node.In(2).elements() == 0) return node.Set(x);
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
  node.Set(writer.Compute(x.shape, op == Op::kAdd
                                       ? x() + " + " + updates()
                                       : Format("$0($1, $2)", reduction, x(), updates())));
}

void ScatterND(Node& node) {
  const Value& x = node.In(0);
  const Value& given = node.In(1, 1);
  const int64_t depth = given.shape.back();
  const Shape outer = Part(given.shape, 0, given.rank() - 1);
  const Shape inner = Part(x.shape, depth);
  Require(node.In(2).shape == Joined(outer, inner), "its updates do not have the shape $0",
          Show(Joined(outer, inner)));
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

void OneHot(Node& node) {
  const Value& indices = node.In(0);
  const int64_t depth = node.Integer(1);
  const Value& values = node.In(2);
  Require(values.shape == Shape{2}, "it needs two values");
  const int axis = NormalAxis(node.Int("axis", -1), indices.rank() + 1);
  Shape shape = indices.shape;
  shape.insert(shape.begin() + axis, depth);
  const Indices own = OwnAxes(shape.size());
  const std::string index =
      Cast(Type::kI64, indices(Joined(Part(own, 0, axis), Part(own, axis + 1))));
  const std::string text = Format("$0 if $1 == $2 or $1 + $3 == $2 else $4", values({"1"}), index,
                                  own[axis], depth, values({"0"}));
  const Operand& like = node.OperandOf(2);
  node.Set({&node.writer.Compute(shape, text), like.boolean, like.type()});
}

}  // namespace

OperatorTable IndexingOperators() {
  return {
      {"Gather", Gather}, {"GatherElements", GatherElements},   {"GatherND", GatherND},
      {"OneHot", OneHot}, {"ScatterElements", ScatterElements}, {"ScatterND", ScatterND},
  };
}

}  // namespace hone::importer
