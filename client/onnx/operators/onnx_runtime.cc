// ONNX Runtime's quantiser writes these operators of its own. Each is a standard operator between
// DequantizeLinear and QuantizeLinear.

#include "client/onnx/node.h"
#include "client/onnx/stages.h"

namespace hone::importer {
namespace {

// Input `first` and the two after it are the integers, their scale and their zero point.
Operand Dequantise(Node& node, int first, int64_t axis = 1) {
  const Attribute along = {.integers = {axis}};
  return node.Delegate("DequantizeLinear",
                       {node.OperandOf(first), node.OperandOf(first + 1), node.Optional(first + 2)},
                       {{"axis", &along}});
}

// The input `scale` and the one after it are the result's scale and zero point.
void SetQuantised(Node& node, const Operand& result, int scale, Type type) {
  const Operand zero =
      node.Has(scale + 1) ? node.OperandOf(scale + 1) : Operand{&node.writer.Uniform({}, {type})};
  node.Set(node.Delegate("QuantizeLinear", {result, node.OperandOf(scale), zero}, {}));
}

// Applies `lower` to `count` operands, each of which is given as three inputs.
void QuantisedForm(Node& node, const Operator& lower, int count) {
  Support(node.Int("channels_last", 0) == 0, "hone lacks channels_last=1");
  std::vector<Operand> operands(count);
  for (int i = 0; i < count; ++i) operands[i] = Dequantise(node, 3 * i);
  SetQuantised(node, node.Delegate(lower, operands, node.TakeAttributes()), 3 * count,
               node.In(0).type);
}

void QLinearConcat(Node& node) {
  std::vector<Operand> operands;
  for (int first = 2; first < node.input_count(); first += 3)
    operands.push_back(Dequantise(node, first));
  SetQuantised(node, node.Delegate("Concat", operands, node.TakeAttributes()), 0, node.In(2).type);
}

void QLinearSoftmax(Node& node) {
  Support(node.Int("opset") >= 13 || node.Int("axis", -1) == -1 ||
              node.Int("axis") == node.In(0).rank() - 1,
          "hone lacks its form of before opset 13");
  const Attribute axis = {.integers = {node.Int("axis", -1)}};
  SetQuantised(node, node.Delegate("Softmax", {Dequantise(node, 0)}, {{"axis", &axis}}), 3,
               node.In(0).type);
}

// The bias has the scale of the product. The result is a float unless it is given a scale.
void QGemm(Node& node) {
  const int64_t columns = node.Int("transB", 0) != 0 ? 0 : 1;
  std::vector<Operand> operands = {Dequantise(node, 0), Dequantise(node, 3, columns)};
  if (node.Has(6)) {
    const Shape& shape = node.In(6).shape;
    operands.push_back({&node.writer.Compute(
        shape, Format("f32($0) * $1 * $2 * $3", node.In(6)(), node.In(1).In(shape),
                      node.In(4).In(shape), Number(node.Real("alpha", 1))))});
  }
  AttributeViews attributes;
  for (const char* name : {"alpha", "transA", "transB"}) {
    if (const Attribute* attribute = node.Find(name)) attributes[name] = attribute;
  }
  const Operand result = node.Delegate("Gemm", operands, attributes);
  if (!node.Has(7)) return node.Set(result);
  SetQuantised(node, result, 7, node.In(0).type);
}

// Unlike AveragePool, this divides by the whole window even where that reaches past the padding.
void QLinearAveragePool(Node& node) {
  QuantisedForm(node, [](Node& part) { AveragePool(part, /*whole_windows=*/true); }, 1);
}

}  // namespace

OperatorTable OnnxRuntimeOperators() {
  OperatorTable table = {{"com.microsoft.QGemm", QGemm},
                         {"com.microsoft.QLinearAveragePool", QLinearAveragePool},
                         {"com.microsoft.QLinearConcat", QLinearConcat},
                         {"com.microsoft.QLinearSoftmax", QLinearSoftmax}};
  const std::pair<std::string, int> forms[] = {
      {"Add", 2}, {"GlobalAveragePool", 1}, {"LeakyRelu", 1}, {"Mul", 2}, {"Sigmoid", 1}};
  for (const auto& form : forms) {
    table["com.microsoft.QLinear" + form.first] = [form](Node& node) {
      QuantisedForm(node, Operators().at(form.first), form.second);
    };
  }
  return table;
}

}  // namespace hone::importer
