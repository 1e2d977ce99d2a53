// Operators whose every element comes from the like elements of their inputs, with broadcasting.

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
  std::pair<const char*, double> attributes[2] = {};  // With their defaults.
};

constexpr Formula kArithmetic[] = {
    {"Abs", "abs($0)"},
    {"Acosh", "$T(log(f64($0) + sqrt(f64($0) - 1) * sqrt(f64($0) + 1)))"},
    {"Asinh",
     "$0 if abs(f64($0)) < 1e-5 else (-1 if $0 < 0 else 1) * $T(log(abs(f64($0)) + "
     "(abs(f64($0)) if abs(f64($0)) > 1e10 else sqrt(f64($0) * f64($0) + 1))))"},
    {"Atanh", "$0 if abs(f64($0)) < 1e-5 else $T(0.5 * log((1 + f64($0)) / (1 - f64($0))))"},
    {"BitwiseAnd", "$0 & $1"},
    {"BitwiseNot", "$0 ^ $T(-1)"},
    {"BitwiseOr", "$0 | $1"},
    {"BitwiseXor", "$0 ^ $1"},
    {"Ceil", "ceil($0)"},
    {"Celu", "$0 if $0 > 0 else $alpha * (exp($0 / $alpha) - 1)", {{"alpha", 1}}},
    {"Cos", "cos($0)"},
    {"Cosh", "$T(0.5 * (exp(f64($0)) + exp(-f64($0))))"},
    {"Elu", "$0 if $0 > 0 else $alpha * (exp($0) - 1)", {{"alpha", 1}}},
    {"Erf", "erf($0)"},
    {"Exp", "exp($0)"},
    {"Floor", "floor($0)"},
    {"HardSigmoid", "min(max($0 * $alpha + $beta, 0), 1)", {{"alpha", 0.2}, {"beta", 0.5}}},
    {"HardSwish", "$0 * min(max($0 * (1 / 6) + 0.5, 0), 1)"},
    {"LeakyRelu", "$0 * $alpha if $0 < 0 else $0", {{"alpha", 0.01}}},
    {"Log", "log($0)"},
    {"Mish", "$0 * tanh(max($0, 0) + log(1 + exp(-abs($0))))"},
    {"Neg", "-$0"},
    {"Reciprocal", "1 / $0"},
    {"Relu", "max($0, 0)"},
    {"Round", "round($0)"},
    {"Selu",
     "$gamma * ($0 if $0 > 0 else $alpha * (exp($0) - 1))",
     {{"alpha", 1.6732632423543772}, {"gamma", 1.0507009873554805}}},
    {"Shrink",
     "$0 + $bias if $0 < -$lambd else $0 - $bias if $0 > $lambd else 0",
     {{"bias", 0}, {"lambd", 0.5}}},
    {"Sigmoid", "1 / (1 + exp(-$0))"},
    {"Sign", "$T($0 > 0) - $T($0 < 0) if $0 == $0 else $0"},
    {"Sin", "sin($0)"},
    {"Sinh", "$0 if abs(f64($0)) < 1e-5 else $T(0.5 * (exp(f64($0)) - exp(-f64($0))))"},
    {"Softplus", "max($0, 0) + log(1 + exp(-abs($0)))"},
    {"Softsign", "$0 / (1 + abs($0))"},
    {"Sqrt", "sqrt($0)"},
    {"SwiGLU", "$0 / (1 + exp(-$0 * $alpha)) * $1", {{"alpha", 1}}},
    {"Swish", "$0 / (1 + exp(-$0 * $alpha))", {{"alpha", 1}}},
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

// A stage from a formula's text.
const Value& Apply(Node& node, const std::string& text) {
  const int inputs = text.find("$1") == std::string::npos ? 1 : 2;
  const Shape shape = CommonShape(node, inputs);
  return node.program.Compute(
      shape, absl::StrReplaceAll(text, {{"$0", node.In(0).In(shape)},
                                        {"$1", node.In(inputs - 1).In(shape)},
                                        {"$T", std::string(TypeName(node.In(0).type))}}));
}

std::string WithAttributes(Node& node, const Formula& formula) {
  std::string text = formula.text;
  for (const auto& [name, otherwise] : formula.attributes) {
    if (name == nullptr) continue;
    absl::StrReplaceAll({{absl::StrCat("$", name), Number(node.Real(name, otherwise))}}, &text);
  }
  return text;
}

void SetCondition(Node& node, const std::string& text) {
  node.Set(Operand{&Apply(node, Cast(Type::kU8, text)), true});
}

bool IsNumber(const Value& value, double number) { return value.uniform && value.IsAll(number); }

// Exporters leave many sums with 0 and products with 1, as from a mask that hides nothing.
void Combine(Node& node, const char* symbol, double neutral, bool commutes) {
  const Shape shape = CommonShape(node, 2);
  for (int side = 0; side < (commutes ? 2 : 1); ++side) {
    if (IsNumber(node.In(1 - side), neutral) && node.In(0).type == node.In(1).type) {
      return node.Set(node.program.Compute(shape, node.In(side).In(shape)));
    }
  }
  node.Set(Apply(node, absl::StrCat("$0 ", symbol, " $1")));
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
    return node.Set(Apply(node, cut ? absl::StrCat("$0 - $1 * ", kCutQuotient) : "$0 % $1"));
  }
  const Value& rest = Apply(node,
                            "$0 if abs($0) < abs($1) else (-1 if $0 < 0 else 1) * "
                            "$T(abs(f64($0)) - abs(f64($1)) * floor(abs(f64($0) / f64($1))))");
  if (cut) return node.Set(rest);
  node.Set(node.program.Compute(
      rest.shape,
      absl::Substitute(
          "abs($0) * (-1 if $1 < 0 else 1) if $0 == 0 else $0 if ($0 < 0) == ($1 < 0) else $0 + $1",
          rest(), node.In(1).In(rest.shape))));
}

