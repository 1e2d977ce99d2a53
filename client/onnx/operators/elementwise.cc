// These operators compute each element from the elements at the same position of their inputs, with
// broadcasting.

#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "client/onnx/node.h"
#include "client/onnx/stages.h"

namespace hone::importer {
namespace {

// In `text`, $0 and $1 are the inputs, $T is the type of the first, and $NAME is an attribute.
struct Formula {
  const char* op_type;
  const char* text;
  std::pair<const char*, double> attributes[2] = {};  // Each attribute has a name and a default.
};

// Each formula keeps its relative precision over its whole range. None takes the difference of
// nearly equal numbers, and none overflows on the way to a finite result.
constexpr Formula kArithmetic[] = {
    {"Abs", "abs($0)"},
    {"Acos", "2 * atan(sqrt((1 - $0) / (1 + $0)))"},
    {"Acosh",
     "log($0) + 0.6931471805599453 if $0 > 1e9 else log1p($0 - 1 + sqrt($0 - 1) * sqrt($0 + 1))"},
    {"Asin", "atan($0 / sqrt((1 - $0) * (1 + $0)))"},
    {"Asinh",
     "$0 if abs($0) < 1e-9 else (-1 if $0 < 0 else 1) * (log(abs($0)) + 0.6931471805599453 "
     "if abs($0) > 1e9 else log1p(abs($0) + $0 * $0 / (1 + sqrt($0 * $0 + 1))))"},
    {"Atan", "atan($0)"},
    {"Atanh", "0.5 * (log1p($0) - log1p(-$0))"},
    {"BitwiseAnd", "$0 & $1"},
    {"BitwiseNot", "$0 ^ $T(-1)"},
    {"BitwiseOr", "$0 | $1"},
    {"BitwiseXor", "$0 ^ $1"},
    {"Ceil", "ceil($0)"},
    {"Celu", "$0 if $0 > 0 else $alpha * expm1($0 / $alpha)", {{"alpha", 1}}},
    {"Cos", "cos($0)"},
    {"Cosh", "0.5 * exp(0.5 * abs($0)) * exp(0.5 * abs($0)) + 0.5 * exp(-abs($0))"},
    {"Elu", "$0 if $0 > 0 else $alpha * expm1($0)", {{"alpha", 1}}},
    {"Erf", "erf($0)"},
    {"Exp", "exp($0)"},
    {"Expm1", "expm1($0)"},
    {"Floor", "floor($0)"},
    {"HardSigmoid", "min(max($0 * $alpha + $beta, 0), 1)", {{"alpha", 0.2}, {"beta", 0.5}}},
    {"HardSwish", "$0 * (min(max($0 + 3, 0), 6) * (1 / 6))"},
    {"LeakyRelu", "$0 * $alpha if $0 < 0 else $0", {{"alpha", 0.01}}},
    {"Log", "log($0)"},
    {"Log1p", "log1p($0)"},
    {"Neg", "-$0"},
    {"Reciprocal", "1 / $0"},
    {"Relu", "max($0, 0)"},
    {"Round", "round($0)"},
    {"Selu",
     "$gamma * ($0 if $0 > 0 else $alpha * expm1($0))",
     {{"alpha", 1.6732632423543772}, {"gamma", 1.0507009873554805}}},
    {"Shrink",
     "$0 + $bias if $0 < -$lambd else $0 - $bias if $0 > $lambd else 0",
     {{"bias", 0}, {"lambd", 0.5}}},
    {"Sigmoid", "1 / (1 + exp(-$0))"},
    {"Sign", "$T($0 > 0) - $T($0 < 0) if $0 == $0 else $0"},
    {"Sin", "sin($0)"},
    {"Sinh",
     "(expm1(0.5 * $0) - expm1(-0.5 * $0)) * (0.5 * (expm1(0.5 * $0) + expm1(-0.5 * $0)) + 1)"},
    {"Softplus", "max($0, 0) + log1p(exp(-abs($0)))"},
    {"Softsign", "$0 / (1 + abs($0))"},
    {"Sqrt", "sqrt($0)"},
    {"Tan", "sin($0) / cos($0)"},
    {"Tanh", "tanh($0)"},
    {"ThresholdedRelu", "$0 if $0 > $alpha else 0", {{"alpha", 1}}},
};

constexpr Formula kConditions[] = {
    {"And", "$0 != 0 and $1 != 0"},    {"Equal", "$0 == $1"}, {"Greater", "$0 > $1"},
    {"GreaterOrEqual", "$0 >= $1"},    {"IsNaN", "$0 != $0"}, {"Less", "$0 < $1"},
    {"LessOrEqual", "$0 <= $1"},       {"Not", "$0 == 0"},    {"Or", "$0 != 0 or $1 != 0"},
    {"Xor", "($0 != 0) != ($1 != 0)"},
};

Shape CommonShape(Node& node, int inputs) {
  Shape shape = node.In(0).shape;
  for (int i = 1; i < inputs; ++i) shape = BroadcastShapes(shape, node.In(i).shape);
  return shape;
}

// Writes a stage from a formula's text.
const Value& Apply(Node& node, const std::string& text) {
  const int inputs = text.find("$1") == std::string::npos ? 1 : 2;
  const Shape shape = CommonShape(node, inputs);
  return node.writer.Compute(
      shape, absl::StrReplaceAll(text, {{"$0", node.In(0).In(shape)},
                                        {"$1", node.In(inputs - 1).In(shape)},
                                        {"$T", std::string(TypeName(node.In(0).type))}}));
}

std::string WithAttributes(Node& node, const Formula& formula) {
  std::string text = formula.text;
  for (const auto& [name, otherwise] : formula.attributes) {
    if (name == nullptr) continue;
    absl::StrReplaceAll({{Cat("$", name), Number(node.Real(name, otherwise))}}, &text);
  }
  return text;
}

void SetCondition(Node& node, const std::string& text) {
  node.Set(Operand{&Apply(node, Cast(Type::kU8, text)), true});
}

bool IsNumber(const Value& value, double number) { return value.uniform && value.IsAll(number); }

// Writes a binary operation, unless one operand is `neutral`. Exporters leave many sums with 0 and
// products with 1, as from a mask that hides nothing.
void Combine(Node& node, const char* symbol, double neutral, bool commutes) {
  const Shape shape = CommonShape(node, 2);
  for (int side = 0; side < (commutes ? 2 : 1); ++side) {
    if (IsNumber(node.In(1 - side), neutral) && node.In(0).type == node.In(1).type) {
      return node.Set(node.writer.Compute(shape, node.In(side).In(shape)));
    }
  }
  node.Set(Apply(node, Cat("$0 ", symbol, " $1")));
}

// ONNX cuts the quotient of integers toward zero, where the language rounds it down.
constexpr char kCutQuotient[] = "($0 // $1 + $T($0 % $1 != 0 and ($0 < 0) != ($1 < 0)))";

void Div(Node& node) {
  const Value& x = node.In(0);
  const Value& y = node.In(1);
  if (!IsFloat(x.type)) {
    return node.Set(Apply(node, IsSignedInteger(x.type) ? kCutQuotient : "$0 // $1"));
  }
  node.Set(Apply(node, IsNumber(y, 1) && y.shape.empty() ? "$0" : "$0 / $1"));
}

void PRelu(Node& node) {
  Support(node.opset() >= 7, "hone lacks its form before opset 7");
  node.Set(Apply(node, "$0 * $1 if $0 < 0 else $0"));
}

void Mod(Node& node) {
  const bool cut = node.Int("fmod", 0) != 0;
  if (!IsFloat(node.In(0).type)) {
    return node.Set(Apply(node, cut ? Cat("$0 - $1 * ", kCutQuotient) : "$0 % $1"));
  }
  const Value& rest = Apply(node, "fmod($0, $1)");
  if (cut) return node.Set(rest);
  node.Set(node.writer.Compute(
      rest.shape,
      Format(
          "abs($0) * (-1 if $1 < 0 else 1) if $0 == 0 else $0 if ($0 < 0) == ($1 < 0) else $0 + $1",
          rest(), node.In(1).In(rest.shape))));
}

// Returns x * sigmoid(t), where the text `t` is in terms of the first input, x. In the negative
// tail exp(t) underflows before that product does, so x is multiplied by its square root twice.
const Value& Gated(Node& node, const std::string& t) {
  const Value& gate = Apply(node, t);
  const Value& root = node.writer.Compute(gate.shape, "exp(-0.5 * abs(" + gate() + "))");
  return node.writer.Compute(gate.shape, Format("($0 * $2 * $2 if $1 < 0 else $0) / (1 + $2 * $2)",
                                                node.In(0)(), gate(), root()));
}

const Value& Swish(Node& node) {
  const double alpha = node.Real("alpha", 1);
  return Gated(node, alpha == 1 ? "$0" : "$0 * " + Number(alpha));
}

void SwiGlu(Node& node) {
  const Shape shape = CommonShape(node, 2);
  node.Set(node.writer.Compute(shape, Swish(node).In(shape) + " * " + node.In(1).In(shape)));
}

// With e = exp(x), tanh(softplus(x)) is e (e + 2) / (e (e + 2) + 2). As in Gated, x is multiplied
// by the square root of e twice.
void Mish(Node& node) {
  const Value& root = Apply(node, "exp(0.5 * min($0, 20))");
  node.Set(node.writer.Compute(
      root.shape, Format("$0 if $0 > 20 else $0 * $1 * ($1 * ($2 + 2) / ($2 * ($2 + 2) + 2))",
                         node.In(0)(), root(), root() + " * " + root())));
}

// These are the specification's formulas, with erfc(-a) for 1 + erf(a) and 2 sigmoid(2a) for
// 1 + tanh(a).
void Gelu(Node& node) {
  const std::string approximate = node.Text("approximate", "none");
  Support(approximate == "none" || approximate == "tanh", "hone lacks approximate='$0'",
          approximate);
  node.Set(approximate == "none"
               ? Apply(node, "0.5 * $0 * erfc($0 * -0.7071067811865476)")
               : Gated(node, "$0 * (1.5957691216057308 + 0.07135481627260025 * ($0 * $0))"));
}

void GeGlu(Node& node) {
  const Operand gate = node.Delegate(Gelu, {node.OperandOf(0)}, node.TakeAttributes());
  node.Set(node.Delegate("Mul", {gate, node.OperandOf(1)}, {}));
}

// The usual exponents are written out, which keeps whole powers of integers out of floats.
void Pow(Node& node) {
  static constexpr std::pair<double, const char*> kPowers[] = {
      {1, "$0"},
      {2, "$0 * $0"},
      {3, "$0 * $0 * $0"},
      {4, "($0 * $0) * ($0 * $0)"},
      {-1, "1 / $0"},
      {-2, "(1 / $0) * (1 / $0)"},
      // Unlike a square root, a power ignores the sign of a zero or an infinity.
      {0.5, "inf if $0 == -inf else abs(sqrt($0))"},
      {-0.5, "0 if $0 == -inf else 1 / abs(sqrt($0))"}};
  const Value& x = node.In(0);
  const Shape shape = CommonShape(node, 2);
  for (const auto& [exponent, text] : kPowers) {
    if (IsNumber(node.In(1), exponent) && (IsFloat(x.type) || exponent >= 1)) {
      return node.Set(node.writer.Compute(shape, absl::StrReplaceAll(text, {{"$0", x.In(shape)}})));
    }
  }
  const bool alike = IsFloat(x.type) && x.type == node.In(1).type;
  node.Set(Apply(node, alike ? "pow($0, $1)" : "$T(pow(f64($0), f64($1)))"));
}

void BitShift(Node& node) {
  const Type type = node.In(0).type;
  const bool left = node.Text("direction", "") == "LEFT";
  // The language takes the count modulo the width.
  node.Set(Apply(node, Cat(left ? "$0 << $1" : "$0 >> $1", " if 0 <= $1 < ", 8 * SizeOf(type),
                           left ? " else 0" : " else -$T($0 < 0)")));
}

void IsInf(Node& node) {
  SetCondition(node, Cat(node.Int("detect_positive", 1) != 0 ? "$0 == inf" : "0 != 0", " or ",
                         node.Int("detect_negative", 1) != 0 ? "$0 == -inf" : "0 != 0"));
}

void Clip(Node& node) {
  const Value& x = node.In(0);
  std::string text = x();
  const auto limit = [&](int input, const char* attribute, const char* function) {
    if (!node.Has(input) && node.Find(attribute) == nullptr) return;
    text = Format(
        "$0($1, $2)", function, text,
        node.Has(input) ? Along(node.In(input), -1, x.shape) : Number(node.Real(attribute, 0)));
  };
  limit(1, "min", "max");
  limit(2, "max", "min");
  node.Set(node.writer.Compute(x.shape, text));
}

void Where(Node& node) {
  const Shape shape = CommonShape(node, 3);
  const std::string text = Format("$1 if $0 != 0 else $2", node.In(0).In(shape),
                                  node.In(1).In(shape), node.In(2).In(shape));
  node.Set(Operand{&node.writer.Compute(shape, text), node.OperandOf(1).boolean});
}

// Joins any number of values. `form` has $0 for their reads, which have `separator` between them.
const Value& Variadic(Node& node, const Sequence& values, const char* form, const char* separator) {
  const Shape shape = CommonShape(node, node.input_count());
  return JoinInSteps(values, [&](const Sequence& parts) -> const Value& {
    if (parts.size() == 1) return *parts[0];
    std::vector<std::string> reads;
    for (const Value* part : parts) reads.push_back(part->In(shape));
    return node.writer.Compute(shape,
                               Format(absl::string_view(form), absl::StrJoin(reads, separator)));
  });
}

const Value& SumOf(Node& node, const Sequence& values) {
  return Variadic(node, values, "$0", " + ");
}

// Where the sum overflows, the mean is the sum of each input's share.
void Mean(Node& node) {
  const std::string by_count = Cat(" / ", node.input_count());
  Sequence values = node.AllInputs();
  const Value& sum = SumOf(node, values);
  for (const Value*& x : values) x = &node.writer.Compute(x->shape, (*x)() + by_count);
  node.Set(node.writer.Compute(
      sum.shape, Format("$0$1 if abs($0) < inf else $2", sum(), by_count, SumOf(node, values)())));
}

void CastTo(Node& node, Type type, bool boolean) {
  node.Ignore({"saturate", "round_mode"});  // These are for 8-bit floats.
  if (boolean && !node.OperandOf(0).boolean) return SetCondition(node, "$0 != 0");
  node.Set({&Converted(node.writer, node.In(0), type), boolean, type});
}

void CastOperator(Node& node) {
  const ElementType to = {node.Int("to")};
  CastTo(node, to.Supported(), to.boolean());
}

void CastLike(Node& node) {
  node.In(1);  // This refuses a sequence.
  CastTo(node, node.OperandOf(1).type(), node.OperandOf(1).boolean);
}

void Dropout(Node& node) {
  node.Ignore({"ratio", "seed"});
  const bool training = node.Has(2) && node.Integer(2) != 0;
  Support(!training || (node.Has(1) && node.In(1).IsAll(0)), "hone lacks training mode");
  node.Set(node.In(0));
  if (node.opset() < 10) return;
  node.Set(Operand{&node.writer.Uniform(node.In(0).shape, {Type::kU8, 1}), true}, 1);
}

}  // namespace

OperatorTable ElementwiseOperators() {
  OperatorTable table = {
      {"Add", [](Node& node) { Combine(node, "+", 0, true); }},
      {"BitShift", BitShift},
      {"Cast", CastOperator},
      {"CastLike", CastLike},
      {"Clip", Clip},
      {"Div", Div},
      {"Dropout", Dropout},
      {"GeGLU", GeGlu},
      {"Gelu", Gelu},
      {"Identity", [](Node& node) { node.Set(node.OperandOf(0)); }},
      {"IsInf", IsInf},
      {"Max", [](Node& node) { node.Set(Variadic(node, node.AllInputs(), "max($0)", ", ")); }},
      {"Mean", Mean},
      {"Min", [](Node& node) { node.Set(Variadic(node, node.AllInputs(), "min($0)", ", ")); }},
      {"Mish", Mish},
      {"Mod", Mod},
      {"Mul", [](Node& node) { Combine(node, "*", 1, true); }},
      {"Pow", Pow},
      {"PRelu", PRelu},
      {"Sub", [](Node& node) { Combine(node, "-", 0, false); }},
      {"Sum", [](Node& node) { node.Set(SumOf(node, node.AllInputs())); }},
      {"SwiGLU", SwiGlu},
      {"Swish", [](Node& node) { node.Set(Swish(node)); }},
      {"Where", Where},
  };
  for (const Formula& formula : kArithmetic) {
    table[formula.op_type] = [&formula](Node& node) {
      node.Set(Apply(node, WithAttributes(node, formula)));
    };
  }
  for (const Formula& formula : kConditions) {
    table[formula.op_type] = [&formula](Node& node) { SetCondition(node, formula.text); };
  }
  return table;
}

}  // namespace hone::importer
