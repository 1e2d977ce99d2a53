// These operators make a tensor from attributes and shapes.

#include <algorithm>
#include <cmath>

#include "client/onnx/node.h"
#include "client/onnx/stages.h"

namespace hone::importer {
namespace {

void Constant(Node& node) {
  WorkloadWriter& writer = node.writer;
  if (const Attribute* value = node.Find("value"); value != nullptr && value->tensor) {
    return node.Set(Operand{&writer.Stored(*value->tensor), value->tensor->type.boolean()});
  }
  if (node.Find("value_int") != nullptr)
    return node.Set(writer.Integers({}, {node.Int("value_int")}));
  if (const auto list = node.Ints("value_ints")) {
    return node.Set(writer.Integers({std::ssize(*list)}, *list));
  }
  if (node.Find("value_float") != nullptr) {
    return node.Set(writer.Uniform({}, FromReal(node.Real("value_float", 0), Type::kF32)));
  }
  const Attribute* list = node.Find("value_floats");
  Support(list != nullptr, "hone has only dense constants of numbers");
  std::vector<Scalar> elements;
  for (const float real : list->reals) elements.push_back(FromReal(real, Type::kF32));
  node.Set(writer.Constant({std::ssize(elements)}, elements, Type::kF32));
}

void ConstantOfShape(Node& node) {
  const Attribute* value = node.Find("value");
  if (value == nullptr) return node.Set(node.writer.Uniform(node.Extents(0), {Type::kF32}));
  Require(value->tensor && Elements(ShapeOf(value->tensor->shape)) == 1,
          "its value is not one number");
  const Scalar element = node.writer.Stored(*value->tensor).Element(0);
  node.Set(Operand{&node.writer.Uniform(node.Extents(0), element), value->tensor->type.boolean()});
}

void ShapeOperator(Node& node) {
  const Shape& shape = node.In(0).shape;
  const int64_t rank = std::ssize(shape);
  const auto bound = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const Shape part = Part(shape, bound(node.Int("start", 0)), bound(node.Int("end", rank)));
  node.Set(node.writer.Extents({std::ssize(part)}, part));
}

Dim LengthOfRange(Node& node) {
  for (int i = 0; i < 3; ++i)
    Require(node.In(i).elements() == 1, "input $0 must be a single number", i);
  const std::optional<Dim> first = node.In(0).Extent(0);
  const std::optional<Dim> limit = node.In(1).Extent(0);
  const auto is_whole = [&](int i) {
    return !node.In(i).known() || node.Reals(i)[0] == std::floor(node.Reals(i)[0]);
  };
  if (first && limit && !(first->fixed() && limit->fixed()) && is_whole(0) && is_whole(1) &&
      is_whole(2)) {
    Require(node.Integer(2) != 0, "it has a step of 0");
    return Greatest(Ceiling(*limit - *first, node.Integer(2)), 0);
  }
  const double numbers[] = {node.Reals(0)[0], node.Reals(1)[0], node.Reals(2)[0]};
  const double count = std::ceil((numbers[1] - numbers[0]) / numbers[2]);
  Require(numbers[2] != 0 && count <= kMaxElements, "its range has more than 2^40 elements");
  return static_cast<int64_t>(std::max(count, 0.0));
}

void RangeOperator(Node& node) {
  node.Ignore({"stash_type"});
  const Dim count = LengthOfRange(node);
  const std::string text =
      Format("$0 + $1 * $2", Along(node.In(0), -1, {}), OwnAxes(1)[0], Along(node.In(2), -1, {}));
  node.Set(node.writer.Compute({count}, Cast(node.In(0).type, text)));
}

void EyeLike(Node& node) {
  const Value& x = node.In(0);
  Require(x.rank() == 2, "its input is not a matrix");
  const ElementType to = {node.Int("dtype", 0)};
  const Indices own = OwnAxes(2);
  const std::string text = Format("$1 - $0 == $2", own[0], own[1], node.Int("k", 0));
  const Type type = to.code == 0 ? node.OperandOf(0).type() : to.Supported();
  node.Set({&node.writer.Compute(x.shape, Cast(type, text)),
            to.code == 0 ? node.OperandOf(0).boolean : to.boolean(), type});
}

}  // namespace

OperatorTable SourceOperators() {
  return {
      {"Constant", Constant},
      {"ConstantOfShape", ConstantOfShape},
      {"EyeLike", EyeLike},
      {"Range", RangeOperator},
      {"Shape", ShapeOperator},
      {"Size", [](Node& node) { node.Set(node.writer.Extents({}, {node.In(0).elements()})); }},
  };
}

}  // namespace hone::importer
