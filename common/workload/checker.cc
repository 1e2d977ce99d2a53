#include "common/workload/checker.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "common/base/check.h"
#include "common/base/status.h"
#include "common/workload/nodes.h"
#include "common/workload/to_index.h"

namespace hone {
namespace {

constexpr Op kFunctions[] = {Op::kAbs,  Op::kMin,   Op::kMax,  Op::kExp,  Op::kExpm1,
                             Op::kLog,  Op::kLog1p, Op::kSqrt, Op::kTanh, Op::kErf,
                             Op::kErfc, Op::kSin,   Op::kCos,  Op::kAtan, Op::kPow,
                             Op::kFmod, Op::kFloor, Op::kCeil, Op::kRound};

std::vector<std::string> FunctionNames() {
  std::vector<std::string> names;
  for (const Op op : kFunctions) names.emplace_back(OpName(op));
  for (const Type type : kTensorTypes) names.emplace_back(TypeName(type));
  return names;
}

Op OperatorNamed(std::string_view symbol) {
  if (symbol == "and") return Op::kAnd;
  if (symbol == "or") return Op::kOr;
  if (symbol == ">") return Op::kLess;
  if (symbol == ">=") return Op::kLessEqual;
  for (int op = static_cast<int>(Op::kAdd); op <= static_cast<int>(Op::kNotEqual); ++op) {
    if (OpName(static_cast<Op>(op)) == symbol) return static_cast<Op>(op);
  }
  HONE_UNREACHABLE();
}

bool IsKnownToBe(const Term& condition, bool value) {
  return IsConstant(*condition.expr) && (condition.expr->integer != 0) == value;
}

Op Opposite(Op op) { return op == Op::kAdd ? Op::kSub : Op::kAdd; }

}  // namespace

absl::StatusOr<Term> ExpressionChecker::Check(const Syntax& syntax) {
  switch (syntax.kind) {
    case Syntax::Kind::kNumber:
      return typing_.Literal(syntax.token.text, /*negated=*/false, syntax.token.offset);
    case Syntax::Kind::kName:
      return CheckName(syntax);
    case Syntax::Kind::kCall:
      return CheckCall(syntax);
    case Syntax::Kind::kSubscript:
      return CheckRead(syntax);
    case Syntax::Kind::kUnary:
      return CheckUnary(syntax);
    case Syntax::Kind::kChain:
      return CheckChain(syntax);
    case Syntax::Kind::kComparison:
      return CheckComparison(syntax);
    case Syntax::Kind::kConditional:
      return CheckConditional(syntax);
  }
  HONE_UNREACHABLE();
}

absl::StatusOr<Term> ExpressionChecker::CheckBranch(const Syntax& syntax, bool reachable) {
  const bool outer = std::exchange(typing_.reachable, typing_.reachable && reachable);
  absl::StatusOr<Term> term = Check(syntax);
  typing_.reachable = outer;
  return term;
}

absl::StatusOr<Term> ExpressionChecker::CheckWithin(const Syntax& syntax, bool index) {
  const bool outer = std::exchange(in_index_, index);
  absl::StatusOr<Term> term = Check(syntax);
  in_index_ = outer;
  return term;
}

// An index is computed in 64 bits, whatever it is made from.
Term ExpressionChecker::Leaf(Term term) const {
  if (!in_index_ || !IsInteger(term.type)) return term;
  return {term.form, Type::kI64, MakeCast(term.expr, Type::kI64), term.offset};
}

absl::Status ExpressionChecker::UnknownName(const Token& name,
                                            std::vector<std::string> others) const {
  for (const auto& [known, symbol] : scope_) others.push_back(known);
  return source_.ErrorAt(name.offset, "unknown name '" + std::string(name.text) + "'" +
                                          SuggestName(name.text, others));
}

absl::StatusOr<Term> ExpressionChecker::CheckName(const Syntax& syntax) {
  const Token& name = syntax.token;
  const auto found = scope_.find(name.text);
  if (found == scope_.end()) {
    if (std::ranges::count(FunctionNames(), name.text) == 0) return UnknownName(name, {"inf"});
    return source_.ErrorAt(name.offset, absl::StrFormat("'%1$s' is a function; write %1$s(...)",
                                                        std::string(name.text)));
  }
  const std::optional<Term>& number = found->second.number;
  if (number) return Leaf({number->form, number->type, number->expr, name.offset});
  return source_.ErrorAt(
      name.offset,
      absl::StrFormat("'%1$s' is a tensor; read it as %1$s[...], or %1$s[] if it is a scalar",
                      found->first));
}

absl::StatusOr<Term> ExpressionChecker::CheckCall(const Syntax& syntax) {
  const std::string name(syntax.token.text);
  const size_t offset = syntax.token.offset;
  if (const auto found = scope_.find(name); found != scope_.end()) {
    return source_.ErrorAt(
        offset,
        absl::StrFormat("'%s' is not a function here: line %d defines it as a %s", name,
                        source_.LineAt(found->second.offset),
                        found->second.tensor ? "tensor, which is read with [...]" : "number"));
  }
  if (name == "sum") return source_.ErrorAt(offset, "a sum names its axes: sum[k:K](...)");
  if (const std::optional<Type> type = TypeNamed(name)) return CheckCast(syntax, *type);
  const Op* op = std::ranges::find(kFunctions, name, OpName);
  if (op == std::end(kFunctions)) return UnknownName(syntax.token, FunctionNames());

  const size_t given = syntax.operands.size();
  if (*op == Op::kMin || *op == Op::kMax) {
    if (given < 2) {
      return source_.ErrorAt(
          offset,
          absl::StrFormat("%1$s takes 2 or more arguments; a reduction is %1$s[k:K](...)", name));
    }
  } else if (const bool binary = *op == Op::kPow || *op == Op::kFmod; given != (binary ? 2 : 1)) {
    return source_.ErrorAt(offset, absl::StrFormat("%s takes %s, not %d", name,
                                                   binary ? "2 arguments" : "1 argument", given));
  }
  std::vector<Link> links;
  for (const Syntax& operand : syntax.operands) {
    HONE_ASSIGN_OR_RETURN(Term term, Check(operand));
    links.push_back({*op, offset, std::move(term)});
  }
  return given == 1 ? typing_.Unary(*op, links[0].term, offset) : Join(links);
}

absl::StatusOr<Term> ExpressionChecker::CheckCast(const Syntax& syntax, Type type) {
  if (syntax.operands.size() != 1) {
    return source_.ErrorAt(syntax.token.offset, absl::StrFormat("a cast takes 1 argument, not %d",
                                                                syntax.operands.size()));
  }
  HONE_ASSIGN_OR_RETURN(Term term, CheckWithin(syntax.operands[0], /*index=*/false));
  HONE_ASSIGN_OR_RETURN(term, typing_.Cast(term, type, syntax.token.offset));
  return Leaf(std::move(term));
}

absl::StatusOr<Term> ExpressionChecker::CheckRead(const Syntax& syntax) {
  const size_t offset = syntax.token.offset;
  const auto found = scope_.find(syntax.token.text);
  if (found == scope_.end()) return UnknownName(syntax.token, {});
  const std::optional<TensorId> id = found->second.tensor;
  if (!id) return source_.ErrorAt(offset, "'" + found->first + "' is a number, not a tensor");
  const Tensor& tensor = tensors_[*id];
  if (syntax.operands.size() != tensor.shape.size()) {
    return source_.ErrorAt(
        offset,
        absl::StrFormat("'%s' has rank %d, but is read with %d %s", tensor.name, tensor.rank(),
                        syntax.operands.size(), syntax.operands.size() == 1 ? "index" : "indices"));
  }

  ReadSite site = {.syntax = &syntax};
  std::vector<Expr> indices;
  for (const Syntax& operand : syntax.operands) {
    HONE_ASSIGN_OR_RETURN(const Term index, CheckWithin(operand, /*index=*/true));
    if (!IsInteger(index.type)) {
      return source_.ErrorAt(
          operand.begin,
          "an index is an integer, but this is " + index.DescribeType() +
              (index.form == Term::Form::kQuotient ? "; write '//' to divide integers" : ""));
    }
    const Index extent = tensor.Length(static_cast<int>(indices.size()));
    const Summary& summary = SummaryOf(index.expr);
    site.indices.push_back(index.expr);
    // Float functions may differ in their last bits between devices, so no proof is enough for an
    // index that is made from floats.
    indices.push_back(summary.has_read || summary.has_float ? ClampIndex(index.expr, extent)
                                                            : index.expr);
  }
  const Expr read = MakeRead(*id, tensor.type, std::move(indices));
  reads_.emplace(read, std::move(site));
  return Leaf({Term::Form::kTyped, tensor.type, MakeCast(read, ComputeType(tensor.type)), offset});
}

absl::StatusOr<Term> ExpressionChecker::CheckUnary(const Syntax& syntax) {
  const Token& symbol = syntax.token;
  const Syntax& operand = syntax.operands[0];
  if (symbol.text == "-" && operand.kind == Syntax::Kind::kNumber) {
    return typing_.Literal(operand.token.text, /*negated=*/true, symbol.offset);
  }
  HONE_ASSIGN_OR_RETURN(Term term, Check(operand));
  if (symbol.text != "+") {
    return typing_.Unary(symbol.text == "-" ? Op::kNegate : Op::kNot, term, symbol.offset);
  }
  HONE_RETURN_IF_ERROR(typing_.CheckNumber(term));
  return term;
}

absl::StatusOr<Term> ExpressionChecker::CheckChain(const Syntax& syntax) {
  const bool logical = syntax.token.kind == Token::Kind::kName;
  bool reachable = true;
  std::vector<Link> links;
  for (size_t i = 0; i < syntax.operands.size(); ++i) {
    HONE_ASSIGN_OR_RETURN(Term term, CheckBranch(syntax.operands[i], reachable));
    const Token& symbol = syntax.operators[i == 0 ? 0 : i - 1];
    const Op op = OperatorNamed(symbol.text);
    if (logical) HONE_RETURN_IF_ERROR(typing_.CheckCondition(term));
    if (logical && IsKnownToBe(term, op == Op::kOr)) reachable = false;
    links.push_back({i == 0 && op == Op::kSub ? Op::kAdd : op, symbol.offset, std::move(term)});
  }
  return Join(links);
}

absl::StatusOr<Term> ExpressionChecker::CheckComparison(const Syntax& syntax) {
  HONE_ASSIGN_OR_RETURN(Term left, CheckWithin(syntax.operands[0], /*index=*/false));
  std::vector<Link> links;
  const absl::Cleanup restore = [this, outer = typing_.reachable] { typing_.reachable = outer; };
  for (const Token& symbol : syntax.operators) {
    HONE_ASSIGN_OR_RETURN(Term right,
                          CheckWithin(syntax.operands[links.size() + 1], /*index=*/false));
    const bool swapped = symbol.text[0] == '>';
    HONE_ASSIGN_OR_RETURN(Term holds,
                          typing_.Binary(OperatorNamed(symbol.text), swapped ? right : left,
                                         swapped ? left : right, symbol.offset));
    holds.offset = left.offset;
    if (IsKnownToBe(holds, false)) typing_.reachable = false;
    links.push_back({Op::kAnd, symbol.offset, std::move(holds)});
    left = std::move(right);
  }
  return Join(links);
}

absl::StatusOr<Term> ExpressionChecker::CheckConditional(const Syntax& syntax) {
  HONE_ASSIGN_OR_RETURN(const Term condition, Check(syntax.operands[1]));
  HONE_ASSIGN_OR_RETURN(Term chosen,
                        CheckBranch(syntax.operands[0], !IsKnownToBe(condition, false)));
  HONE_ASSIGN_OR_RETURN(Term otherwise,
                        CheckBranch(syntax.operands[2], !IsKnownToBe(condition, true)));
  return typing_.Select(condition, std::move(chosen), std::move(otherwise), syntax.token.offset);
}

// Long chains of operators that may be regrouped become balanced trees, which stay shallow.
absl::StatusOr<Term> ExpressionChecker::Join(std::span<const Link> links) const {
  const auto may_regroup = [](const Link& link) {
    return link.op == Op::kAdd || link.op == Op::kSub || link.op == Op::kAnd ||
           link.op == Op::kOr || link.op == Op::kXor || link.op == Op::kMin || link.op == Op::kMax;
  };
  if (links.size() > kLongestLinearChain && std::ranges::all_of(links, may_regroup)) {
    const size_t half = links.size() / 2;
    HONE_ASSIGN_OR_RETURN(Term left, Join(links.first(half)));
    HONE_ASSIGN_OR_RETURN(Term right, Join(links.subspan(half)));
    const bool flip = links[0].op == Op::kSub;
    return typing_.Binary(flip ? Opposite(links[half].op) : links[half].op, std::move(left),
                          std::move(right), links[half].offset);
  }
  // A part that is itself subtracted has the signs inside it turned round.
  Term result = links[0].term;
  for (const Link& link : links.subspan(1)) {
    const Op op = links[0].op == Op::kSub ? Opposite(link.op) : link.op;
    HONE_ASSIGN_OR_RETURN(result, typing_.Binary(op, result, link.term, link.offset));
  }
  return result;
}

}  // namespace hone
