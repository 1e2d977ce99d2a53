// These operators read elements from positions that a tensor gives.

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

void ReverseSequence(Node& node) {
  const Value& x = node.In(0, 2);
  const std::vector<int> axes =
      NormalAxes({node.Int("batch_axis", 1), node.Int("time_axis", 0)}, x.rank());
  const Dim& steps = x.shape[axes[1]];
  node.writer.CheckIndices(node.In(1), 0, steps + 1);
  Indices at = OwnAxes(x.rank());
  at[axes[1]] = Format("min($1 - 1 - $0 if $0 < $1 else $0, $2)", at[axes[1]],
                       Along(node.In(1), axes[0], x.shape), steps - 1);
  node.Set(node.writer.Compute(x.shape, x(at)));
}

}  // namespace

OperatorTable IndexingOperators() {
  return {
      {"Gather", Gather}, {"GatherElements", GatherElements},   {"GatherND", GatherND},
      {"OneHot", OneHot}, {"ReverseSequence", ReverseSequence},
  };
}

}  // namespace hone::importer
