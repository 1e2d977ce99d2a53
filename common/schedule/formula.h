#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/schedule/template.h"
#include "common/workload/source.h"
#include "common/workload/syntax.h"

namespace hone {

struct FormulaOperator;

// An integer expression of a template's knobs. Its operators mean what they do in Python.
class Formula {
 public:
  Formula(int64_t number = 0) : number_(number) {}  // NOLINT(google-explicit-constructor)
  static Formula OfKnob(int knob);

  // FromSyntax converts a parsed expression, and calls `resolve` for the meaning of each name.
  using Resolver = absl::FunctionRef<absl::StatusOr<Formula>(const Token& name)>;
  static absl::StatusOr<Formula> FromSyntax(const Syntax& syntax, const Source& source,
                                            Resolver resolve);

  // Returns the formula's value when knob n is values[n], or nullopt if it overflows 64 bits or
  // divides by zero.
  std::optional<int64_t> Evaluate(std::span<const int64_t> values) const;

  // Returns the value of a formula that is a plain number, and nullopt for any other.
  std::optional<int64_t> AsNumber() const;

  // Returns the knobs that the formula uses, sorted and distinct.
  std::vector<int> Knobs() const;
  void RenumberKnobs(std::span<const int> numbers);

  // Returns the formula as text. A conditional is put in parentheses, so that the `if` of a step
  // may follow it.
  std::string Text(std::span<const Knob> knobs) const;

  // These functions build the expression as it is written, without folding constants.
  friend Formula operator+(const Formula& a, const Formula& b) { return Of("+", {a, b}); }
  friend Formula operator*(const Formula& a, const Formula& b);
  friend Formula FloorDiv(const Formula& a, const Formula& b) { return Of("//", {a, b}); }
  friend Formula CeilDiv(const Formula& a, const Formula& b) { return Of("ceil_div", {a, b}); }
  friend Formula Min(const Formula& a, const Formula& b) { return Of("min", {a, b}); }
  friend Formula AtMost(const Formula& a, const Formula& b) { return Of("<=", {a, b}); }
  friend Formula AtLeast(const Formula& a, const Formula& b) { return Of(">=", {a, b}); }
  friend Formula Choose(const Formula& test, const Formula& yes, const Formula& no) {
    return Of("if", {yes, test, no});
  }

  // These conditions become the number 0 or 1 where plain numbers decide them.
  friend Formula Equals(const Formula& a, int64_t b) {
    return a.AsNumber() ? Formula(a.number_ == b) : Of("==", {a, b});
  }
  friend Formula Exceeds(const Formula& a, int64_t b) {
    return a.AsNumber() ? Formula(a.number_ > b) : Of(">", {a, b});
  }
  friend Formula Both(const Formula& a, const Formula& b);

 private:
  class Reader;

  // Returns the formula that applies an operator to `operands`. It must not be a prefix operator.
  static Formula Of(std::string_view spelling, std::vector<Formula> operands);

  std::string Text(std::span<const Knob> knobs, Binding loosest) const;

  const FormulaOperator* operator_ = nullptr;  // A number or a knob has no operator.
  std::vector<Formula> operands_;
  int knob_ = -1;
  int64_t number_ = 0;
};

}  // namespace hone