void Gelu(Node& node) {
  const std::string approximate = node.Text("approximate", "none");
  Support(approximate == "none" || approximate == "tanh", "hone lacks approximate='$0'",
          approximate);
  node.Set(Apply(
      node, approximate == "none"
                ? "0.5 * $0 * (1 + erf($0 * 0.7071067811865476))"
                : "0.5 * $0 * (1 + tanh(0.7978845608028654 * ($0 + 0.044715 * $0 * $0 * $0)))"));
}

// `pow` is a call of the C library, so the usual exponents are written out.
void Pow(Node& node) {
  static constexpr std::pair<double, const char*> kPowers[] = {
      {1, "$0"},         {2, "$0 * $0"},         {3, "$0 * $0 * $0"}, {4, "($0 * $0) * ($0 * $0)"},
      {0.5, "sqrt($0)"}, {-0.5, "1 / sqrt($0)"}, {-1, "1 / $0"},      {-2, "1 / ($0 * $0)"}};
  const Value& x = node.In(0);
  const Shape shape = CommonShape(node, 2);
  for (const auto& [exponent, text] : kPowers) {
    if (IsNumber(node.In(1), exponent) && (IsFloat(x.type) || exponent >= 1)) {
      return node.Set(
          node.program.Compute(shape, absl::StrReplaceAll(text, {{"$0", x.In(shape)}})));
    }
  }
  const bool alike = IsFloat(x.type) && x.type == node.In(1).type;
  node.Set(Apply(node, alike ? "pow($0, $1)" : "$T(pow(f64($0), f64($1)))"));
}

void BitShift(Node& node) {
  const Type type = node.In(0).type;
  const bool left = node.Text("direction", "") == "LEFT";
  // The language takes the count modulo the width.
  node.Set(Apply(node, absl::StrCat(left ? "$0 << $1" : "$0 >> $1", " if 0 <= $1 < ",
                                    8 * SizeOf(type), left ? " else 0" : " else -$T($0 < 0)")));
}

