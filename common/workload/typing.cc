#include "common/workload/typing.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "common/base/status.h"
#include "common/workload/nodes.h"

namespace hone {
namespace {

using Form = Term::Form;

// The limits keep expressions small enough that code which walks one may recurse, and need not
// notice shared nodes.
constexpr int kMaxDepth = 1024;

std::string Name(Type type) { return std::string(TypeName(type)); }
std::string Name(Op op) { return std::string(OpName(op)); }

bool NeedsFloats(Op op) { return op == Op::kDiv || op >= Op::kExp; }
bool NeedsIntegers(Op op) { return op >= Op::kFloorDiv && op <= Op::kShiftRight; }

// Gives an untyped expression a type. Arithmetic on integers stays in 64 bits and its result is
// converted; arithmetic on reals runs in the new type.
Expr Retype(const Expr& expr, Type type) {
  if (expr->type == type || expr->type == Type::kBool) return expr;
  if (expr->Is(Op::kCast)) return MakeCast(expr->operands[0], type);
  if (IsConstant(*expr) || (!IsFloat(expr->type) && !expr->Is(Op::kSelect))) {
    return MakeCast(expr, type);
  }
  std::vector<Expr> operands;
  operands.reserve(expr->operands.size());
  for (const Expr& operand : expr->operands) operands.push_back(Retype(operand, type));
  return MakeOperation(expr->op, std::move(operands));
}

// Moves an untyped number on to `form`, unless it has that form or a later one already.
void Promote(Term& term, Form form) {
  if (term.form >= form) return;
  term = {form, Type::kF64, Retype(term.expr, Type::kF64), term.offset};
}

bool Overflows(Op op, int64_t a, int64_t b) {
  int64_t result = 0;
  switch (op) {
    case Op::kAdd:
      return __builtin_add_overflow(a, b, &result);
    case Op::kSub:
      return __builtin_sub_overflow(a, b, &result);
    case Op::kMul:
      return __builtin_mul_overflow(a, b, &result);
    case Op::kShiftLeft:
      return b < 0 || b > 63 || __builtin_mul_overflow(a, uint64_t{1} << b, &result);
    case Op::kFloorDiv:
      return a == LowestInteger(Type::kI64) && b == -1;
    case Op::kNegate:
    case Op::kAbs:
      return a == LowestInteger(Type::kI64);
    default:
      return false;
  }
}

// Removes the prefix that names a base, if there is one.
int TakeBase(std::string& digits) {
  for (const auto& [prefix, base] : {std::pair{"0x", 16}, {"0o", 8}, {"0b", 2}}) {
    if (digits.starts_with(prefix)) {
      digits.erase(0, 2);
      return base;
    }
  }
  return 10;
}

}  // namespace

std::string Term::DescribeType() const {
  if (form == Form::kTyped) return type == Type::kBool ? "a condition" : Name(type);
  return form == Form::kInteger ? "an integer" : "a float";
}

absl::StatusOr<Term> Typing::Literal(std::string_view text, bool negated, size_t offset) const {
  std::string digits = absl::AsciiStrToLower(std::string(text));
  std::erase(digits, '_');
  const int base = TakeBase(digits);
  if (negated) digits.insert(0, "-");

  int64_t integer = 0;
  const char* last = digits.data() + digits.size();
  const auto [end, error] = std::from_chars(digits.data(), last, integer, base);
  if (end == last && error == std::errc()) {
    return Term{Form::kInteger, Type::kI64, MakeConstant({Type::kI64, integer}), offset};
  }
  if (end == last && error == std::errc::result_out_of_range) {
    return source_.ErrorAt(offset, "this integer does not fit in 64 bits");
  }
  double real = 0;
  if (base != 10 || !absl::SimpleAtod(digits, &real)) {
    return source_.ErrorAt(offset, "'" + std::string(text) + "' is not a number");
  }
  return Term{Form::kReal, Type::kF64, MakeConstant({Type::kF64, 0, real}), offset};
}

absl::StatusOr<Term> Typing::Unary(Op op, Term operand, size_t offset) const {
  if (op == Op::kNot) {
    HONE_RETURN_IF_ERROR(CheckCondition(operand));
  } else {
    HONE_RETURN_IF_ERROR(CheckNumber(operand));
    if (NeedsFloats(op)) Promote(operand, Form::kReal);
    HONE_RETURN_IF_ERROR(CheckOperandType(op, operand, offset));
    HONE_RETURN_IF_ERROR(CheckConstants(op, operand, operand, offset));
  }
  return WithinLimits({operand.form, operand.type, MakeOperation(op, {operand.expr}), offset},
                      offset);
}

absl::StatusOr<Term> Typing::Binary(Op op, Term left, Term right, size_t offset) const {
  if (left.type == Type::kBool && right.type == Type::kBool) {
    return CombineConditions(op, std::move(left), right, offset);
  }
  HONE_RETURN_IF_ERROR(Unify(left, right, offset));
  if (NeedsFloats(op)) {
    Promote(left, op == Op::kDiv ? Form::kQuotient : Form::kReal);
    Promote(right, left.form);
  }
  HONE_RETURN_IF_ERROR(CheckOperandType(op, left, offset));
  HONE_RETURN_IF_ERROR(CheckConstants(op, left, right, offset));
  if (IsComparison(op)) {
    if (IsFloat(left.type) && !(IsConstant(*left.expr) && IsConstant(*right.expr))) {
      HONE_ASSIGN_OR_RETURN(left, Settle(left));
      HONE_ASSIGN_OR_RETURN(right, Settle(right));
    }
    left.form = Form::kTyped;
    left.type = Type::kBool;
  }
  left.expr = MakeOperation(op, {left.expr, right.expr});
  return WithinLimits(std::move(left), offset);
}

absl::StatusOr<Term> Typing::CombineConditions(Op op, Term left, const Term& right,
                                               size_t offset) const {
  if (op == Op::kAnd || op == Op::kOr) {
    left.expr = MakeShortCircuit(op, left.expr, right.expr);
  } else if (op == Op::kXor || op == Op::kEqual || op == Op::kNotEqual) {
    left.expr = MakeOperation(Op::kXor, {left.expr, right.expr});
    if (op == Op::kEqual) left.expr = MakeOperation(Op::kNot, {left.expr});
  } else {
    return CheckNumber(left);
  }
  return WithinLimits(std::move(left), offset);
}

absl::StatusOr<Term> Typing::Select(const Term& condition, Term chosen, Term otherwise,
                                    size_t offset) const {
  HONE_RETURN_IF_ERROR(CheckCondition(condition));
  if (chosen.type != Type::kBool || otherwise.type != Type::kBool) {
    HONE_RETURN_IF_ERROR(Unify(chosen, otherwise, offset));
  }
  chosen.expr = MakeOperation(Op::kSelect, {condition.expr, chosen.expr, otherwise.expr});
  return WithinLimits(std::move(chosen), offset);
}

absl::StatusOr<Term> Typing::Cast(Term operand, Type type, size_t offset) const {
  if (operand.form != Form::kTyped) {
    const bool direct = type == ComputeType(type) && (IsFloat(type) || !IsFloat(operand.type));
    if (direct) {
      operand.expr = Retype(operand.expr, type);
    } else if (IsFloat(operand.type) && !IsConstant(*operand.expr)) {
      if (IsFloat(type)) Promote(operand, Form::kReal);
      HONE_ASSIGN_OR_RETURN(operand, Settle(operand));
    }
  }
  return WithinLimits(
      {Form::kTyped, type, MakeCast(MakeCast(operand.expr, type), ComputeType(type)), offset},
      offset);
}

absl::StatusOr<Term> Typing::Meet(Term term, Type type) const {
  if (term.form == Form::kTyped) return term;
  if (!IsFloat(type)) {
    if (term.form == Form::kQuotient) {
      return source_.ErrorAt(
          term.offset, "'/' is for floats; write '//' to divide integers, or cast to a float");
    }
    if (term.form == Form::kReal) {
      return source_.ErrorAt(term.offset, absl::StrFormat("this float meets %s; cast one of them, "
                                                          "as in f32(...)",
                                                          Name(type)));
    }
    HONE_RETURN_IF_ERROR(CheckLiteralsFit(*term.expr, type, term.offset));
  }
  return Term{Form::kTyped, type, Retype(term.expr, ComputeType(type)), term.offset};
}

absl::StatusOr<Term> Typing::Settle(Term term) const {
  HONE_RETURN_IF_ERROR(CheckNumber(term));
  const Type type = term.form == Form::kReal ? Type::kF32 : Type::kI32;
  return Meet(std::move(term), type);
}

absl::Status Typing::CheckCondition(const Term& term) const {
  if (term.type == Type::kBool) return absl::OkStatus();
  return source_.ErrorAt(term.offset, "expected a condition, but this is " + term.DescribeType() +
                                          "; compare it, as in x != 0");
}

absl::Status Typing::CheckNumber(const Term& term) const {
  if (term.type != Type::kBool) return absl::OkStatus();
  return source_.ErrorAt(term.offset,
                         "expected a number, but this is a condition; a cast such as i32(...) "
                         "makes it 0 or 1");
}

absl::Status Typing::Unify(Term& a, Term& b, size_t offset) const {
  HONE_RETURN_IF_ERROR(CheckNumber(a));
  HONE_RETURN_IF_ERROR(CheckNumber(b));
  Term& weaker = a.form < b.form ? a : b;
  const Term& stronger = a.form < b.form ? b : a;
  if (stronger.form != Form::kTyped) {
    Promote(weaker, stronger.form);
    return absl::OkStatus();
  }
  HONE_ASSIGN_OR_RETURN(weaker, Meet(weaker, stronger.type));
  if (a.type == b.type) return absl::OkStatus();
  return source_.ErrorAt(
      offset,
      absl::StrFormat("%s and %s meet only through a cast, such as %s(...)", Name(a.type),
                      Name(b.type), Name(SizeOf(a.type) < SizeOf(b.type) ? b.type : a.type)));
}

// Checks the literals that reach the result whole, which those under `%` or `>>` do not.
absl::Status Typing::CheckLiteralsFit(const ExprNode& node, Type type, size_t offset) const {
  if (IsConstant(node) && node.type != Type::kBool && reachable &&
      WrapInteger(node.integer, type) != node.integer) {
    return source_.ErrorAt(
        offset,
        absl::StrFormat("%d does not fit %s, which holds %d..%d; cast to a wider type",
                        node.integer, Name(type), LowestInteger(type), HighestInteger(type)));
  }
  if (node.Is(Op::kSelect) || node.Is(Op::kAdd) || node.Is(Op::kSub) || node.Is(Op::kMul)) {
    for (const Expr& operand : node.operands) {
      HONE_RETURN_IF_ERROR(CheckLiteralsFit(*operand, type, offset));
    }
  }
  return absl::OkStatus();
}

absl::Status Typing::CheckOperandType(Op op, const Term& operand, size_t offset) const {
  if (NeedsFloats(op) && !IsFloat(operand.type)) {
    return source_.ErrorAt(
        offset, absl::StrFormat("'%s' is for floats, and this is %s; %scast, as in f32(...)",
                                Name(op), operand.DescribeType(),
                                op == Op::kDiv ? "write '//' to divide integers, or " : ""));
  }
  if (NeedsIntegers(op) && IsFloat(operand.type)) {
    return source_.ErrorAt(offset, absl::StrFormat("'%s' is for integers, and this is %s", Name(op),
                                                   operand.DescribeType()));
  }
  return absl::OkStatus();
}

absl::Status Typing::CheckConstants(Op op, const Term& left, const Term& right,
                                    size_t offset) const {
  if (!reachable || !IsConstant(*right.expr)) return absl::OkStatus();
  if ((op == Op::kFloorDiv || op == Op::kFloorMod) && right.expr->integer == 0) {
    return source_.ErrorAt(offset, "division by zero");
  }
  if (left.form == Form::kInteger && IsConstant(*left.expr) &&
      Overflows(op, left.expr->integer, right.expr->integer)) {
    return source_.ErrorAt(offset, "the result does not fit in 64 bits");
  }
  return absl::OkStatus();
}

absl::StatusOr<Term> Typing::WithinLimits(Term term, size_t offset) const {
  const Summary& summary = SummaryOf(term.expr);
  if (summary.depth <= kMaxDepth && summary.nodes <= kMaxExprNodes) return term;
  const std::string excess = summary.depth > kMaxDepth
                                 ? absl::StrFormat("is more than %d operations deep", kMaxDepth)
                                 : absl::StrFormat("has more than %d operations", kMaxExprNodes);
  return source_.ErrorAt(offset, "this expression " + excess + "; move a part of it into a stage");
}

}  // namespace hone
