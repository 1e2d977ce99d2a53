#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/workload/expr.h"
#include "common/workload/source.h"

namespace hone {

// An expression on its way through the checker.
struct Term {
  // Literals, parameters, axes and what is computed from them alone take the type of what they
  // meet. Until then they are held as i64 or f64.
  enum class Form : uint8_t {
    kInteger,   // Alone, it is i32.
    kQuotient,  // Integers under `/`. Alone, it is an error.
    kReal,      // Alone, it is f32.
    kTyped,
  };

  Form form;
  Type type;      // As the author sees it, so f16 for arithmetic on f16.
  Expr expr;      // Of ComputeType(type).
  size_t offset;  // Where a message about it points.

  // For messages: "f32", "an integer", "a condition".
  std::string DescribeType() const;
};

// The language's rules for types. An `offset` is that of the operator or function.
class Typing {
 public:
  explicit Typing(Source source) : source_(source) {}

  absl::StatusOr<Term> Literal(std::string_view text, bool negated, size_t offset) const;

  // Any Op but kCast and kSelect. kNot takes only a condition.
  absl::StatusOr<Term> Unary(Op op, Term operand, size_t offset) const;
  absl::StatusOr<Term> Binary(Op op, Term left, Term right, size_t offset) const;

  absl::StatusOr<Term> Select(const Term& condition, Term chosen, Term otherwise,
                              size_t offset) const;
  absl::StatusOr<Term> Cast(Term operand, Type type, size_t offset) const;

  // The number, as `type`, as if it had met a tensor of that type.
  absl::StatusOr<Term> Meet(Term term, Type type) const;

  // The number, with the type that it has when it meets nothing.
  absl::StatusOr<Term> Settle(Term term) const;

  absl::Status CheckCondition(const Term& term) const;
  absl::Status CheckNumber(const Term& term) const;

  // In a branch that parameters rule out, dividing by zero or overflowing is no error.
  bool reachable = true;

 private:
  absl::Status Unify(Term& a, Term& b, size_t offset) const;
  absl::Status CheckLiteralsFit(const ExprNode& node, Type type, size_t offset) const;
  absl::Status CheckOperandType(Op op, const Term& operand, size_t offset) const;
  absl::Status CheckConstants(Op op, const Term& left, const Term& right, size_t offset) const;
  absl::StatusOr<Term> CombineConditions(Op op, Term left, const Term& right, size_t offset) const;
  absl::StatusOr<Term> WithinLimits(Term term, size_t offset) const;

  Source source_;
};

}  // namespace hone
