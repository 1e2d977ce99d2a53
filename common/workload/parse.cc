#include "common/workload/parse.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/workload/checker.h"
#include "common/workload/decided_sizes.h"
#include "common/workload/dependence.h"
#include "common/workload/index_ranges.h"
#include "common/workload/nodes.h"
#include "common/workload/size_text.h"
#include "common/workload/sizes.h"
#include "common/workload/stage_parser.h"
#include "common/workload/state.h"
#include "common/workload/to_index.h"

namespace hone {
namespace {

constexpr SourceLimits kTaskLimits = {1024, "1,024", 1};
constexpr SourceLimits kUserKernelLimits = {kTaskLimits.stages, kTaskLimits.stages_in_words, 1,
                                            false};
constexpr SourceLimits kModelLimits = {kMaxModelStages, "32,768", kMaxModelSourceMib};

using Overrides = std::map<std::string, std::string>;

// The words that start statements are free for use as names, and a stage's name has a '[' after it.
bool AtKeyword(const TokenStream& tokens, std::string_view keyword, size_t ahead = 0) {
  return tokens.Peek(ahead).text == keyword && tokens.Peek(ahead + 1).text != "[";
}

// A stage's name has a '=' after it if the stage is an append.
bool AtState(const TokenStream& tokens, size_t ahead = 0) {
  return AtKeyword(tokens, "state", ahead) && tokens.Peek(ahead + 1).text != "=";
}

// Holds what has to be known of later statements before the first is read.
struct Outline {
  // This counts inputs, states and constants, which are numbered before all stages.
  int arguments = 0;
  std::vector<std::string> params;
};

Outline MakeOutline(const TokenStream& tokens) {
  Outline outline;
  bool in_param = false;
  for (size_t i = 0; tokens.Peek(i).kind != Token::Kind::kEnd; ++i) {
    if (i == 0 || tokens.Peek(i - 1).kind == Token::Kind::kNewline) {
      in_param = AtKeyword(tokens, "param", i);
      if (AtKeyword(tokens, "input", i) || AtKeyword(tokens, "const", i) || AtState(tokens, i))
        ++outline.arguments;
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

bool ReadsTensor(const Syntax& syntax) {
  return syntax.kind == Syntax::Kind::kSubscript ||
         std::ranges::any_of(syntax.operands, ReadsTensor);
}

Expr AtGreatestSizes(const Expr& expr) {
  return Rebuild(expr, [](const Expr& part) {
    return part->kind == ExprNode::Kind::kSize ? ToExpr(part->greatest) : part;
  });
}

// Reads a whole source. It has the statements that define parameters and arguments itself.
class StatementParser : StageParser {
 public:
  StatementParser(TokenStream& tokens, const Overrides& overrides, int arguments,
                  SourceLimits limits)
      : StageParser(tokens, limits), overrides_(overrides) {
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
    for (TensorId id = 0; id < arguments_; ++id) {
      const Tensor& tensor = workload_.tensors[id];
      if (!tensor.is_state || std::ranges::count(workload_.appends, id, &Append::state) > 0)
        continue;
      return source_.ErrorAt(
          scope_.at(tensor.name).offset,
          "nothing extends this state; write 'All = append(" + tensor.name + ", New)'");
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
    if (AcceptKeyword("input")) return ParseInput();
    if (AcceptKeyword("const")) return ParseArgument(Role::kConst);
    if (AcceptKeyword("recur")) return ParseRecur();
    if (limits_.needs_formulas && AtState(tokens_) && tokens_.Accept("state")) return ParseState();
    if (tokens_.Peek(1).text == "=" && tokens_.Peek(2).text == "append") return ParseAppend();
    if (!limits_.needs_formulas && tokens_.Peek(2).text == ":" && AcceptKeyword("output")) {
      return ParseOutputWithoutFormula(/*in_place=*/false);
    }
    if (!limits_.needs_formulas && AcceptKeyword("inout")) {
      return ParseOutputWithoutFormula(/*in_place=*/true);
    }
    if (AcceptKeyword("output")) return ParseStage(Role::kOutput);
    if (tokens_.Peek(1).text == "[") return ParseStage(Role::kIntermediate);
    const std::vector<std::string> keywords = {"param", "require", "input", "const",
                                               "state", "recur",   "output"};
    const Token& first = tokens_.Peek();
    return source_.ErrorAt(first.offset,
                           "expected param, require, input, const, state, recur, output or a stage "
                           "such as T[i:M] = ..." +
                               SuggestName(first.text, keywords));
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
    if (!size->decided_by && HasState(workload_.sizes)) {
      return source_.ErrorAt(name.offset, "the caller gives the size " + size->name +
                                              ", so declare it before the states' length");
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

  absl::Status Located(const absl::Status& status, size_t offset) const {
    return status.ok() ? status : source_.ErrorAt(offset, std::string(status.message()));
  }

  absl::Status ParseInput() {
    const bool is_cold = tokens_.Peek(1).kind == Token::Kind::kName && tokens_.Accept("cold");
    HONE_RETURN_IF_ERROR(ParseArgument(Role::kInput));
    workload_.tensors[arguments_ - 1].is_cold = is_cold;
    return absl::OkStatus();
  }

  absl::Status ParseState() {
    const size_t offset = tokens_.Peek().offset;
    HONE_RETURN_IF_ERROR(ParseArgument(Role::kInput));
    return Located(MakeState(workload_, arguments_ - 1), offset);
  }

  absl::StatusOr<TensorId> ParseTensorName() {
    const auto found = scope_.find(tokens_.Peek().text);
    if (found == scope_.end() || !found->second.tensor) return tokens_.Expected("a tensor's name");
    tokens_.Next();
    return *found->second.tensor;
  }

  // Reads `All = append(State, New)`.
  absl::Status ParseAppend() {
    HONE_ASSIGN_OR_RETURN(const Token name, ParseNewName());
    if (recurrence_) return recurrence_->RefuseWithin("an append", name.offset);
    for (const char* word : {"=", "append", "("}) HONE_RETURN_IF_ERROR(tokens_.Expect(word));
    HONE_ASSIGN_OR_RETURN(const TensorId state, ParseTensorName());
    HONE_RETURN_IF_ERROR(tokens_.Expect(","));
    HONE_ASSIGN_OR_RETURN(TensorId rows, ParseTensorName());
    HONE_RETURN_IF_ERROR(tokens_.Expect(")"));
    HONE_RETURN_IF_ERROR(Located(CheckAppend(workload_, state, rows), name.offset));
    const auto add = [&](Tensor stage, std::string called) -> absl::StatusOr<TensorId> {
      stage.name = std::move(called);
      for (Axis& axis : stage.stage->axes) {
        while (scope_.contains(axis.name) || axis.name == stage.name) axis.name += "_";
      }
      HONE_RETURN_IF_ERROR(AddStage(std::move(stage), std::nullopt, name.offset));
      return static_cast<TensorId>(workload_.tensors.size()) - 1;
    };
    const std::string called(name.text);
    if (!CanBeRows(workload_, rows)) {
      HONE_ASSIGN_OR_RETURN(rows, add(CopyOf(workload_, rows), UnusedName(called + "_new")));
    }
    HONE_ASSIGN_OR_RETURN(const TensorId whole, add(Extended(workload_, state, rows), called));
    workload_.appends.push_back({state, rows, whole});
    scope_.emplace(called, Symbol{.offset = name.offset, .tensor = whole});
    return absl::OkStatus();
  }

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

  const Overrides& overrides_;
  int arguments_ = 0;
};

absl::StatusOr<Workload> ParseWithin(SourceLimits limits, Source source, std::string_view visible,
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
