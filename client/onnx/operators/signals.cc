// These operators are Fourier transforms, and the windows and filters that go with them.

#include <cmath>
#include <numbers>

#include "client/onnx/fourier.h"
#include "client/onnx/node.h"
#include "client/onnx/stages.h"

namespace hone::importer {
namespace {

const Value& SignalOf(Node& node) {
  const Value& x = node.In(0, 2);
  Require(x.shape.back() == 1 || x.shape.back() == 2,
          "the last axis of its signal $0 must hold 1 or 2 parts", Show(x.shape));
  return x;
}

Dim LengthFrom(Node& node, int input) {
  const Shape lengths = node.Extents(input);
  Require(lengths.size() == 1 && NeverAbove(1, lengths[0]),
          "input $0 must be a single positive number", input);
  return lengths[0];
}

// Cuts each signal to this length, or pads it with zeros.
const Value& OfLength(WorkloadWriter& writer, const Value& x, const Dim& length) {
  return Padded(writer, x, {{length}, {x.shape.back()}}, "0");
}

// Returns the spectrum of a real signal of this length, from its lower half.
const Value& Mirrored(WorkloadWriter& writer, const Value& lower, const Dim& length) {
  const Value& half = OfLength(writer, lower, length / 2 + 1);
  Shape shape = half.shape;
  shape[shape.size() - 2] = length;
  Indices at = OwnAxes(shape.size());
  std::string& frequency = at[at.size() - 2];
  const std::string sign =
      Format("(1 - 2 * $0 if 2 * $1 > $2 else 1)", at.back(), frequency, length);
  frequency = Format("min($0, $1 - $0, $2)", frequency, length, length / 2);
  return writer.Compute(shape, half(at) + " * " + sign);
}

void Dft(Node& node) {
  WorkloadWriter& writer = node.writer;
  const Value& x = SignalOf(node);
  const int axis = NormalAxis(
      node.Has(2) ? node.Integer(2) : node.Int("axis", node.opset() < 20 ? 1 : -2), x.rank());
  const int samples = x.rank() - 2;
  Require(axis <= samples, "its axis is the one that holds the parts of each number");
  std::vector<int> order = AxisRun(0, x.rank());
  std::swap(order[axis], order[samples]);
  const Value& signal = Transposed(writer, x, order);

  const bool inverse = node.Int("inverse", 0) != 0;
  const bool one_sided = node.Int("onesided", 0) != 0;
  const bool to_real = inverse && one_sided;
  Require(!one_sided || x.shape.back() == (inverse ? 2 : 1),
          "a one-sided transform takes a real signal, or a complex spectrum if it is inverse");
  const Dim length = node.Has(1) ? LengthFrom(node, 1)
                     : to_real   ? 2 * (x.shape[axis] - 1)
                                 : x.shape[axis];
  const Value& result = Transformed(
      writer, to_real ? Mirrored(writer, signal, length) : OfLength(writer, signal, length),
      {.inverse = inverse,
       .kept = one_sided && !inverse ? length / 2 + 1 : length,
       .parts = to_real ? 1 : 2});
  node.Set(Transposed(writer, result, order));
}

void Stft(Node& node) {
  WorkloadWriter& writer = node.writer;
  // PyTorch leaves out the axis of parts if the signal is real.
  const Value& x = node.In(0).rank() == 2
                       ? Reshaped(writer, node.In(0), Joined(node.In(0).shape, {1}))
                       : SignalOf(node);
  Require(x.rank() == 3, "its signal $0 must have rank 3", Show(x.shape));
  const int64_t step = LengthFrom(node, 1);
  const Dim length = node.Has(3)   ? LengthFrom(node, 3)
                     : node.Has(2) ? node.In(2, 1).shape[0]
                                   : x.shape[1];
  Require(NeverAbove(length, x.shape[1]), "a frame of $0 does not fit a signal as short as $1",
          length, x.shape[1].range().low);
  const Shape shape = {x.shape[0], (x.shape[1] - length) / step + 1, length, x.shape[2]};
  const Indices own = OwnAxes(4);
  std::string text = x({own[0], Plus(Times(own[1], step), own[2]), own[3]});
  if (node.Has(2)) text += " * " + Along(node.In(2), 2, shape);
  // A complex signal's spectrum has no symmetry, but ONNX Runtime halves it all the same.
  const bool one_sided = node.Int("onesided", 1) != 0;
  node.Set(Transformed(writer, writer.Compute(shape, text),
                       {.kept = one_sided ? length / 2 + 1 : length}));
}

// Sets the output from the text of an f64, in the type that the node asks for.
void SetInOutputType(Node& node, const Shape& shape, const std::string& text) {
  constexpr int64_t kOnnxFloat = 1;
  const Type type = ElementType{node.Int("output_datatype", kOnnxFloat)}.Supported();
  node.Set({.value = &node.writer.Compute(shape, Cast(type, text)), .declared = type});
}

// Sets the output to a - b cos(t) + c cos(2 t), where t goes once round the circle.
void CosineWindow(Node& node, double a, double b, double c) {
  const Dim size = LengthFrom(node, 0);
  const std::string angle = Format("f64($0) * $1 / $2", OwnAxes(1)[0], Number(2 * std::numbers::pi),
                                   node.Int("periodic", 1) != 0 ? size : size - 1);
  SetInOutputType(
      node, {size},
      Format("$1 - $2 * cos($0) + $3 * cos(2 * $0)", angle, Number(a), Number(b), Number(c)));
}

void HammingWindow(Node& node) {
  const double alpha = node.opset() < 29 ? 25.0 / 46 : 0.54;
  CosineWindow(node, node.Real("alpha", alpha), node.Real("beta", 1 - alpha), 0);
}

// Each filter is a triangle, whose three corners are at whole frequency bins. The corners are
// evenly spaced on the mel scale, which is a multiple of log(1 + hertz / 700).
void MelWeightMatrix(Node& node) {
  const Dim filters = LengthFrom(node, 0);
  const Dim length = LengthFrom(node, 1);
  const auto number = [&](int input) { return Cast(Type::kF64, Along(node.In(input), -1, {})); };
  const auto mel = [&](int input) { return "log1p(" + number(input) + " / 700)"; };
  const Indices own = OwnAxes(2);
  const Value& corners = node.writer.Compute(
      {filters + 2}, Format("floor(700 * expm1($0 + $2 * (($1 - $0) / $3)) * $4 / $5)", mel(3),
                            mel(4), own[0], filters + 2, length + 1, number(2)));
  SetInOutputType(node, {length / 2 + 1, filters},
                  Format("1 if $0 == $2 else ($0 - $1) / ($2 - $1) if $1 <= $0 < $2 else "
                         "($3 - $0) / ($3 - $2) if $2 < $0 < $3 else 0",
                         Cast(Type::kF64, own[0]), corners({own[1]}), corners({Plus(own[1], 1)}),
                         corners({Plus(own[1], 2)})));
}

}  // namespace

OperatorTable SignalOperators() {
  return {
      {"BlackmanWindow", [](Node& node) { CosineWindow(node, 0.42, 0.5, 0.08); }},
      {"DFT", Dft},
      {"HammingWindow", HammingWindow},
      {"HannWindow", [](Node& node) { CosineWindow(node, 0.5, 0.5, 0); }},
      {"MelWeightMatrix", MelWeightMatrix},
      {"STFT", Stft},
  };
}

}  // namespace hone::importer
