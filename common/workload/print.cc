#include "common/workload/print.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/workload/checker.h"
#include "common/workload/decided_sizes.h"
#include "common/workload/dependence.h"
#include "common/workload/nodes.h"
#include "common/workload/recurrence.h"
#include "common/workload/reductions.h"
#include "common/workload/sizes.h"
#include "common/workload/syntax.h"

namespace hone {
namespace {

struct Printed {
  std::string text;
  Binding binding = Binding::kAtom;
  bool typed = true;  // Untyped text would take the type of what it meets.
  size_t chain = 1;   // Its outermost run of operators has this many operands.

  std::string Within(Binding least) const { return binding < least ? "(" + text + ")" : text; }
};

Printed CastText(Type type, const Printed& operand) {
  return {std::string(TypeName(type)) + "(" + operand.text + ")"};
}

Printed Typed(Type type, const Printed& operand) {
  return operand.typed ? operand : CastText(type, operand);
}

Printed PrintConstant(const ExprNode& node) {
  if (node.type == Type::kBool)
    return {node.integer != 0 ? "0 == 0" : "0 != 0", Binding::kComparison};
  if (std::isnan(node.real)) return {"inf - inf", Binding::kSum, false};
  const std::string text = ValueOf(node).ToString();
  return {text, text[0] == '-' ? Binding::kSign : Binding::kAtom, false};
}

bool DependsOnData(const ExprNode& node) {
  return node.kind == ExprNode::Kind::kRead || IsFloat(node.type) ||
         std::ranges::any_of(node.operands, [](const Expr& part) { return DependsOnData(*part); });
}

// Returns an index without the clamp that the parser added, and will add again.
const ExprNode& WithoutClamp(const ExprNode& index) {
  const bool clamped =
      index.Is(Op::kMin) && index.operands[0]->Is(Op::kMax) && DependsOnData(index);
  return clamped ? *index.operands[0]->operands[0] : index;
}

Printed Infix(Op op, Type type, const Printed& left, const Printed& right) {
  std::string symbol(OpName(op));
  if (type == Type::kBool && op != Op::kXor) symbol = op == Op::kAnd ? "and" : "or";
  const std::optional<Binding> binding = BindingOf(symbol);
  const bool typed = left.typed || right.typed || IsComparison(op);
  if (!binding)
    return {absl::StrCat(symbol, "(", left.text, ", ", right.text, ")"), Binding::kAtom, typed};
  // The parser would regroup a longer chain.
  const bool continues =
      left.binding == binding && !IsComparison(op) && left.chain < kLongestLinearChain;
  return {absl::StrCat(continues ? left.text : left.Within(Tighter(*binding)), " ", symbol, " ",
                       right.Within(Tighter(*binding))),
          *binding, typed, continues ? left.chain + 1 : 2};
}

Printed Prefix(Op op, const Printed& operand) {
  if (op == Op::kNot) return {"not " + operand.Within(Binding::kNot), Binding::kNot};
  if (op == Op::kNegate)
    return {"-" + operand.Within(Binding::kSign), Binding::kSign, operand.typed};
  return {std::string(OpName(op)) + "(" + operand.text + ")", Binding::kAtom, operand.typed};
}

class StagePrinter {
 public:
  StagePrinter(const Workload& workload, const Stage& stage) : workload_(workload), stage_(stage) {}

  // Prints an expression as a value of `type`. That is its own type, or f16 or bf16 for arithmetic
  // on those.
  Printed Print(const ExprNode& node, Type type) const {
    if (IsConstant(node)) return PrintConstant(node);
    if (node.kind == ExprNode::Kind::kAxis)
      return {.text = stage_.axes[node.id].name, .typed = false};
    if (node.kind == ExprNode::Kind::kSize)
      return {.text = workload_.sizes[node.id].name, .typed = false};
    if (node.kind == ExprNode::Kind::kRead) return PrintRead(node);
    const ExprNode& first = *node.operands.front();
    const ExprNode& last = *node.operands.back();
    if (node.op == Op::kCast) return PrintCast(node, type);
    if (node.op == Op::kSelect) {
      const Printed chosen = Print(*node.operands[1], type);
      const Printed otherwise = Print(last, type);
      return {
          absl::StrCat(chosen.Within(Binding::kOr), " if ",
                       Print(first, Type::kBool).Within(Binding::kOr), " else ", otherwise.text),
          Binding::kConditional, chosen.typed || otherwise.typed};
    }
    if (IsComparison(node.op)) type = first.type;
    // Untyped arithmetic would be parsed as 64-bit, so it gets a cast unless it is i64 or is to
    // take the type f16 or bf16.
    const bool may_stay_untyped = type == Type::kI64 || type != first.type;
    Printed left = Print(first, type);
    if (node.operands.size() == 1)
      return Prefix(node.op, may_stay_untyped ? left : Typed(type, left));
    const Printed right = Print(last, type);
    if (!may_stay_untyped && !right.typed) left = Typed(type, left);
    return Infix(node.op, first.type, left, right);
  }

