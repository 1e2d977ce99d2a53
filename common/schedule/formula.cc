#include "common/schedule/formula.h"

#include <algorithm>
#include <limits>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/arithmetic.h"
#include "common/base/status.h"
#include "common/workload/typing.h"

namespace hone {

struct FormulaOperator {
  enum class Form : uint8_t { kPrefix, kInfix, kCall, kConditional };

  std::string_view spelling;
  Form form;
  // This is null for `if`, `and` and `or`, which evaluate only some of their operands. A prefix
  // operator takes its operand as `b`.
  std::optional<int64_t> (*apply)(int64_t a, int64_t b);
};

namespace {

using Form = FormulaOperator::Form;
using Result = std::optional<int64_t>;

constexpr int kMaxNodes = 400;

// Returns `value` if it fits in 64 bits. The least 64-bit value is excluded, so that every value
// can be negated and written as text.
Result Fit(__int128 value) {
  constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();
  if (value < -kLargest || value > kLargest) return std::nullopt;
  return static_cast<int64_t>(value);
}

#define HONE_RULE(value) []([[maybe_unused]] int64_t a, int64_t b) -> Result { return value; }

constexpr FormulaOperator kOperators[] = {
    {"if", Form::kConditional, nullptr},
    {"or", Form::kInfix, nullptr},
    {"and", Form::kInfix, nullptr},
    {"not", Form::kPrefix, HONE_RULE(b == 0)},
    {"<", Form::kInfix, HONE_RULE(a < b)},
    {"<=", Form::kInfix, HONE_RULE(a <= b)},
    {">", Form::kInfix, HONE_RULE(a > b)},
    {">=", Form::kInfix, HONE_RULE(a >= b)},
    {"==", Form::kInfix, HONE_RULE(a == b)},
    {"!=", Form::kInfix, HONE_RULE(a != b)},
    {"|", Form::kInfix, HONE_RULE(Fit(a | b))},
    {"^", Form::kInfix, HONE_RULE(Fit(a ^ b))},
    {"&", Form::kInfix, HONE_RULE(Fit(a& b))},
    {"<<", Form::kInfix, HONE_RULE(b < 0 || b > 63 ? Result() : Fit(__int128{a} << b))},
    {">>", Form::kInfix, HONE_RULE(b < 0 ? Result() : a >> std::min<int64_t>(b, 63))},
    {"+", Form::kInfix, HONE_RULE(Fit(__int128{a} + b))},
    {"-", Form::kInfix, HONE_RULE(Fit(__int128{a} - b))},
    {"*", Form::kInfix, HONE_RULE(Fit(__int128{a} * b))},
    {"//", Form::kInfix, HONE_RULE(b == 0 ? Result() : FloorDiv(a, b))},
    {"%", Form::kInfix, HONE_RULE(b == 0 ? Result() : Fit(a - __int128{FloorDiv(a, b)} * b))},
    {"-", Form::kPrefix, HONE_RULE(-b)},
    {"+", Form::kPrefix, HONE_RULE(b)},
    {"min", Form::kCall, HONE_RULE(std::min(a, b))},
    {"max", Form::kCall, HONE_RULE(std::max(a, b))},
    {"ceil_div", Form::kCall, HONE_RULE(b == 0 ? Result() : CeilDiv(a, b))},
};

#undef HONE_RULE

const FormulaOperator* FindOperator(std::string_view spelling, Form form) {
  for (const FormulaOperator& row : kOperators) {
    if (row.spelling == spelling && row.form == form) return &row;
  }
  return nullptr;
}

Binding BindingOf(const FormulaOperator& op) {
  if (op.form == Form::kPrefix) return op.spelling == "not" ? Binding::kNot : Binding::kSign;
  return hone::BindingOf(op.spelling).value_or(Binding::kAtom);
}

}  // namespace

class Formula::Reader {
 public:
  Reader(const Source& source, Resolver resolve) : source_(source), resolve_(resolve) {}

