#include "common/workload/statement_reader.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/workload/nodes.h"
#include "common/workload/sizes.h"
#include "common/workload/to_index.h"

namespace hone {
namespace {

void CollectNames(const Syntax& syntax, std::vector<std::string_view>& names) {
  if (syntax.kind == Syntax::Kind::kName) names.push_back(syntax.token.text);
  for (const Syntax& operand : syntax.operands) CollectNames(operand, names);
}

bool IsOfParameters(const ExprNode& node) {
  return node.kind != ExprNode::Kind::kAxis && node.kind != ExprNode::Kind::kRead &&
         std::ranges::all_of(node.operands, [](const Expr& part) { return IsOfParameters(*part); });
}

}  // namespace

absl::Status StatementReader::CheckUndefined(const Token& name) const {
  const auto found = scope_.find(name.text);
  if (found == scope_.end()) return absl::OkStatus();
  return source_.ErrorAt(name.offset,
                         absl::StrFormat("'%s' is already defined on line %d", found->first,
                                         source_.LineAt(found->second.offset)));
}

absl::StatusOr<Token> StatementReader::ParseNewName() {
  if (IsReservedWord(tokens_.Peek().text)) return tokens_.Expected("a name that is not reserved");
  HONE_ASSIGN_OR_RETURN(const Token name, tokens_.Expect(Token::Kind::kName, "a name"));
  HONE_RETURN_IF_ERROR(CheckUndefined(name));
  return name;
}

std::string StatementReader::ShowParams(const Syntax& syntax) const {
  std::vector<std::string_view> names;
  CollectNames(syntax, names);
  std::ranges::sort(names);
  std::vector<std::string> shown;
  for (const Param& param : workload_.params) {
    if (std::ranges::binary_search(names, param.name)) {
      shown.push_back(param.name + " = " + param.value);
    }
  }
  for (const Size& size : workload_.sizes) {
    if (std::ranges::binary_search(names, size.name)) shown.push_back(RangesText({&size, 1}));
  }
  return shown.empty() ? "" : " (" + absl::StrJoin(shown, ", ") + ")";
}

absl::StatusOr<Term> StatementReader::Evaluate(const Syntax& syntax, bool used) const {
  HONE_ASSIGN_OR_RETURN(
      Term term, ExpressionChecker(source_, scope_, workload_.tensors).CheckBranch(syntax, used));
  if (IsOfParameters(*term.expr)) return term;
  return source_.ErrorAt(syntax.begin,
                         "only numbers and parameters may be used here, not tensors or axes");
}

absl::Status StatementReader::ParseShape(std::vector<Axis>& axes, Named named) {
  const size_t offset = tokens_.Peek().offset;
  HONE_RETURN_IF_ERROR(tokens_.Expect("["));
  std::vector<int64_t> shape;
  double elements = 1;
  while (!tokens_.Accept("]")) {
    if (shape.size() == kMaxRank) {
      return source_.ErrorAt(tokens_.Peek().offset,
                             absl::StrFormat("too many axes: the limit is rank %d", kMaxRank));
    }
    const bool has_name =
        named == Named::kAll || (named == Named::kSome && tokens_.Peek(1).text == ":");
    HONE_ASSIGN_OR_RETURN(Axis axis,
                          has_name ? ParseAxis(static_cast<int>(axes.size())) : ParseExtent());
    if (named == Named::kSome) scope_.erase(axis.name);
    shape.push_back(axis.extent);
    elements *= static_cast<double>(axis.extent);
    axes.push_back(std::move(axis));
    if (!tokens_.Accept(",") && tokens_.Peek().text != "]") return tokens_.Expected("',' or ']'");
  }
  if (elements <= std::exp2(kMaxElementsLog2)) return absl::OkStatus();
  const std::string sizes =
      workload_.sizes.empty() ? "" : " at the end of " + RangesText(workload_.sizes);
  return source_.ErrorAt(
      offset, absl::StrFormat("[%s] is %.4g elements%s, and the limit is 2^%d",
                              absl::StrJoin(shape, ", "), elements, sizes, kMaxElementsLog2));
}

absl::StatusOr<Type> StatementReader::ParseType() {
  HONE_ASSIGN_OR_RETURN(const Token name, tokens_.Expect(Token::Kind::kName, "a type"));
  if (const std::optional<Type> type = TypeNamed(name.text)) return *type;
  std::vector<std::string> known;
  for (const Type type : kTensorTypes) known.emplace_back(TypeName(type));
  return source_.ErrorAt(
      name.offset, absl::StrFormat("unknown type '%s' (the types are %s)%s", std::string(name.text),
                                   absl::StrJoin(known, " "), SuggestName(name.text, known)));
}

absl::StatusOr<Axis> StatementReader::ParseExtent() {
  HONE_ASSIGN_OR_RETURN(const Syntax syntax, ParseExpression(tokens_));
  HONE_ASSIGN_OR_RETURN(const Term extent, Evaluate(syntax));
  HONE_RETURN_IF_ERROR(typing_.CheckNumber(extent));
  if (!IsConstant(*extent.expr)) return SizedExtent(extent, syntax);
  if (IsInteger(extent.type) && extent.expr->integer >= 1)
    return Axis{.extent = extent.expr->integer};
  return source_.ErrorAt(syntax.begin,
                         absl::StrFormat("an extent is %s, but this one is %s%s",
                                         IsInteger(extent.type) ? "at least 1" : "an integer",
                                         ValueOf(*extent.expr).ToString(), ShowParams(syntax)));
}

absl::StatusOr<Axis> StatementReader::SizedExtent(const Term& extent, const Syntax& syntax) {
  const std::optional<Index> length = IndexOfSizes(extent.expr);
  if (!length) {
    return source_.ErrorAt(syntax.begin,
                           "an extent may combine sizes and numbers below 2^30 only by + - * // "
                           "% min and max, and never divide by 0" +
                               ShowParams(syntax));
  }
  const Expr sound = MakeOperation(Op::kLessEqual, {ToExpr(0), extent.expr});
  if (const std::optional<std::string> refutation = prover_.Refute(sound, workload_.sizes)) {
    return source_.ErrorAt(syntax.begin, "an extent is at least 0, and that " + *refutation);
  }
  if (*length == 0)
    return source_.ErrorAt(syntax.begin, "this extent is always 0" + ShowParams(syntax));
  return Axis::Of("", *length);
}

absl::StatusOr<Axis> StatementReader::ParseAxis(int number) {
  HONE_ASSIGN_OR_RETURN(const Token name, ParseNewName());
  if (!tokens_.Accept(":")) return tokens_.Expected("':' and the axis's extent");
  HONE_ASSIGN_OR_RETURN(Axis axis, ParseExtent());
  const Term term = {Term::Form::kInteger, Type::kI64, MakeAxis(number), name.offset};
  scope_.emplace(name.text, Symbol{.offset = name.offset, .number = term});
  axis.name = name.text;
  return axis;
}

}  // namespace hone