 private:
  Printed PrintRead(const ExprNode& node) const {
    std::vector<std::string> indices;
    indices.reserve(node.operands.size());
    for (const Expr& index : node.operands)
      indices.push_back(Print(WithoutClamp(*index), Type::kI64).text);
    return {absl::StrCat(workload_.tensors[node.id].name, "[", absl::StrJoin(indices, ", "), "]")};
  }

  Printed PrintCast(const ExprNode& node, Type type) const {
    const ExprNode& operand = *node.operands[0];
    Printed printed = Print(operand, operand.type);
    if (type != node.type) return printed;
    const bool converts_as_it_is = operand.type == Type::kI64 && !operand.Is(Op::kSelect);
    return CastText(type, converts_as_it_is ? printed : Typed(operand.type, printed));
  }

  const Workload& workload_;
  const Stage& stage_;
};

std::string PrintAxes(std::span<const Axis> axes, const Workload& workload) {
  const auto print = [&](std::string* text, const Axis& axis) {
    absl::StrAppend(text, axis.name, ":", LengthText(axis.Length(), workload.sizes));
  };
  return "[" + absl::StrJoin(axes, ", ", print) + "]";
}

std::string PrintStage(const Workload& workload, const Tensor& tensor, const Stage& stage) {
  const std::span<const Axis> axes = stage.axes;
  const std::string head =
      absl::StrCat(tensor.role == Role::kOutput ? "output " : "", tensor.name,
                   PrintAxes(axes.first(tensor.shape.size()), workload), " = ");
  const StagePrinter printer(workload, stage);
  if (!stage.reduction) {
    const Printed body = Typed(stage.body->type, printer.Print(*stage.body, stage.body->type));
    return head + (stage.body->type == tensor.type ? body : CastText(tensor.type, body)).text;
  }
  const Type type = stage.sorts() ? stage.body->type : tensor.type;
  return absl::StrCat(head, std::string(ReductionName(*stage.reduction)),
                      PrintAxes(axes.subspan(tensor.shape.size()), workload), "(",
                      Typed(type, printer.Print(*stage.body, type)).text, ")");
}

// Besides what is fed back, it declares each member that the parser would not take for one.
std::string PrintDeclarations(const Workload& workload, const Recurrence& recurrence,
                              const std::vector<bool>& fed_back) {
  std::string text;
  for (TensorId id = recurrence.first; id < recurrence.end; ++id) {
    const Tensor& tensor = workload.tensors[id];
    const Stage& stage = *tensor.stage;
    const auto is_member = [&](TensorId source) { return recurrence.Contains(source); };
    if (!fed_back[id] && id + 1 < recurrence.end &&
        std::ranges::any_of(SourcesOf(stage), is_member))
      continue;
    std::vector<std::string> lengths;
    for (const Axis& axis : tensor.Axes()) {
      lengths.push_back(LengthText(axis.Length(), workload.sizes));
    }
    lengths[stage.step->axis].insert(0, stage.axes[stage.step->axis].name + ":");
    absl::StrAppend(&text, "recur ", tensor.name, ": ", std::string(TypeName(tensor.type)), "[",
                    absl::StrJoin(lengths, ", "), "]\n");
  }
  return text;
}

std::string PrintArgument(const Workload& workload, const Tensor& tensor) {
  std::string text = absl::StrCat(tensor.is_state               ? "state "
                                  : tensor.is_cold              ? "input cold "
                                  : tensor.role == Role::kInput ? "input "
                                                                : "const ",
                                  tensor.name, ": ", std::string(TypeName(tensor.type)),
                                  ShapeText(tensor, workload.sizes));
  if (!tensor.range) return text;
  const Type type = IsFloat(tensor.type) ? Type::kF64 : tensor.type;
  return absl::StrCat(text, " in ", FromReal(tensor.range->low, type).ToString(), "..",
                      FromReal(tensor.range->high, type).ToString());
}

}  // namespace

std::string PrintWorkload(const Workload& workload) {
  std::string text;
  for (const int size : UsedSizes(workload)) {
    if (!workload.sizes[size].decided_by) text += DeclareSize(workload.sizes[size]);
  }
  const std::vector<bool> fed_back = FedBackTensors(workload);
  const std::vector<Recurrence> recurrences = RecurrencesOf(workload);
  auto next = recurrences.begin();
  auto decided = workload.sizes.begin() + std::ssize(GivenSizes(workload.sizes));
  for (TensorId id = 0; id < std::ssize(workload.tensors); ++id) {
    const Tensor& tensor = workload.tensors[id];
    if (next != recurrences.end() && next->first == id) {
      text += PrintDeclarations(workload, *next++, fed_back);
    }
    if (const auto append = std::ranges::find(workload.appends, id, &Append::whole);
        append != workload.appends.end()) {
      absl::StrAppend(&text, tensor.name, " = append(", workload.tensors[append->state].name, ", ",
                      workload.tensors[append->rows].name, ")");
    } else {
      text += tensor.stage ? PrintStage(workload, tensor, *tensor.stage)
                           : PrintArgument(workload, tensor);
    }
    text += '\n';
    for (; decided != workload.sizes.end() && decided->decided_by <= id; ++decided) {
      text += DeclareDecidedSize(*decided, workload.tensors[*decided->decided_by].name);
    }
  }
  return text;
}

}  // namespace hone
