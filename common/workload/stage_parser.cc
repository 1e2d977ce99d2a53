#include "common/workload/stage_parser.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/workload/dependence.h"
#include "common/workload/nodes.h"
#include "common/workload/to_index.h"

namespace hone {
namespace {

constexpr int kMaxTermsLog2 = 62;

}  // namespace

absl::Status StageParser::ParseRecur() {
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

absl::Status StageParser::ParseStage(Role role) {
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
  scope_.emplace(name.text, Symbol{.offset = name.offset,
                                   .tensor = static_cast<TensorId>(workload_.tensors.size()) - 1});
  if (recurrence_ && recurrence_->is_complete()) {
    std::move(*recurrence_).Close(scope_);
    recurrence_.reset();
  }
  return absl::OkStatus();
}

absl::StatusOr<const ReductionForm*> StageParser::ParseReductionHead(Stage& stage) {
  const Token name = tokens_.Next();
  const auto form = std::ranges::find(ReductionForms(), name.text, &ReductionForm::name);
  if (form == ReductionForms().end()) {
    std::vector<std::string> known;
    for (const ReductionForm& each : ReductionForms()) known.emplace_back(each.name);
    return source_.ErrorAt(
        name.offset,
        absl::StrFormat("unknown reduction '%s' (the reductions are %s)%s", std::string(name.text),
                        absl::StrJoin(known, " "), SuggestName(name.text, known)));
  }
  HONE_RETURN_IF_ERROR(form->kind == ReductionForm::Kind::kRunning
                           ? ParseRunningAxis(name, stage)
                           : ParseReducedAxes(name, *form, stage));
  HONE_RETURN_IF_ERROR(tokens_.Expect("("));
  return &*form;
}

absl::Status StageParser::ParseRunningAxis(const Token& name, Stage& stage) {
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

absl::Status StageParser::ParseReducedAxes(const Token& name, const ReductionForm& form,
                                           Stage& stage) {
  const size_t rank = stage.axes.size();
  stage.reduction = form.op;
  HONE_RETURN_IF_ERROR(ParseShape(stage.axes, Named::kAll));
  double terms = 1;
  for (const Axis& axis : stage.axes) terms *= static_cast<double>(axis.extent);
  const auto refuse = [&](const std::string& reason) {
    return source_.ErrorAt(name.offset, reason);
  };
  if (terms > std::exp2(kMaxTermsLog2)) {
    return refuse(
        absl::StrFormat("this stage has %.4g terms, and the limit is 2^%d", terms, kMaxTermsLog2));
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

absl::StatusOr<const ReductionForm*> StageParser::ParseDefinition(Tensor& tensor, bool declared,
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

Expr StageParser::WithoutFinalRounding(const Term& body) {
  if (!body.expr->Is(Op::kCast)) return body.expr;
  const ExprNode& rounded = *body.expr->operands[0];
  const bool redundant = rounded.type == body.type && rounded.Is(Op::kCast) &&
                         rounded.operands[0]->type == body.expr->type;
  return redundant ? rounded.operands[0] : body.expr;
}

std::string StageParser::UnusedName(std::string stem) {
  if (words_.empty()) {
    for (size_t i = 0; tokens_.Peek(i).kind != Token::Kind::kEnd; ++i) {
      words_.emplace(tokens_.Peek(i).text);
    }
  }
  while (scope_.contains(stem) || !words_.insert(stem).second) stem += "_";
  return stem;
}

absl::Status StageParser::AddStage(Tensor tensor, std::optional<TensorId> declared, size_t offset) {
  if (++stages_ > limits_.stages) {
    return source_.ErrorAt(
        offset, absl::StrFormat("too many stages: the limit is %s", limits_.stages_in_words));
  }
  if ((nodes_ += SummaryOf(tensor.stage->body).nodes) > kMaxExprNodes) {
    return source_.ErrorAt(
        offset,
        absl::StrFormat("with this stage the workload has more than %d operations", kMaxExprNodes));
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

std::optional<TensorId> StageParser::DeclaredAhead() const {
  const auto found = scope_.find(tokens_.Peek().text);
  if (!recurrence_ || found == scope_.end()) return std::nullopt;
  const std::optional<TensorId> id = found->second.tensor;
  return id && recurrence_->Awaits(*id) ? id : std::nullopt;
}

}  // namespace hone
