#include "common/workload/expr.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <iterator>

#include "absl/strings/str_cat.h"

namespace hone {
namespace {

// Workload keys are made of this text, so it may never change.
void AppendStructure(const ExprNode& node, std::string& text) {
  absl::StrAppend(&text, "(", std::string(TypeName(node.type)), " ");
  switch (node.kind) {
    case ExprNode::Kind::kConstant:
      if (!IsFloat(node.type)) {
        absl::StrAppend(&text, node.integer);
      } else if (std::isnan(node.real)) {
        text += "nan";
      } else {
        absl::StrAppend(&text, "0x", absl::Hex(std::bit_cast<uint64_t>(node.real)));
      }
      break;
    case ExprNode::Kind::kAxis:
      absl::StrAppend(&text, "axis ", node.id);
      break;
    case ExprNode::Kind::kSize:
      absl::StrAppend(&text, "size ", node.id);
      break;
    case ExprNode::Kind::kRead:
      absl::StrAppend(&text, "read ", node.id);
      break;
    case ExprNode::Kind::kOperation:
      text += OpName(node.op);
      break;
  }
  for (const Expr& operand : node.operands) AppendStructure(*operand, text);
  text += ')';
}

}  // namespace

std::string_view OpName(Op op) {
  static constexpr std::string_view kNames[] = {
      "cast", "if",  "+",    "-",     "*",    "/",     "//",   "%",    "&",   "|",
      "^",    "not", "<<",   ">>",    "<",    "<=",    "==",   "!=",   "min", "max",
      "-",    "abs", "exp",  "expm1", "log",  "log1p", "sqrt", "tanh", "erf", "erfc",
      "sin",  "cos", "atan", "pow",   "fmod", "floor", "ceil", "round"};
  static_assert(std::size(kNames) == static_cast<size_t>(Op::kRound) + 1);
  return kNames[static_cast<size_t>(op)];
}

bool IsComparison(Op op) {
  return op == Op::kLess || op == Op::kLessEqual || op == Op::kEqual || op == Op::kNotEqual;
}

bool UsesAxis(const ExprNode& node, int axis) {
  if (node.kind == ExprNode::Kind::kAxis) return node.id == axis;
  return std::ranges::any_of(node.operands,
                             [&](const Expr& part) { return UsesAxis(*part, axis); });
}

std::string StructureOf(const ExprNode& node) {
  std::string text;
  AppendStructure(node, text);
  return text;
}

}  // namespace hone
