#include "common/workload/parse.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/workload/checker.h"
#include "common/workload/decided_sizes.h"
#include "common/workload/dependence.h"
#include "common/workload/index_ranges.h"
#include "common/workload/nodes.h"
#include "common/workload/open_recurrence.h"
#include "common/workload/reductions.h"
#include "common/workload/size_text.h"
#include "common/workload/sizes.h"
#include "common/workload/to_index.h"

namespace hone {
namespace {

struct Limits {
  int stages;
  const char* stages_in_words;
  int source_mib;
  bool needs_formulas = true;
};
constexpr Limits kTaskLimits = {1024, "1,024", 1};
constexpr Limits kUserKernelLimits = {kTaskLimits.stages, kTaskLimits.stages_in_words, 1, false};
constexpr Limits kModelLimits = {kMaxModelStages, "32,768", kMaxModelSourceMib};

constexpr size_t kMaxRank = 12;
constexpr int kMaxElementsLog2 = 40;
constexpr int kMaxTermsLog2 = 62;

using Overrides = std::map<std::string, std::string>;

// The words that start statements are free for use as names, and a stage's name has a '[' after it.
bool AtKeyword(const TokenStream& tokens, std::string_view keyword, size_t ahead = 0) {
  return tokens.Peek(ahead).text == keyword && tokens.Peek(ahead + 1).text != "[";
}

// Holds what has to be known of later statements before the first is read.
struct Outline {
  int arguments = 0;  // This counts inputs and constants, which are numbered before all stages.
  std::vector<std::string> params;
};

Outline MakeOutline(const TokenStream& tokens) {
  Outline outline;
  bool in_param = false;
  for (size_t i = 0; tokens.Peek(i).kind != Token::Kind::kEnd; ++i) {
    if (i == 0 || tokens.Peek(i - 1).kind == Token::Kind::kNewline) {
      in_param = AtKeyword(tokens, "param", i);
      if (AtKeyword(tokens, "input", i) || AtKeyword(tokens, "const", i)) ++outline.arguments;
    } else if (in_param &&
               (tokens.Peek(i + 1).text == "=" ||
                (tokens.Peek(i + 1).text == "in" &&
                 (tokens.Peek(i - 1).text == "param" || tokens.Peek(i - 1).text == ",")))) {
      outline.params.emplace_back(tokens.Peek(i).text);
    }
  }
  return outline;
}

absl::Status CheckOverrideNames(const Source& source, const Overrides& overrides,
                                const std::vector<std::string>& params) {
  for (const auto& [name, value] : overrides) {
    if (std::ranges::count(params, name) > 0) continue;
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s has no parameter '%s' (it has %s)%s", std::string(source.name), name,
        params.empty() ? "none" : absl::StrJoin(params, ", "), SuggestName(name, params)));
  }
  return absl::OkStatus();
}

Term SizeTerm(int number, const Size& size, size_t offset) {
  return {Term::Form::kInteger, Type::kI64, MakeSize(number, size.low, size.high), offset};
}

absl::StatusOr<Term> ParseNumber(std::string_view text, const Scope& scope = {}) {
  const Source source = {text, "value"};
  HONE_ASSIGN_OR_RETURN(TokenStream tokens, TokenStream::Create(source));
  HONE_ASSIGN_OR_RETURN(const Syntax syntax, ParseExpression(tokens));
  if (tokens.Peek(1).kind != Token::Kind::kEnd) return tokens.Expected("nothing more");
  return ExpressionChecker(source, scope, {}).Check(syntax);
}

void CollectNames(const Syntax& syntax, std::vector<std::string_view>& names) {
  if (syntax.kind == Syntax::Kind::kName) names.push_back(syntax.token.text);
  for (const Syntax& operand : syntax.operands) CollectNames(operand, names);
}

bool ReadsTensor(const Syntax& syntax) {
  return syntax.kind == Syntax::Kind::kSubscript ||
         std::ranges::any_of(syntax.operands, ReadsTensor);
}

Expr AtGreatestSizes(const Expr& expr) {
  return Rebuild(expr, [](const Expr& part) {
    return part->kind == ExprNode::Kind::kSize ? ToExpr(part->greatest) : part;
  });
}

bool IsOfParameters(const ExprNode& node) {
  return node.kind != ExprNode::Kind::kAxis && node.kind != ExprNode::Kind::kRead &&
         std::ranges::all_of(node.operands, [](const Expr& part) { return IsOfParameters(*part); });
}

