// These operators quantise, and multiply 8-bit integers.

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "client/onnx/blocked_product.h"
#include "client/onnx/node.h"
#include "client/onnx/stages.h"
#include "common/base/arithmetic.h"

namespace hone::importer {
namespace {

// Tuning draws scales from this range, so that data of about 1 spreads over the integers.
constexpr char kScaleRange[] = "0.005..0.02";

// Returns a zero point, or null if it is left out or all zero.
const Value* ZeroPoint(Node& node, int input) {
  if (!node.Has(input) || node.In(input).IsAll(0)) return nullptr;
  return &node.writer.AsWeights(node.In(input));
}

// Returns the text that moves an i8 up by 128 to a u8, or a u8 down to an i8.
std::string Moved(const std::string& text, Type to) {
  return Cast(to, Cast(Type::kI32, text) + (to == Type::kU8 ? " + 128" : " - 128"));
}

// Some 8-bit integers, and their zero point, which is null if it is 0.
struct Integers {
  const Value* values;
  const Value* zero;
};

// Returns the same numbers in `type`, i8 or u8, by moving the integers and their zero point by 128.
// The fastest instructions multiply a u8 by an i8, so that is what a product's operands become.
Integers InType(WorkloadWriter& writer, Integers integers, Type type) {
  if (SizeOf(integers.values->type) != 1 || integers.values->type == type) return integers;
  const auto moved = [&](const Value& value) -> const Value& {
    return writer.Compute(value.shape, Moved(value(), type));
  };
  const Value& zero = moved(
      integers.zero == nullptr ? writer.Uniform({}, {integers.values->type, 0}) : *integers.zero);
  return {&moved(*integers.values), zero.IsAll(0) ? nullptr : &writer.AsWeights(zero)};
}

// Returns an input and its zero point, as u8 unless the input is a constant.
Integers Activations(Node& node, int input, int zero_input) {
  const Integers given = {&node.In(input), ZeroPoint(node, zero_input)};
  return given.values->known() ? given : InType(node.writer, given, Type::kU8);
}

// Reads a scale or a zero point that is for all of a tensor, for each index of an axis, or for
// blocks along it.
std::string ReadParameter(Node& node, const Value& parameter) {
  const Shape& shape = node.In(0).shape;
  const int64_t block = node.Int("block_size", 0);
  const int64_t given_axis = node.Int("axis", 1);
  if (parameter.elements() == 1) return Along(parameter, -1, shape);
  const int axis = NormalAxis(given_axis, node.In(0).rank());
  if (block <= 0) return Along(parameter, axis, shape);
  Shape blocks = shape;
  blocks[axis] = CeilDiv(shape[axis], std::min(block, kMaxElements));
  Require(parameter.shape == blocks, "its scales and zero points need the shape $0", Show(blocks));
  Indices at = OwnAxes(shape.size());
  at[axis] = Quotient(at[axis], block);
  return parameter(at);
}

// Returns the text that rounds `scaled`, adds the zero point and saturates. `zero` may be empty. An
// i8 is made by way of the u8 that Activations turns it into, so that the two moves cancel. NaN
// becomes the lowest value of either.
std::string Quantised(Type type, const std::string& scaled, const std::string& zero) {
  if (type == Type::kI8) {
    const std::string moved = zero.empty() ? "128" : Moved(zero, Type::kU8);
    return Moved(Quantised(Type::kU8, scaled, moved), Type::kI8);
  }
  return Cast(type, Cat("round(", scaled, ")", zero.empty() ? "" : " + " + Cast(Type::kF32, zero)));
}

void QuantizeLinear(Node& node) {
  node.Ignore({"saturate"});  // It is for 8-bit floats.
  const Value& x = node.In(0);
  const Value& scale = node.writer.AsWeights(node.In(1), kScaleRange);
  const ElementType wanted = {node.Int("output_dtype", 0)};
  const ElementType precision = {node.Int("precision", 0)};
  Type type = wanted.code == 0 ? Type::kU8 : wanted.Supported();
  if (node.Has(2)) type = node.In(2).type;
  const Type division = precision.code == 0 ? scale.type : precision.Supported();
  const Value& quotient = node.writer.Compute(
      x.shape, Cast(division, x()) + " / " + Cast(division, ReadParameter(node, scale)));
  const Value* zero = ZeroPoint(node, 2);
  node.Set(
      node.writer.Compute(x.shape, Quantised(type, Cast(Type::kF32, quotient()),
                                             zero == nullptr ? "" : ReadParameter(node, *zero))));
}

void DequantizeLinear(Node& node) {
  node.AcceptFourBits();
  const Value& scale = node.writer.AsWeights(node.In(1), kScaleRange);
  const auto [integers, zero] = node.OperandOf(0).four_bit
                                    ? Integers{&node.In(0), ZeroPoint(node, 2)}
                                    : Activations(node, 0, 2);
  const Value& x = *integers;
  const ElementType wanted = {node.Int("output_dtype", 0)};
  std::string text = Cast(Type::kI32, x());
  if (zero != nullptr) text += " - " + Cast(Type::kI32, ReadParameter(node, *zero));
  text = Cast(Type::kF32, text) + " * " + Cast(Type::kF32, ReadParameter(node, scale));
  const Type type = wanted.code == 0 ? node.OperandOf(1).type() : wanted.Supported();
  Operand result = {.value = &node.writer.Compute(x.shape, Cast(ComputeType(type), text)),
                    .declared = type};
  const bool alike =
      zero == nullptr || zero->elements() == scale.elements() || zero->elements() == 1;
  if (SizeOf(x.type) == 1 && alike && node.Int("block_size", 0) == 0) {
    const int axis = scale.elements() == 1 ? -1 : NormalAxis(node.Int("axis", 1), x.rank());
    result.dequantised = {&x, &scale, zero, axis};
  }
  const int64_t block = node.Int("block_size", 0);
  if (node.OperandOf(0).four_bit && x.rank() == 2 && block > 0 && block % 8 == 0 &&
      block <= x.shape[NormalAxis(node.Int("axis", 1), 2)] && scale.elements() > 1 &&
      (zero == nullptr || zero->shape == scale.shape)) {
    result.in_blocks = {{&x, &scale, zero, NormalAxis(node.Int("axis", 1), 2)}, block};
  }
  node.Set(result);
}

void DynamicQuantizeLinear(Node& node) {
  WorkloadWriter& writer = node.writer;
  const Value& x = node.In(0);
  const Reduction all(x.shape, AxisRun(0, x.rank()));
  const std::string low =
      "min(" + writer.Reduce(Op::kMin, {}, all.terms, x(all.source_at))() + ", 0)";
  const std::string high =
      "max(" + writer.Reduce(Op::kMax, {}, all.terms, x(all.source_at))() + ", 0)";
  const Value& scale = writer.Compute({}, Format("1 if $0 == $1 else ($1 - $0) / 255", low, high));
  const Value& zero = writer.Compute({}, Quantised(Type::kU8, "-" + low + " / " + scale(), ""));
  node.Set(writer.Compute(x.shape, Quantised(Type::kU8, x() + " / " + scale(), zero())));
  node.Set(scale, 1);
  node.Set(zero, 2);
}

// Returns the text of the sum of one operand's terms. The sum has only those axes of the product
// that the operand varies with.
std::string SumOfOperand(WorkloadWriter& writer, const Product& product, const Value& operand,
                         const Indices& at) {
  Shape shape = product.shape;
  const Indices own = OwnAxes(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const auto uses = [&](const std::string& index) {
      return index.find(own[axis]) != std::string::npos;
    };
    if (std::ranges::none_of(at, uses)) shape[axis] = 1;
  }
  return writer.Reduce(Op::kAdd, shape, product.terms, Cast(Type::kI32, operand(at)))
      .In(product.shape);
}

// Returns the text of the product of two operands, each less its zero point. The zero points
// broadcast to the product's shape, and may be null. They are taken out of the sum, which then has
// the form of workloads/dense_int8.hone.
std::string IntegerProduct(WorkloadWriter& writer, const Product& product, const Value* left_zero,
                           const Value* right_zero) {
  const auto widened = [&](const Value& zero) { return Cast(Type::kI32, zero.In(product.shape)); };
  std::string corrections;
  if (right_zero != nullptr) {
    absl::StrAppend(&corrections, " - ", widened(*right_zero), " * ",
                    SumOfOperand(writer, product, *product.left, product.left_at));
  }
  if (left_zero != nullptr) {
    std::string sum = SumOfOperand(writer, product, *product.right, product.right_at);
    if (right_zero != nullptr)
      sum += Cat(" - ", product.terms.count(), " * ", widened(*right_zero));
    absl::StrAppend(&corrections, " - ", widened(*left_zero), " * (", sum, ")");
  }
  const std::string term = Cast(Type::kI32, (*product.left)(product.left_at)) + " * " +
                           Cast(Type::kI32, (*product.right)(product.right_at));
  return writer.Reduce(Op::kAdd, product.shape, product.terms, term)() + corrections;
}

// A product of two quantised operands. `left` reshapes a scale or a zero point of the left operand
// so that it broadcasts to the product's shape, and `right` does the same for the right one.
struct QuantisedProduct {
  Product product;
  const Value* left_zero;  // It is null if it is 0.
  std::function<const Value&(const Value&)> left;
  std::function<const Value&(const Value&)> right;

