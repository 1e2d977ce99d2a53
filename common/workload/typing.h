#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/workload/expr.h"
#include "common/workload/source.h"

namespace hone {

// A term is an expression on its way through the checker.
struct Term {
  // Literals, parameters, axes and what is computed from them alone take the type of what they
  // meet. Until then they are held as i64 or f64.
  enum class Form : uint8_t {
    kInteger,   // Alone, it is i32.
    kQuotient,  // It divides integers with `/`. Alone, it is an error.
    kReal,      // Alone, it is f32.
    kTyped,
  };

  Form form;
  Type type;      // This is the type as the author sees it, so it is f16 for arithmetic on f16.
  Expr expr;      // Its type is ComputeType(type).
  size_t offset;  // A message about the term points here.

  // Returns text for messages, such as "f32", "an integer" or "a condition".
  std::string DescribeType() const;
};

// Applies the language's rules for types. An `offset` is that of the operator or function in the
// source.
class Typing {
 public:
  explicit Typing(Source source) : source_(source) {}

  absl::StatusOr<Term> Literal(std::string_view text, bool negated, size_t offset) const;

  // These take any Op but kCast and kSelect. kNot takes only a condition.
  absl::StatusOr<Term> Unary(Op op, Term operand, size_t offset) const;
  absl::StatusOr<Term> Binary(Op op, Term left, Term right, size_t offset) const;

  absl::StatusOr<Term> Select(const Term& condition, Term chosen, Term otherwise,
                              size_t offset) const;
  absl::StatusOr<Term> Cast(Term operand, Type type, size_t offset) const;

  // Gives an untyped number the type that it would take from a tensor of `type`.
  absl::StatusOr<Term> Meet(Term term, Type type) const;

  // Gives an untyped number the type that it has when it meets nothing.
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