class StatementParser {
 public:
  StatementParser(TokenStream& tokens, const Overrides& overrides, int arguments, Limits limits)
      : tokens_(tokens),
        source_(tokens.source()),
        overrides_(overrides),
        limits_(limits),
        typing_(source_),
        prover_(source_) {
    workload_.tensors.resize(arguments);
  }

  absl::StatusOr<Workload> Parse() && {
    while (tokens_.Peek().kind != Token::Kind::kEnd) {
      HONE_RETURN_IF_ERROR(ParseStatement());
      HONE_RETURN_IF_ERROR(tokens_.Expect(Token::Kind::kNewline, "the end of the line").status());
    }
    if (recurrence_) return recurrence_->RefuseUnfinished();
    if (workload_.WithRole(Role::kOutput).empty()) {
      return source_.ErrorAt(tokens_.Peek().offset,
                             "the workload has no output; write 'output' before a stage");
    }
    ImplyIndexRanges(workload_);
    return std::move(workload_);
  }

 private:
  bool AcceptKeyword(std::string_view keyword) {
    return AtKeyword(tokens_, keyword) && tokens_.Accept(keyword);
  }

  absl::Status ParseStatement() {
    if (AcceptKeyword("param")) return ParseParams();
    if (AcceptKeyword("require")) return ParseRequire();
    if (AcceptKeyword("input")) return ParseArgument(Role::kInput);
    if (AcceptKeyword("const")) return ParseArgument(Role::kConst);
    if (AcceptKeyword("recur")) return ParseRecur();
    if (!limits_.needs_formulas && tokens_.Peek(2).text == ":" && AcceptKeyword("output")) {
      return ParseOutputWithoutFormula(/*in_place=*/false);
    }
    if (!limits_.needs_formulas && AcceptKeyword("inout")) {
      return ParseOutputWithoutFormula(/*in_place=*/true);
    }
    if (AcceptKeyword("output")) return ParseStage(Role::kOutput);
    if (tokens_.Peek(1).text == "[") return ParseStage(Role::kIntermediate);
    const std::vector<std::string> keywords = {"param", "require", "input",
                                               "const", "recur",   "output"};
    const Token& first = tokens_.Peek();
    return source_.ErrorAt(
        first.offset,
        "expected param, require, input, const, recur, output or a stage such as T[i:M] = ..." +
            SuggestName(first.text, keywords));
  }

  absl::Status CheckUndefined(const Token& name) const {
    const auto found = scope_.find(name.text);
    if (found == scope_.end()) return absl::OkStatus();
    return source_.ErrorAt(name.offset,
                           absl::StrFormat("'%s' is already defined on line %d", found->first,
                                           source_.LineAt(found->second.offset)));
  }

  absl::StatusOr<Token> ParseNewName() {
    if (IsReservedWord(tokens_.Peek().text)) return tokens_.Expected("a name that is not reserved");
    HONE_ASSIGN_OR_RETURN(const Token name, tokens_.Expect(Token::Kind::kName, "a name"));
    HONE_RETURN_IF_ERROR(CheckUndefined(name));
    return name;
  }

