#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/schedule/template.h"
#include "common/workload/source.h"
#include "common/workload/syntax.h"

namespace hone {

struct FormulaOperator;

// An integer expression of a template's knobs, with Python's meaning.
class Formula {
 public:
  static Formula Number(int64_t value);
  static Formula OfKnob(int knob);

  // `resolve` gives the meaning of a name.
  using Resolver = absl::FunctionRef<absl::StatusOr<Formula>(const Token& name)>;
  static absl::StatusOr<Formula> FromSyntax(const Syntax& syntax, const Source& source,
                                            Resolver resolve);

  // Nothing if it overflows 64 bits or divides by zero.
  std::optional<int64_t> Evaluate(std::span<const int64_t> values) const;

  std::vector<int> Knobs() const;  // Sorted and distinct.
  void RenumberKnobs(std::span<const int> numbers);

  // A conditional comes in brackets, so that the `if` of a step may follow.
  std::string Text(std::span<const Knob> knobs) const;

 private:
  class Reader;

  std::string Text(std::span<const Knob> knobs, Binding loosest) const;

  const FormulaOperator* operator_ = nullptr;  // Null for a number or a knob.
  std::vector<Formula> operands_;
  int knob_ = -1;
  int64_t number_ = 0;
};

}  // namespace hone