  absl::StatusOr<Formula> Read(const Syntax& syntax) {
    if (++nodes_ > kMaxNodes) {
      return source_.ErrorAt(syntax.begin,
                             absl::StrCat("an expression has at most ", kMaxNodes, " parts"));
    }
    switch (syntax.kind) {
      case Syntax::Kind::kNumber:
        return ReadNumber(syntax.token);
      case Syntax::Kind::kName:
        return resolve_(syntax.token);
      case Syntax::Kind::kUnary:
        return Apply(FindOperator(syntax.token.text, Form::kPrefix), syntax.operands);
      case Syntax::Kind::kConditional:
        return Apply(FindOperator("if", Form::kConditional), syntax.operands);
      case Syntax::Kind::kCall:
        return ReadCall(syntax);
      case Syntax::Kind::kChain:
        return ReadChain(syntax);
      case Syntax::Kind::kComparison:
        return ReadComparison(syntax);
      case Syntax::Kind::kSubscript:
        break;
    }
    return source_.ErrorAt(syntax.begin, "a schedule's numbers cannot read a tensor");
  }

 private:
  absl::StatusOr<Formula> Apply(const FormulaOperator* op, std::span<const Syntax> operands) {
    Formula formula;
    formula.operator_ = op;
    for (const Syntax& operand : operands) {
      HONE_ASSIGN_OR_RETURN(formula.operands_.emplace_back(), Read(operand));
    }
    return formula;
  }

  absl::StatusOr<Formula> ReadNumber(const Token& token) const {
    HONE_ASSIGN_OR_RETURN(const Term term,
                          Typing(source_).Literal(token.text, /*negated=*/false, token.offset));
    if (term.form == Term::Form::kInteger) return Formula(term.expr->integer);
    return source_.ErrorAt(token.offset, "expected an integer");
  }

  absl::StatusOr<Formula> ReadCall(const Syntax& call) {
    const std::string name(call.token.text);
    const FormulaOperator* op = FindOperator(name, Form::kCall);
    if (op == nullptr) {
      return source_.ErrorAt(call.token.offset, "unknown function '" + name +
                                                    "'; a schedule has min, max and ceil_div");
    }
    if (call.operands.size() < 2 || (name == "ceil_div" && call.operands.size() > 2)) {
      return source_.ErrorAt(call.token.offset, name + " takes two numbers");
    }
    return Apply(op, call.operands);
  }

  absl::StatusOr<Formula> ReadChain(const Syntax& chain) {
    HONE_ASSIGN_OR_RETURN(Formula formula, Read(chain.operands[0]));
    for (size_t i = 0; i < chain.operators.size(); ++i) {
      const FormulaOperator* op = FindOperator(chain.operators[i].text, Form::kInfix);
      if (op == nullptr) {
        return source_.ErrorAt(chain.operators[i].offset,
                               "a schedule's numbers are integers; divide with // or ceil_div");
      }
      HONE_ASSIGN_OR_RETURN(Formula right, Read(chain.operands[i + 1]));
      formula = Of(op->spelling, {std::move(formula), std::move(right)});
    }
    return formula;
  }

  absl::StatusOr<Formula> ReadComparison(const Syntax& chain) {
    Formula all;
    for (size_t i = 0; i < chain.operators.size(); ++i) {
      HONE_ASSIGN_OR_RETURN(Formula one, Apply(FindOperator(chain.operators[i].text, Form::kInfix),
                                               std::span(chain.operands).subspan(i, 2)));
      if (i > 0) {
        // The printed form has 2 more nodes here, and must be within the limit when it is read
        // back.
        nodes_ += 2;
        one = Of("and", {std::move(all), std::move(one)});
      }
      all = std::move(one);
    }
    return all;
  }

