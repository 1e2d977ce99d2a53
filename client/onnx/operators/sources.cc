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
  if (value == nullptr) return node.Set(node.writer.Uniform(node.Integers(0), {Type::kF32}));
  Require(value->tensor && Elements(value->tensor->shape) == 1, "its value is not one number");
  const Scalar element = node.writer.Stored(*value->tensor).Element(0);
  node.Set(Operand{&node.writer.Uniform(node.Integers(0), element), value->tensor->type.boolean()});
}

void ShapeOperator(Node& node) {
  const Shape& shape = node.In(0).shape;
  const int64_t rank = std::ssize(shape);
  const auto bound = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const Shape part = Part(shape, bound(node.Int("start", 0)), bound(node.Int("end", rank)));
  node.Set(node.writer.Integers({std::ssize(part)}, part));
}

void Range(Node& node) {
  node.Ignore({"stash_type"});
  const Type type = node.In(0).type;
  double numbers[3];
  for (int i = 0; i < 3; ++i) {
    Require(node.In(i).elements() == 1, "input $0 must be a single number", i);
    numbers[i] = node.Reals(i)[0];
  }
  const double count = std::ceil((numbers[1] - numbers[0]) / numbers[2]);
  Require(numbers[2] != 0 && count <= kMaxElements, "its range has more than 2^40 elements");
  const std::string text = absl::Substitute("$0 + $1 * $2", Along(node.In(0), -1, {}),
                                            OwnAxes(1)[0], Along(node.In(2), -1, {}));
  node.Set(node.writer.Compute({static_cast<int64_t>(std::max(count, 0.0))}, Cast(type, text)));
}

void EyeLike(Node& node) {
  const Value& x = node.In(0);
  Require(x.rank() == 2, "its input is not a matrix");
  const ElementType to = {node.Int("dtype", 0)};
  const Indices own = OwnAxes(2);
  const std::string text = absl::Substitute("$1 - $0 == $2", own[0], own[1], node.Int("k", 0));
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
      {"Range", Range},
      {"Shape", ShapeOperator},
      {"Size", [](Node& node) { node.Set(node.writer.Integers({}, {node.In(0).elements()})); }},
  };
}

}  // namespace hone::importer