void IsInf(Node& node) {
  SetCondition(node,
               absl::StrCat(node.Int("detect_positive", 1) != 0 ? "$0 == inf" : "0 != 0", " or ",
                            node.Int("detect_negative", 1) != 0 ? "$0 == -inf" : "0 != 0"));
}

void Clip(Node& node) {
  const Value& x = node.In(0);
  std::string text = x();
  const auto limit = [&](int input, const char* attribute, const char* function) {
    if (!node.Has(input) && node.Find(attribute) == nullptr) return;
    text = absl::Substitute(
        "$0($1, $2)", function, text,
        node.Has(input) ? Along(node.In(input), -1, x.shape) : Number(node.Real(attribute, 0)));
  };
  limit(1, "min", "max");
  limit(2, "max", "min");
  node.Set(node.program.Compute(x.shape, text));
}

void Where(Node& node) {
  const Shape shape = CommonShape(node, 3);
  const std::string text = absl::Substitute("$1 if $0 != 0 else $2", node.In(0).In(shape),
                                            node.In(1).In(shape), node.In(2).In(shape));
  node.Set(Operand{&node.program.Compute(shape, text), node.OperandOf(1).boolean});
}

// `form` has $0 for the inputs, with `separator` between them, and $1 for their number.
void Variadic(Node& node, const char* form, const char* separator) {
  const Shape shape = CommonShape(node, node.input_count());
  std::vector<std::string> reads(node.input_count());
  for (int i = 0; i < node.input_count(); ++i) reads[i] = node.In(i).In(shape);
  if (reads.size() == 1) return node.Set(node.In(0));
  node.Set(node.program.Compute(
      shape,
      absl::Substitute(absl::string_view(form), absl::StrJoin(reads, separator), reads.size())));
}

void CastTo(Node& node, Type type, bool boolean) {
  node.Ignore({"saturate", "round_mode"});  // They are for 8-bit floats.
  if (boolean && !node.OperandOf(0).boolean) return SetCondition(node, "$0 != 0");
  node.Set(Operand{&Converted(node.program, node.In(0), type), boolean});
}

void CastOperator(Node& node) {
  const ElementType to = {node.Int("to")};
  CastTo(node, to.Supported(), to.boolean());
}

void Dropout(Node& node) {
  node.Ignore({"ratio", "seed"});
  const bool training = node.Has(2) && node.Integer(2) != 0;
  Support(!training || (node.Has(1) && node.In(1).IsAll(0)), "hone lacks training mode");
  node.Set(node.In(0));
  if (node.opset() < 10) return;
  node.Set(Operand{&node.program.Uniform(node.In(0).shape, {Type::kU8, 1}), true}, 1);
}

}  // namespace

OperatorTable ElementwiseOperators() {
  OperatorTable table = {
      {"Add", [](Node& node) { Combine(node, "+", 0, true); }},
      {"BitShift", BitShift},
      {"Cast", CastOperator},
      {"CastLike", [](Node& node) { CastTo(node, node.In(1).type, node.OperandOf(1).boolean); }},
      {"Clip", Clip},
      {"Div", Div},
      {"Dropout", Dropout},
      {"Gelu", Gelu},
      {"Identity", [](Node& node) { node.Set(node.OperandOf(0)); }},
      {"IsInf", IsInf},
      {"Max", [](Node& node) { Variadic(node, "max($0)", ", "); }},
      {"Mean", [](Node& node) { Variadic(node, "($0) / $1", " + "); }},
      {"Min", [](Node& node) { Variadic(node, "min($0)", ", "); }},
      {"Mod", Mod},
      {"Mul", [](Node& node) { Combine(node, "*", 1, true); }},
      {"Pow", Pow},
      {"PRelu", PRelu},
      {"Sub", [](Node& node) { Combine(node, "-", 0, false); }},
      {"Sum", [](Node& node) { Variadic(node, "$0", " + "); }},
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
