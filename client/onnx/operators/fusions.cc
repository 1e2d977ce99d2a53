// ONNX Runtime's optimisers replace runs of standard nodes with these operators. Each is taken
// apart again here, since hone chooses its own fusions.

#include <algorithm>

#include "client/onnx/node.h"
#include "client/onnx/stages.h"

namespace hone::importer {
namespace {

// Returns `x` plus an input, or just `x` if that input is left out.
Operand PlusInput(Node& node, const Operand& x, int input) {
  return node.Has(input) ? node.Delegate("Add", {x, node.OperandOf(input)}, {}) : x;
}

// Applies the operator that the attribute `activation` names. `parameters` are its attributes.
Operand Activated(Node& node, const Operand& x, const Attributes& parameters) {
  const std::string name = node.Text("activation", "");
  if (name.empty()) return x;
  Support(Operators().contains(name), "hone lacks activation='$0'", name);
  AttributeViews views;
  for (const auto& [key, attribute] : parameters) views[key] = &attribute;
  return node.Delegate(name, {x}, views);
}

void FusedConv(Node& node) {
  Attributes parameters;
  const bool clips = node.Text("activation", "") == "Clip";
  if (const Attribute* given = node.Find("activation_params")) {
    const char* names[] = {clips ? "min" : "alpha", clips ? "max" : "beta"};
    Require(given->reals.size() <= std::size(names), "it has too many activation_params");
    for (size_t i = 0; i < given->reals.size(); ++i) parameters[names[i]].reals = {given->reals[i]};
  }
  const Operand sum = node.Delegate(
      "Conv", {node.OperandOf(0), node.OperandOf(1), node.Optional(2)}, node.TakeAttributes());
  node.Set(Activated(node, PlusInput(node, sum, 3), parameters));
}

void FusedGemm(Node& node) {
  Attributes parameters;
  for (const char* name : {"alpha", "beta", "gamma"}) {
    if (const Attribute* given = node.Find(Cat("activation_", name))) parameters[name] = *given;
  }
  node.Find("activation");
  const Operand sum = node.Delegate(
      "Gemm", {node.OperandOf(0), node.OperandOf(1), node.Optional(2)}, node.TakeAttributes());
  node.Set(Activated(node, sum, parameters));
}

// transBatch takes the first axis to just before the last, and trans then swaps the last two.
void FusedMatMul(Node& node) {
  const auto factor = [&](int input, const char* letter) {
    const Value& x = node.In(input, 1);
    std::vector<int> order = AxisRun(0, x.rank());
    if (node.Int(Cat("transBatch", letter), 0) != 0 && x.rank() > 2)
      std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
    if (node.Int(Cat("trans", letter), 0) != 0 && x.rank() > 1)
      std::swap(order.back(), order[x.rank() - 2]);
    return std::ranges::is_sorted(order) ? node.OperandOf(input)
                                         : Operand{&Transposed(node.writer, x, order)};
  };
  const Value& sum = *node.Delegate("MatMul", {factor(0, "A"), factor(1, "B")}, {}).value;
  const double alpha = node.Real("alpha", 1);
  node.Set(alpha == 1 ? sum : node.writer.Compute(sum.shape, sum() + " * " + Number(alpha)));
}

Operand GeluOf(Node& node, const Operand& x, const char* approximate) {
  const Attribute form = {.text = approximate};
  return node.Delegate("Gelu", {x}, {{"approximate", &form}});
}

void SetGelu(Node& node, const Operand& x, int bias, const char* approximate) {
  node.Set(*GeluOf(node, PlusInput(node, x, bias), approximate).value);
}

void GemmFastGelu(Node& node) {
  SetGelu(node, node.Delegate("MatMul", {node.OperandOf(0), node.OperandOf(1)}, {}), 2, "tanh");
}

void QuickGelu(Node& node) {
  const Attribute alpha = {.reals = {static_cast<float>(node.Real("alpha", 1.702))}};
  node.Set(node.Delegate("Swish", {node.OperandOf(0)}, {{"alpha", &alpha}}));
}

void BiasSplitGelu(Node& node) {
  const Value& x = *PlusInput(node, {&node.In(0, 1)}, 1).value;
  const Sequence halves = SplitAlong(node.writer, x, x.rank() - 1, Shape(2, x.shape.back() / 2));
  node.Set(*node.Delegate("Mul", {{halves[0]}, GeluOf(node, {halves[1]}, "none")}, {}).value);
}

// Normalises the last axis with a standard operator, and gives that operator's outputs.
std::vector<Operand> NormalisedRows(Node& node, const char* op_type, std::vector<Operand> inputs,
                                    size_t outputs) {
  const Attribute epsilon = {.reals = {static_cast<float>(node.Real("epsilon", 1e-12))}};
  return node.DelegateAll(op_type, std::move(inputs), {{"epsilon", &epsilon}}, outputs);
}

// The simplified form subtracts no mean and adds no shift.
void SkipLayerNormalization(Node& node, bool simplified) {
  const Operand sum = PlusInput(node, PlusInput(node, node.OperandOf(0), simplified ? 3 : 4), 1);
  const std::vector<Operand> results =
      simplified ? NormalisedRows(node, "RMSNormalization", {sum, node.OperandOf(2)}, 1)
                 : NormalisedRows(node, "LayerNormalization",
                                  {sum, node.OperandOf(2), node.Optional(3)}, 3);
  for (int i = 0; i < std::ssize(results); ++i) node.Set(results[i], i);
  node.Set(sum, 3);
}

void EmbedLayerNormalization(Node& node) {
  WorkloadWriter& writer = node.writer;
  node.Ignore({"mask_index_type"});
  const Value& words = node.In(0);
  Require(words.rank() == 2, "its ids $0 must have rank 2", Show(words.shape));
  const Shape shape = Joined(words.shape, {node.In(2, 2).shape[1]});
  const auto embedding = [&](const Value& ids, int input) {
    const Value& table = node.In(input);
    Require(table.rank() == 2 && table.shape[1] == shape[2],
            "input $0 is not a table of $1 columns", input, shape[2]);
    writer.CheckIndices(ids, 0, table.shape[0]);
    const std::string row = ids(BroadcastIndices(ids.shape, words.shape));
    return table({row, OwnAxes(3)[2]});
  };
  const Value& places =
      node.Has(8) ? node.In(8) : writer.Compute({words.shape[1]}, Cast(Type::kI32, OwnAxes(1)[0]));
  std::string text = embedding(words, 2) + " + " + embedding(places, 3);
  if (node.Has(4) && node.Has(1)) text += " + " + embedding(node.In(1), 4);
  const Value& sum = writer.Compute(shape, text);
  const std::vector<Operand> inputs = {{&sum}, node.OperandOf(5), node.OperandOf(6)};
  node.Set(NormalisedRows(node, "LayerNormalization", inputs, 1)[0]);
  node.Set(sum, 2);

  // The second output is how many tokens of each sequence the mask keeps.
  if (!node.Has(7)) return node.Set(writer.Uniform({shape[0]}, {Type::kI32}), 1);
  const Reduction row(node.In(7, 2).shape, {1});
  node.Set(writer.Reduce(Op::kAdd, row.shape, row.terms,
                         Cast(Type::kI32, node.In(7)(row.source_at) + " == 1")),
           1);
}

// The operands are 8-bit integers, each with a scale and perhaps a zero point.
void SetScaledProduct(Node& node, const std::vector<Operand>& left,
                      const std::vector<Operand>& right, int bias) {
  const Value& sum =
      *node.Delegate("MatMulInteger", {left[0], right[0], left[2], right[2]}, {}).value;
  const Value& scaled = node.writer.Compute(
      sum.shape, Format("f32($0) * ($1 * $2)", sum(), left[1].value->In(sum.shape),
                        right[1].value->In(sum.shape)));
  node.Set(*PlusInput(node, {&scaled}, bias).value);
}

void MatMulIntegerToFloat(Node& node) {
  SetScaledProduct(node, {node.OperandOf(0), {&node.In(2)}, node.Optional(4)},
                   {node.OperandOf(1), {&node.In(3)}, node.Optional(5)}, 6);
}

void DynamicQuantizeMatMul(Node& node) {
  SetScaledProduct(node, node.DelegateAll("DynamicQuantizeLinear", {node.OperandOf(0)}, {}, 3),
                   {node.OperandOf(1), {&node.In(2)}, node.Optional(3)}, 4);
}

// Returns an operator that is a standard one under another name.
Operator SameAs(const char* op_type) {
  return [op_type](Node& node) { Operators().at(op_type)(node); };
}

}  // namespace

OperatorTable FusionOperators() {
  return {
      {"com.microsoft.BiasAdd",
       [](Node& node) { node.Set(PlusInput(node, PlusInput(node, node.OperandOf(0), 1), 2)); }},
      {"com.microsoft.BiasGelu", [](Node& node) { SetGelu(node, node.OperandOf(0), 1, "none"); }},
      {"com.microsoft.BiasSplitGelu", BiasSplitGelu},
      {"com.microsoft.DequantizeLinear", SameAs("DequantizeLinear")},
      {"com.microsoft.DynamicQuantizeMatMul", DynamicQuantizeMatMul},
      {"com.microsoft.EmbedLayerNormalization", EmbedLayerNormalization},
      {"com.microsoft.FastGelu", [](Node& node) { SetGelu(node, node.OperandOf(0), 1, "tanh"); }},
      {"com.microsoft.FusedConv", FusedConv},
      {"com.microsoft.FusedGemm", FusedGemm},
      {"com.microsoft.FusedMatMul", FusedMatMul},
      {"com.microsoft.Gelu", SameAs("Gelu")},
      {"com.microsoft.GemmFastGelu", GemmFastGelu},
      {"com.microsoft.MatMulIntegerToFloat", MatMulIntegerToFloat},
      {"com.microsoft.QuantizeLinear", SameAs("QuantizeLinear")},
      {"com.microsoft.QuickGelu", QuickGelu},
      {"com.microsoft.SkipLayerNormalization",
       [](Node& node) { SkipLayerNormalization(node, /*simplified=*/false); }},
      {"com.microsoft.SkipSimplifiedLayerNormalization",
       [](Node& node) { SkipLayerNormalization(node, /*simplified=*/true); }},
      {"com.microsoft.TransposeMatMul", FusedMatMul},
      // ONNX Runtime keeps this one in the standard domain.
      {"SimplifiedLayerNormalization", SameAs("RMSNormalization")},
  };
}

}  // namespace hone::importer