  const Source& source_;
  Resolver resolve_;
  int nodes_ = 0;
};

Formula Formula::Of(std::string_view spelling, std::vector<Formula> operands) {
  Formula formula;
  formula.operator_ = std::ranges::find(kOperators, spelling, &FormulaOperator::spelling);
  formula.operands_ = std::move(operands);
  return formula;
}

// A product is grouped from the left, so that it is printed without brackets.
Formula operator*(const Formula& a, const Formula& b) {
  if (b.operator_ != FindOperator("*", Form::kInfix)) return Formula::Of("*", {a, b});
  return a * b.operands_[0] * b.operands_[1];
}

Formula Both(const Formula& a, const Formula& b) {
  if (a.AsNumber()) return a.number_ != 0 ? b : a;
  if (b.AsNumber()) return b.number_ != 0 ? a : b;
  return Formula::Of("and", {a, b});
}

std::optional<int64_t> Formula::AsNumber() const {
  return operator_ == nullptr && knob_ < 0 ? std::optional(number_) : std::nullopt;
}

Formula Formula::OfKnob(int knob) {
  Formula formula;
  formula.knob_ = knob;
  return formula;
}

absl::StatusOr<Formula> Formula::FromSyntax(const Syntax& syntax, const Source& source,
                                            Resolver resolve) {
  return Reader(source, resolve).Read(syntax);
}

Result Formula::Evaluate(std::span<const int64_t> values) const {
  if (operator_ == nullptr) return Fit(knob_ < 0 ? number_ : values[knob_]);
  const bool conditional = operator_->form == Form::kConditional;
  Result value = operands_[conditional ? 1 : 0].Evaluate(values);
  if (!value) return value;
  if (conditional) return operands_[*value != 0 ? 0 : 2].Evaluate(values);
  if (operator_->form == Form::kPrefix) return operator_->apply(0, *value);
  if (operator_->apply == nullptr) {
    return (*value != 0) == (operator_->spelling == "or") ? value : operands_[1].Evaluate(values);
  }
  for (size_t i = 1; value && i < operands_.size(); ++i) {
    const Result next = operands_[i].Evaluate(values);
    value = next ? operator_->apply(*value, *next) : next;
  }
  return value;
}

std::vector<int> Formula::Knobs() const {
  if (knob_ >= 0) return {knob_};
  std::vector<int> knobs;
  for (const Formula& operand : operands_) {
    const std::vector<int> more = operand.Knobs();
    knobs.insert(knobs.end(), more.begin(), more.end());
  }
  std::ranges::sort(knobs);
  knobs.erase(std::unique(knobs.begin(), knobs.end()), knobs.end());
  return knobs;
}

void Formula::RenumberKnobs(std::span<const int> numbers) {
  if (knob_ >= 0) knob_ = numbers[knob_];
  for (Formula& operand : operands_) operand.RenumberKnobs(numbers);
}

std::string Formula::Text(std::span<const Knob> knobs) const { return Text(knobs, Binding::kOr); }

std::string Formula::Text(std::span<const Knob> knobs, Binding loosest) const {
  if (knob_ >= 0) return knobs[knob_].name;
  if (operator_ == nullptr) return absl::StrCat(number_);
  const Binding binding = BindingOf(*operator_);
  const auto operand = [&](size_t i, Binding least) { return operands_[i].Text(knobs, least); };
  std::string text(operator_->spelling);
  switch (operator_->form) {
    case Form::kPrefix:
      absl::StrAppend(&text, binding == Binding::kSign ? "" : " ", operand(0, binding));
      break;
    case Form::kInfix: {
      const bool from_left = binding != Binding::kComparison;
      const char* space = text == "*" ? "" : " ";
      text = absl::StrCat(operand(0, from_left ? binding : Tighter(binding)), space, text, space,
                          operand(1, Tighter(binding)));
      break;
    }
    case Form::kCall:
      for (size_t i = 0; i < operands_.size(); ++i) {
        absl::StrAppend(&text, i == 0 ? "(" : ", ", operand(i, Binding::kConditional));
      }
      text += ")";
      break;
    case Form::kConditional:
      text = absl::StrCat(operand(0, Tighter(binding)), " if ", operand(1, Tighter(binding)),
                          " else ", operand(2, binding));
      break;
  }
  return binding < loosest ? absl::StrCat("(", text, ")") : text;
}

}  // namespace hone
