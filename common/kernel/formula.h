#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "common/base/arithmetic.h"

// A formula is an expression of sizes, in the form that built libraries and CUDA images store. Each
// operation comes before its two operands.

namespace hone {

struct FormulaStep {
  // NOLINTNEXTLINE(performance-enum-size)
  enum class Kind : int64_t {
    kNumber,
    kSize,
    kAdd,
    kSubtract,
    kMultiply,
    kDivide,
    kRemainder,
    kMin,
    kMax
  };

  Kind kind;
  int64_t number;  // For kSize, this is the size's position.
};

// Returns the formula that `steps` starts with, or no steps if they end before it does.
inline std::span<const FormulaStep> FirstFormula(std::span<const FormulaStep> steps) {
  int64_t wanted = 1;
  for (size_t i = 0; i < steps.size(); ++i) {
    wanted += steps[i].kind <= FormulaStep::Kind::kSize ? -1 : 1;
    if (wanted == 0) return steps.first(i + 1);
  }
  return {};
}

// Returns the value of the formula that starts at `next`, and moves past it.
inline int64_t TakeFormula(const FormulaStep*& next, const int64_t* sizes) {
  using enum FormulaStep::Kind;
  const FormulaStep& step = *next++;
  if (step.kind == kNumber) return step.number;
  if (step.kind == kSize) return sizes[step.number];
  const int64_t a = TakeFormula(next, sizes);
  const int64_t b = TakeFormula(next, sizes);
  switch (step.kind) {
    case kAdd:
      return a + b;
    case kSubtract:
      return a - b;
    case kMultiply:
      return a * b;
    case kDivide:
      return FloorDiv(a, b);
    case kRemainder:
      return FloorMod(a, b);
    default:
      return step.kind == kMin ? std::min(a, b) : std::max(a, b);
  }
}

inline int64_t Evaluate(std::span<const FormulaStep> formula, const int64_t* sizes) {
  const FormulaStep* next = formula.data();
  return TakeFormula(next, sizes);
}

}  // namespace hone