  std::string Text(Node& node, int right_input) const {
    const Value* right_zero = ZeroPoint(node, right_input);
    return IntegerProduct(node.writer, product, left_zero == nullptr ? nullptr : &left(*left_zero),
                          right_zero == nullptr ? nullptr : &right(*right_zero));
  }
};

// Returns a function that gives a vector `ones` more axes of one element, and makes a single number
// a scalar.
std::function<const Value&(const Value&)> FollowedBy(WorkloadWriter& writer, int ones) {
  return [&writer, ones](const Value& parameter) -> const Value& {
    if (parameter.elements() == 1) return Reshaped(writer, parameter, {});
    if (parameter.rank() > 1) return parameter;
    return Reshaped(writer, parameter, Joined(parameter.shape, Shape(ones, 1)));
  };
}

QuantisedProduct QuantisedMatrices(Node& node, int right) {
  const auto [x, zero] = Activations(node, 0, 2);
  return {MatrixProduct(*x, node.In(right)), zero,
          FollowedBy(node.writer, node.In(right).rank() > 1 ? 1 : 0), FollowedBy(node.writer, 0)};
}

// The input is padded with its zero point, which stands for a real zero.
QuantisedProduct QuantisedConvolution(Node& node, int filter) {
  const auto [x, zero] = Activations(node, 0, 2);
  return {Convolution(node, *x, node.In(filter), zero == nullptr ? "0" : Along(*zero, -1, {})),
          zero, FollowedBy(node.writer, 0), FollowedBy(node.writer, node.In(0).rank() - 2)};
}

void SetIntegers(Node& node, const QuantisedProduct& quantised) {
  node.Set(node.writer.Compute(quantised.product.shape, quantised.Text(node, 3)));
}

// Returns the range that tuning draws a factor from. It brings a sum of random bytes to about
// `size`.
std::string FactorRange(const Product& product, double size) {
  const double usual =
      size / (128 * 128 * std::sqrt(static_cast<double>(product.terms.count() + 1)));
  return Number(usual / 4) + ".." + Number(usual);
}

// The node's inputs are each operand with its scale and zero point, then the result's scale and
// zero point, and maybe a bias.
void SetRequantised(Node& node, const QuantisedProduct& quantised, bool has_bias) {
  WorkloadWriter& writer = node.writer;
  const Shape& shape = quantised.product.shape;
  const Value& left = quantised.left(writer.AsWeights(node.In(1)));
  const Value& right = quantised.right(writer.AsWeights(node.In(4)));
  const Shape factors = BroadcastShapes(left.shape, right.shape);
  const Value& factor =
      writer.Compute(factors, Format("f32($0) * f32($1) / f32($2)", left.In(factors),
                                     right.In(factors), Along(node.In(6), -1, {})));
  const Value& weights = writer.AsWeights(factor, FactorRange(quantised.product, 128));

  std::string text = quantised.Text(node, 5);
  if (has_bias) text += " + " + Along(writer.AsWeights(node.In(8), "-1000..1000"), 1, shape);
  const Value* zero = ZeroPoint(node, 7);
  node.Set(writer.Compute(
      shape, Quantised(node.In(7).type, Cast(Type::kF32, text) + " * " + weights.In(shape),
                       zero == nullptr ? "" : Along(*zero, -1, {}))));
}

// Multiplies the integers behind two dequantised operands, and scales the sum. Returns null if the
// right operand's scales run along a reduced axis, or if the sum might not fit 32 bits.
const Value* DequantisedProduct(WorkloadWriter& writer, const Dequantisation& left,
                                const Dequantisation& right, Type type, const ProductForm& form) {
  constexpr int64_t kMostTerms = 1 << 15;
  const auto [weights, right_zero] = right.integers->known()
                                         ? Integers{right.integers, right.zero}
                                         : InType(writer, {right.integers, right.zero}, Type::kI8);
  const Product product =
      form(*left.integers, *weights, left.zero == nullptr ? "0" : Along(*left.zero, -1, {}));
  if (product.terms.count() > kMostTerms) return nullptr;
  Shape columns;
  if (right.axis >= 0) {
    const Indices own = OwnAxes(product.shape.size());
    const auto axis = std::ranges::find(own, product.right_at[right.axis]);
    if (axis == own.end()) return nullptr;
    columns = Joined(right.scale->shape, Shape(own.end() - axis - 1, 1));
  }
  const auto shaped = [&](const Value* parameter, const Shape& shape) {
    return parameter == nullptr ? nullptr : &Reshaped(writer, *parameter, shape);
  };
  const Value& factor = writer.Compute(
      columns,
      Format("f32($0) * f32($1)", Along(*left.scale, -1, {}), (*shaped(right.scale, columns))()));
  const std::string sum = IntegerProduct(
      writer, product, shaped(left.zero, {}),
      shaped(right_zero, right_zero && right_zero->elements() > 1 ? columns : Shape()));
  return &writer.Compute(
      product.shape,
      Cast(type, Cast(Type::kF32, sum) + " * " +
                     writer.AsWeights(factor, FactorRange(product, 1)).In(product.shape)));
}

// Multiplies by weights that were dequantised in blocks, without widening them. Returns null unless
// the product sums over the left operand's last axis, and along the blocks.
const Value* ProductInBlocks(WorkloadWriter& writer, const Product& product,
                             const BlockedDequantisation& right) {
  const auto [integers, scale, zero, axis] = right.parts;
  const Value& x = *product.left;
  const Indices own = OwnAxes(product.shape.size());
  if (x.type != Type::kF32 || std::ssize(own) != x.rank() ||
      product.right_at[1 - axis] != own.back() ||
      product.left_at != Joined(Part(own, 0, x.rank() - 1), {product.right_at[axis]})) {
    return nullptr;
  }
  const auto reader = [axis = axis](const Value* value, Type type, int bias) {
    return [=](const std::string& row, const std::string& column) {
      const std::string read = (*value)(axis == 0 ? Indices{row, column} : Indices{column, row});
      return Cast(type, bias == 0 ? read : Cat(Cast(Type::kI32, read), " + ", bias));
    };
  };
  const int bias = integers->type == Type::kI8 ? 8 : 0;
  BlockedWeights weights = {.depth = integers->shape[axis],
                            .width = integers->shape[1 - axis],
                            .block = right.block,
                            .bits = 4,
                            .code = reader(integers, Type::kI32, bias),
                            .scale = reader(scale, Type::kF32, 0),
                            .common_zero = bias};
  if (zero != nullptr) weights.zero = reader(zero, Type::kU8, bias);
  return &BlockedProduct(writer, x, weights, ActivationBits::kAll);
}

}  // namespace

const Value& MultiplyInputs(Node& node, const ProductForm& form) {
  const std::optional<Dequantisation>& left = node.OperandOf(0).dequantised;
  const std::optional<Dequantisation>& right = node.OperandOf(1).dequantised;
  if (left && right && left->axis < 0) {
    const Value* sum = DequantisedProduct(node.writer, *left, *right, node.In(0).type, form);
    if (sum != nullptr) return *sum;
  }
  const Product product = form(node.In(0), node.In(1), "0");
  if (const std::optional<BlockedDequantisation>& weights = node.OperandOf(1).in_blocks) {
    if (const Value* sum = ProductInBlocks(node.writer, product, *weights)) return *sum;
  }
  return product.Sum(node.writer);
}

OperatorTable QuantisationOperators() {
  return {
      {"ConvInteger", [](Node& node) { SetIntegers(node, QuantisedConvolution(node, 1)); }},
      {"DequantizeLinear", DequantizeLinear},
      {"DynamicQuantizeLinear", DynamicQuantizeLinear},
      {"MatMulInteger", [](Node& node) { SetIntegers(node, QuantisedMatrices(node, 1)); }},
      {"QLinearConv",
       [](Node& node) { SetRequantised(node, QuantisedConvolution(node, 3), node.Has(8)); }},
      {"QLinearMatMul",
       [](Node& node) { SetRequantised(node, QuantisedMatrices(node, 3), false); }},
      {"QuantizeLinear", QuantizeLinear},
  };
}

}  // namespace hone::importer