  // Returns text such as " (M = 3, N = 5)" for the parameters in an expression whose value is
  // refused.
  std::string ShowParams(const Syntax& syntax) const {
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

  absl::StatusOr<Term> Evaluate(const Syntax& syntax, bool used = true) const {
    HONE_ASSIGN_OR_RETURN(
        Term term, ExpressionChecker(source_, scope_, workload_.tensors).CheckBranch(syntax, used));
    if (IsOfParameters(*term.expr)) return term;
    return source_.ErrorAt(syntax.begin,
                           "only numbers and parameters may be used here, not tensors or axes");
  }

  // Reads a whole number that depends on no size.
  absl::StatusOr<int64_t> ParseFixedInteger() {
    HONE_ASSIGN_OR_RETURN(const Syntax syntax, ParseExpression(tokens_));
    HONE_ASSIGN_OR_RETURN(const Term term, Evaluate(syntax));
    return FixedInteger(term, syntax.begin);
  }

  absl::StatusOr<int64_t> FixedInteger(const Term& term, size_t offset) const {
    if (IsConstant(*term.expr) && IsInteger(term.type)) return term.expr->integer;
    return source_.ErrorAt(offset, "a size's range and values are whole numbers, and use no size");
  }

  absl::StatusOr<Term> Override(const Token& name, const Term& original,
                                const std::string& text) const {
    absl::StatusOr<Term> value = ParseNumber(text);
    if (!value.ok() || value->type == Type::kBool) {
      return source_.ErrorAt(name.offset, absl::StrFormat("%s=%s: the value is not a number, or "
                                                          "does not fit in 64 bits",
                                                          std::string(name.text), text));
    }
    value->offset = name.offset;
    if (original.form == Term::Form::kTyped) return typing_.Meet(*value, original.type);
    if (original.form == Term::Form::kInteger) return value;
    return Term{Term::Form::kReal, Type::kF64, MakeCast(value->expr, Type::kF64), name.offset};
  }

  absl::Status ParseParams() {
    do {
      HONE_ASSIGN_OR_RETURN(const Token name, ParseNewName());
      HONE_RETURN_IF_ERROR(ParseParam(name));
    } while (tokens_.Accept(",") && tokens_.Peek().kind != Token::Kind::kNewline);
    return absl::OkStatus();
  }

  // Reads `= 3`, or for a size `= 128 in 1..512`, `= [24, 128] in 1..512`, `in 1..512` or
  // `= Count[] in 0..512`.
  absl::Status ParseParam(const Token& name) {
    const auto given = overrides_.find(std::string(name.text));
    Term value = {Term::Form::kInteger, Type::kI64};
    std::optional<Size> size;
    if (tokens_.Peek().text == "in" || tokens_.Peek(1).text == "[") {
      size.emplace();
      if (tokens_.Accept("=") && tokens_.Accept("[")) {
        do {
          HONE_ASSIGN_OR_RETURN(size->typical.emplace_back(), ParseFixedInteger());
        } while (tokens_.Accept(","));
        HONE_RETURN_IF_ERROR(tokens_.Expect("]"));
      }
    } else {
      HONE_RETURN_IF_ERROR(tokens_.Expect("="));
      HONE_ASSIGN_OR_RETURN(const Syntax syntax, ParseExpression(tokens_));
      if (tokens_.Peek().text == "in" && ReadsTensor(syntax)) {
        HONE_ASSIGN_OR_RETURN(size.emplace().decided_by, DecidingStage(name, syntax));
      } else {
        HONE_ASSIGN_OR_RETURN(value, Evaluate(syntax, /*used=*/given == overrides_.end()));
        HONE_RETURN_IF_ERROR(typing_.CheckNumber(value));
      }
      if (tokens_.Peek().text == "in" && !size) {
        HONE_ASSIGN_OR_RETURN(size.emplace().typical.emplace_back(),
                              FixedInteger(value, syntax.begin));
      }
    }
    if (size) {
      size->name = name.text;
      HONE_RETURN_IF_ERROR(tokens_.Expect("in"));
      HONE_ASSIGN_OR_RETURN(size->low, ParseFixedInteger());
      HONE_RETURN_IF_ERROR(tokens_.Expect(".."));
      HONE_ASSIGN_OR_RETURN(size->high, ParseFixedInteger());
    }
    if (given == overrides_.end() && size) return AddSize(name, CheckSize(*size));
    if (given != overrides_.end() && IsSizeText(given->second)) {
      if (IsInteger(value.type))
        return AddSize(name, ParseSizeText(given->first, given->second, size));
      return source_.ErrorAt(
          name.offset,
          absl::StrFormat("%s=%s: only a whole number can be a size", given->first, given->second));
    }
    if (given != overrides_.end()) {
      HONE_ASSIGN_OR_RETURN(value, Override(name, value, given->second));
    }
    if (IsConstant(*value.expr)) {
      workload_.params.push_back({std::string(name.text), ValueOf(*value.expr).ToString()});
    }
    scope_.emplace(name.text, Symbol{.offset = name.offset, .number = std::move(value)});
    return absl::OkStatus();
  }

  // Returns an i64 scalar intermediate with this value. It adds one, unless that is what it reads.
  absl::StatusOr<TensorId> DecidingStage(const Token& name, const Syntax& syntax) {
    if (recurrence_) return recurrence_->RefuseWithin("a size that data decides", name.offset);
    ExpressionChecker checker(source_, scope_, workload_.tensors);
    HONE_ASSIGN_OR_RETURN(const Term count, checker.Check(syntax));
    if (!IsInteger(count.type)) {
      return source_.ErrorAt(syntax.begin, "a size is a whole number, and this is " +
                                               count.DescribeType() + "; cast it with i64(...)");
    }
    const Stage stage{.body = MakeCast(count.expr, Type::kI64)};
    HONE_RETURN_IF_ERROR(prover_.Prove(stage, checker.reads(), workload_));
    if (const ExprNode& read = *stage.body;
        read.kind == ExprNode::Kind::kRead && read.operands.empty() &&
        workload_.tensors[read.id].role == Role::kIntermediate) {
      return read.id;
    }
    HONE_RETURN_IF_ERROR(AddStage({.name = UnusedName(std::string(name.text) + "_value"),
                                   .role = Role::kIntermediate,
                                   .type = Type::kI64,
                                   .stage = stage},
                                  std::nullopt, name.offset));
    return static_cast<TensorId>(workload_.tensors.size()) - 1;
  }

  absl::Status AddSize(const Token& name, absl::StatusOr<Size> size) {
    if (!size.ok()) return source_.ErrorAt(name.offset, std::string(size.status().message()));
    if (!size->decided_by && HasDecidedSizes(workload_)) {
      return source_.ErrorAt(name.offset, "the caller gives the size " + size->name +
                                              ", so declare it before those that data decides");
    }
    const auto number = static_cast<int>(workload_.sizes.size());
    if (number == kMaxSizes) {
      return source_.ErrorAt(name.offset,
                             absl::StrFormat("too many sizes: the limit is %d", kMaxSizes));
    }
    scope_.emplace(name.text,
                   Symbol{.offset = name.offset, .number = SizeTerm(number, *size, name.offset)});
    workload_.sizes.push_back(*std::move(size));
    return absl::OkStatus();
  }

  absl::Status ParseRequire() {
    HONE_ASSIGN_OR_RETURN(const Syntax syntax, ParseExpression(tokens_));
    HONE_ASSIGN_OR_RETURN(const Term holds, Evaluate(syntax));
    HONE_RETURN_IF_ERROR(typing_.CheckCondition(holds));
    if (!IsConstant(*holds.expr)) {
      const std::optional<std::string> refutation = prover_.Refute(holds.expr, workload_.sizes);
      return refutation ? source_.ErrorAt(syntax.begin, "this requirement " + *refutation)
                        : absl::OkStatus();
    }
    if (holds.expr->integer != 0) return absl::OkStatus();
    return source_.ErrorAt(syntax.begin, "this requirement does not hold" + ShowParams(syntax));
  }

  // Returns an axis without a name.
  absl::StatusOr<Axis> ParseExtent() {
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

  absl::StatusOr<Axis> SizedExtent(const Term& extent, const Syntax& syntax) {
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

  // A shape is written `[M, N]`, `[t:M, N]` or `[i:M, j:N]`. Only the last brings axes into scope.
  enum class Named : uint8_t { kNone, kSome, kAll };

  // Reads a shape, and appends its axes.
  absl::Status ParseShape(std::vector<Axis>& axes, Named named) {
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

  absl::StatusOr<Axis> ParseAxis(int number) {
    HONE_ASSIGN_OR_RETURN(const Token name, ParseNewName());
    if (!tokens_.Accept(":")) return tokens_.Expected("':' and the axis's extent");
    HONE_ASSIGN_OR_RETURN(Axis axis, ParseExtent());
    const Term term = {Term::Form::kInteger, Type::kI64, MakeAxis(number), name.offset};
    scope_.emplace(name.text, Symbol{.offset = name.offset, .number = term});
    axis.name = name.text;
    return axis;
  }

  absl::StatusOr<Type> ParseType() {
    HONE_ASSIGN_OR_RETURN(const Token name, tokens_.Expect(Token::Kind::kName, "a type"));
    if (const std::optional<Type> type = TypeNamed(name.text)) return *type;
    std::vector<std::string> known;
    for (const Type type : kTensorTypes) known.emplace_back(TypeName(type));
    return source_.ErrorAt(
        name.offset,
        absl::StrFormat("unknown type '%s' (the types are %s)%s", std::string(name.text),
                        absl::StrJoin(known, " "), SuggestName(name.text, known)));
  }

  absl::StatusOr<double> ParseRangeEnd(Type type) {
    HONE_ASSIGN_OR_RETURN(const Syntax syntax, ParseExpression(tokens_));
    HONE_ASSIGN_OR_RETURN(const Term end, Evaluate(syntax));
    HONE_RETURN_IF_ERROR(typing_.CheckNumber(end));
    // Data that is drawn for the greatest sizes serves all, since a range never limits a call.
    const Scalar value = ValueOf(*AtGreatestSizes(end.expr));
    const bool fits =
        IsFloat(type) ? std::isfinite(CastScalar(value, type).real)
                      : IsInteger(value.type) && WrapInteger(value.integer, type) == value.integer;
    if (fits) return value.AsDouble() + 0.0;  // Adding zero drops the sign of a zero.
    return source_.ErrorAt(
        syntax.begin,
        absl::StrFormat("the end of a range is a finite %s, and %s does not fit%s",
                        std::string(TypeName(type)), value.ToString(), ShowParams(syntax)));
  }

  absl::StatusOr<DataRange> ParseRange(Type type) {
    const size_t offset = tokens_.Peek().offset;
    HONE_ASSIGN_OR_RETURN(const double low, ParseRangeEnd(type));
    HONE_RETURN_IF_ERROR(tokens_.Expect(".."));
    HONE_ASSIGN_OR_RETURN(const double high, ParseRangeEnd(type));
    if (low <= high) return DataRange{low, high};
    return source_.ErrorAt(offset, absl::StrFormat("the range %g..%g is empty", low, high));
  }

  absl::Status ParseArgument(Role role) { return ParseTypedTensor(role, arguments_++); }

  absl::Status ParseOutputWithoutFormula(bool in_place) {
    if (recurrence_) return recurrence_->RefuseWithin("this output", tokens_.Peek().offset);
    workload_.tensors.emplace_back().in_place = in_place;
    return ParseTypedTensor(Role::kOutput, static_cast<TensorId>(workload_.tensors.size()) - 1);
  }

  // Reads `X: f32[M, N] in 0..1`.
  absl::Status ParseTypedTensor(Role role, TensorId id) {
    HONE_ASSIGN_OR_RETURN(const Token name, ParseNewName());
    HONE_RETURN_IF_ERROR(tokens_.Expect(":"));
    Tensor& tensor = workload_.tensors[id];
    tensor.name = name.text;
    tensor.role = role;
    HONE_ASSIGN_OR_RETURN(tensor.type, ParseType());
    std::vector<Axis> axes;
    HONE_RETURN_IF_ERROR(ParseShape(axes, Named::kNone));
    tensor.SetShape(axes);
    if (role == Role::kConst && !tensor.lengths.empty()) {
      return source_.ErrorAt(
          name.offset,
          absl::StrFormat("a const has fixed extents, but the shape of %s is %s, with %s",
                          tensor.name, ShapeText(tensor, workload_.sizes),
                          RangesText(workload_.sizes)));
    }
    if (HasDecidedShape(tensor, workload_.sizes)) {
      return source_.ErrorAt(
          name.offset,
          absl::StrFormat("an input's shape cannot have a size that data decides, but that of %s "
                          "is %s",
                          tensor.name, ShapeText(tensor, workload_.sizes)));
    }
    if (tensor.is_given() && tokens_.Accept("in")) {
      HONE_ASSIGN_OR_RETURN(tensor.range, ParseRange(tensor.type));
    }
    scope_.emplace(name.text, Symbol{.offset = name.offset, .tensor = id});
    return absl::OkStatus();
  }

  // Reads `H: f32[t:T, N]`.
  absl::Status ParseRecur() {
    HONE_ASSIGN_OR_RETURN(const Token name, ParseNewName());
    HONE_RETURN_IF_ERROR(tokens_.Expect(":"));
    Tensor tensor = {.name = std::string(name.text), .role = Role::kIntermediate};
    HONE_ASSIGN_OR_RETURN(tensor.type, ParseType());
    std::vector<Axis> axes;
    HONE_RETURN_IF_ERROR(ParseShape(axes, Named::kSome));
    tensor.SetShape(axes);
    const auto is_named = [](const Axis& axis) { return !axis.name.empty(); };
    if (std::ranges::count_if(axes, is_named) != 1) {
      return source_.ErrorAt(
          name.offset, "'recur' names just the axis of the steps, as in 'recur H: f32[t:T, N]'");
    }
    if (!recurrence_) {
      recurrence_.emplace(source_, workload_, *std::ranges::find_if(axes, is_named), name.offset);
    }
    HONE_ASSIGN_OR_RETURN(const TensorId id,
                          recurrence_->Declare(std::move(tensor), std::move(axes), name.offset));
    scope_.emplace(name.text, Symbol{.offset = name.offset, .tensor = id});
    return absl::OkStatus();
  }

  // Reads `sum[k:K](` or `cumsum[i](`.
  absl::StatusOr<const ReductionForm*> ParseReductionHead(Stage& stage) {
    const Token name = tokens_.Next();
    const auto form = std::ranges::find(ReductionForms(), name.text, &ReductionForm::name);
    if (form == ReductionForms().end()) {
      std::vector<std::string> known;
      for (const ReductionForm& each : ReductionForms()) known.emplace_back(each.name);
      return source_.ErrorAt(name.offset,
                             absl::StrFormat("unknown reduction '%s' (the reductions are %s)%s",
                                             std::string(name.text), absl::StrJoin(known, " "),
                                             SuggestName(name.text, known)));
    }
    HONE_RETURN_IF_ERROR(form->kind == ReductionForm::Kind::kRunning
                             ? ParseRunningAxis(name, stage)
                             : ParseReducedAxes(name, *form, stage));
    HONE_RETURN_IF_ERROR(tokens_.Expect("("));
    return &*form;
  }

  absl::Status ParseRunningAxis(const Token& name, Stage& stage) {
    if (recurrence_) return recurrence_->RefuseWithin("a running reduction", name.offset);
    HONE_RETURN_IF_ERROR(tokens_.Expect("["));
    const Token along = tokens_.Next();
    const auto axis = std::ranges::find(stage.axes, along.text, &Axis::name);
    if (axis == stage.axes.end() || !tokens_.Accept("]")) {
      return source_.ErrorAt(along.offset,
                             absl::StrFormat("%1$s runs along one of the stage's own axes, as in "
                                             "Y[i:N] = %1$s[i](X[i])",
                                             std::string(name.text)));
    }
    stage.step = {static_cast<int>(workload_.tensors.size()),
                  static_cast<int>(axis - stage.axes.begin())};
    return absl::OkStatus();
  }

  absl::Status ParseReducedAxes(const Token& name, const ReductionForm& form, Stage& stage) {
    const size_t rank = stage.axes.size();
    stage.reduction = form.op;
    HONE_RETURN_IF_ERROR(ParseShape(stage.axes, Named::kAll));
    double terms = 1;
    for (const Axis& axis : stage.axes) terms *= static_cast<double>(axis.extent);
    const auto refuse = [&](const std::string& reason) {
      return source_.ErrorAt(name.offset, reason);
    };
    if (terms > std::exp2(kMaxTermsLog2)) {
      return refuse(absl::StrFormat("this stage has %.4g terms, and the limit is 2^%d", terms,
                                    kMaxTermsLog2));
    }
    if (form.kind == ReductionForm::Kind::kPlain && !stage.sorts()) return absl::OkStatus();
    const std::string word(name.text);
    if (stage.axes.size() != rank + 1 || stage.axes.back().extent > HighestInteger(Type::kI32)) {
      return refuse(word + " takes one axis, of fewer than 2^31 elements");
    }
    if (!stage.sorts()) return absl::OkStatus();
    if (rank == 0) return refuse(word + " needs a last axis for its results, as in Y[r:K]");
    const Axis& ranks = stage.axes[rank - 1];
    const Expr fits =
        MakeOperation(Op::kLessEqual, {ToExpr(ranks.Length()), ToExpr(stage.axes.back().Length())});
    if (!prover_.Refute(fits, workload_.sizes)) return absl::OkStatus();
    return refuse(
        absl::StrFormat("the results of %s lie along '%s', which must not be longer than "
                        "'%s'",
                        word, ranks.name, stage.axes.back().name));
  }

  // Reads the right-hand side into the tensor, and returns the form of its reduction, or null.
  absl::StatusOr<const ReductionForm*> ParseDefinition(Tensor& tensor, bool declared,
                                                       size_t name_offset) {
    Stage& stage = *tensor.stage;
    const size_t offset = tokens_.Peek().offset;
    const ReductionForm* form = nullptr;
    if (AtReduction(tokens_)) {
      HONE_ASSIGN_OR_RETURN(form, ParseReductionHead(stage));
    }
    HONE_ASSIGN_OR_RETURN(const Syntax syntax, ParseExpression(tokens_));
    if (form) {
      HONE_RETURN_IF_ERROR(tokens_.Expect(")"));
      if (tokens_.Peek().kind != Token::Kind::kNewline) {
        return source_.ErrorAt(tokens_.Peek().offset,
                               "a reduction is the whole right-hand side of a stage; do the rest "
                               "in another stage");
      }
    }

    ExpressionChecker checker(source_, scope_, workload_.tensors);
    HONE_ASSIGN_OR_RETURN(Term body, checker.Check(syntax));
    HONE_ASSIGN_OR_RETURN(body, typing_.Settle(body));
    if (form && (form->op == Op::kAdd || form->op == Op::kMul) && SizeOf(body.type) == 1) {
      return source_.ErrorAt(offset, absl::StrFormat("a %s of 8-bit values (%s) needs a cast to a "
                                                     "wider type, such as i32(...)",
                                                     std::string(form->name), body.DescribeType()));
    }
    tensor.type = body.type;
    stage.body = form ? body.expr : WithoutFinalRounding(body);
    if (stage.sorts() && UsesAxis(*stage.body, tensor.rank() - 1)) {
      return source_.ErrorAt(syntax.begin, "what is sorted cannot depend on '" +
                                               stage.axes[tensor.rank() - 1].name +
                                               "', which counts the results");
    }
    for (const TensorId read : limits_.needs_formulas ? std::vector<int>() : SourcesOf(stage)) {
      if (!workload_.tensors[read].lacks_formula()) continue;
      return source_.ErrorAt(offset, "a formula cannot read '" + workload_.tensors[read].name +
                                         "', which has no formula of its own");
    }
    if (recurrence_) {
      HONE_RETURN_IF_ERROR(recurrence_->Admit(tensor, declared, checker.reads(), name_offset));
    }
    HONE_RETURN_IF_ERROR(prover_.Prove(stage, checker.reads(), workload_));
    return form;
  }

  // The end of a stage rounds to f16 or bf16, so a cast just before it is left out.
  static Expr WithoutFinalRounding(const Term& body) {
    if (!body.expr->Is(Op::kCast)) return body.expr;
    const ExprNode& rounded = *body.expr->operands[0];
    const bool redundant = rounded.type == body.type && rounded.Is(Op::kCast) &&
                           rounded.operands[0]->type == body.expr->type;
    return redundant ? rounded.operands[0] : body.expr;
  }

  // Returns a name that starts with `stem`, and that the source neither has had nor will have.
  std::string UnusedName(std::string stem) {
    if (words_.empty()) {
      for (size_t i = 0; tokens_.Peek(i).kind != Token::Kind::kEnd; ++i) {
        words_.emplace(tokens_.Peek(i).text);
      }
    }
    while (scope_.contains(stem) || !words_.insert(stem).second) stem += "_";
    return stem;
  }

  absl::Status AddStage(Tensor tensor, std::optional<TensorId> declared, size_t offset) {
    if (++stages_ > limits_.stages) {
      return source_.ErrorAt(
          offset, absl::StrFormat("too many stages: the limit is %s", limits_.stages_in_words));
    }
    if ((nodes_ += SummaryOf(tensor.stage->body).nodes) > kMaxExprNodes) {
      return source_.ErrorAt(
          offset, absl::StrFormat("with this stage the workload has more than %d operations",
                                  kMaxExprNodes));
    }
    if (tensor.shape.size() > kMaxRank || tensor.elements() > int64_t{1} << kMaxElementsLog2) {
      return source_.ErrorAt(
          offset, absl::StrFormat("the terms of this stage need a tensor of their own, which is "
                                  "past the limit of rank %d or of 2^%d elements",
                                  kMaxRank, kMaxElementsLog2));
    }
    if (recurrence_) return recurrence_->Define(std::move(tensor), declared, offset);
    workload_.tensors.push_back(std::move(tensor));
    return absl::OkStatus();
  }

  // Returns the tensor that the next token names, if a `recur` line has declared it and no more.
  std::optional<TensorId> DeclaredAhead() const {
    const auto found = scope_.find(tokens_.Peek().text);
    if (!recurrence_ || found == scope_.end()) return std::nullopt;
    const std::optional<TensorId> id = found->second.tensor;
    return id && recurrence_->Awaits(*id) ? id : std::nullopt;
  }

  absl::Status ParseStage(Role role) {
    const std::optional<TensorId> declared = DeclaredAhead();
    HONE_ASSIGN_OR_RETURN(const Token name, declared ? tokens_.Next() : ParseNewName());
    Tensor tensor = {.name = std::string(name.text), .role = role, .stage = Stage()};
    HONE_RETURN_IF_ERROR(ParseShape(tensor.stage->axes, Named::kAll));
    tensor.SetShape(tensor.stage->axes);
    HONE_RETURN_IF_ERROR(tokens_.Expect("="));
    HONE_ASSIGN_OR_RETURN(const ReductionForm* form,
                          ParseDefinition(tensor, declared.has_value(), name.offset));
    // One of its own axes may have taken the name.
    if (!declared) HONE_RETURN_IF_ERROR(CheckUndefined(name));
    const std::vector<Axis> axes = tensor.stage->axes;
    std::vector<Tensor> stages = {std::move(tensor)};
    if (form) {
      stages = SpellOutReduction(*form, std::move(stages[0]),
                                 static_cast<TensorId>(workload_.tensors.size()),
                                 [&](std::string stem) { return UnusedName(std::move(stem)); });
    }
    for (const Axis& axis : axes) scope_.erase(axis.name);
    for (Tensor& stage : stages) {
      const bool last = &stage == &stages.back();
      HONE_RETURN_IF_ERROR(AddStage(std::move(stage), last ? declared : std::nullopt, name.offset));
    }
    // A declared tensor is in scope already.
    scope_.emplace(name.text,
                   Symbol{.offset = name.offset,
                          .tensor = static_cast<TensorId>(workload_.tensors.size()) - 1});
    if (recurrence_ && recurrence_->is_complete()) {
      std::move(*recurrence_).Close(scope_);
      recurrence_.reset();
    }
    return absl::OkStatus();
  }

  TokenStream& tokens_;
  const Source source_;
  const Overrides& overrides_;
  const Limits limits_;
  const Typing typing_;
  RangeProver prover_;
  Scope scope_;
  Workload workload_;
  std::optional<OpenRecurrence> recurrence_;
  absl::flat_hash_set<std::string> words_;  // UnusedName fills this with the source's names.
  int arguments_ = 0;
  int stages_ = 0;
  int64_t nodes_ = 0;
};

absl::StatusOr<Workload> ParseWithin(Limits limits, Source source, std::string_view visible,
                                     const Overrides& params) {
  HONE_ASSIGN_OR_RETURN(TokenStream tokens,
                        TokenStream::CreateWithin(source, visible, limits.source_mib));
  const Outline outline = MakeOutline(tokens);
  HONE_RETURN_IF_ERROR(CheckOverrideNames(tokens.source(), params, outline.params));
  return StatementParser(tokens, params, outline.arguments, limits).Parse();
}

}  // namespace

absl::StatusOr<Workload> ParseWorkload(std::string_view source,
                                       const std::map<std::string, std::string>& params,
                                       std::string_view file_name) {
  return ParseWithin(kTaskLimits, {source, file_name}, source, params);
}

absl::StatusOr<Workload> ParseDeclarations(Source source, std::string_view visible,
                                           const std::map<std::string, std::string>& params) {
  return ParseWithin(kUserKernelLimits, source, visible, params);
}

absl::StatusOr<Index> ParseLength(std::string_view text, std::span<const Size> sizes) {
  Scope scope;
  for (const Size& size : sizes) {
    scope.emplace(size.name, Symbol{.number = SizeTerm(static_cast<int>(scope.size()), size, 0)});
  }
  HONE_ASSIGN_OR_RETURN(const Term term, ParseNumber(text, scope));
  if (std::optional<Index> length = IndexOfSizes(term.expr)) return *std::move(length);
  return absl::InvalidArgumentError("'" + std::string(text) + "' is no extent");
}

absl::StatusOr<Workload> ParseModelWorkload(std::string_view source, std::string_view file_name,
                                            const std::map<std::string, std::string>& params) {
  return ParseWithin(kModelLimits, {source, file_name}, source, params);
}

}  // namespace hone
