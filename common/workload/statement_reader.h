#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/workload/checker.h"
#include "common/workload/in_range.h"
#include "common/workload/lexer.h"
#include "common/workload/workload.h"

namespace hone {

inline constexpr size_t kMaxRank = 12;
inline constexpr int kMaxElementsLog2 = 40;

// Holds a workload while its source is read, and reads the parts that statements have in common.
class StatementReader {
 public:
  explicit StatementReader(TokenStream& tokens)
      : tokens_(tokens), source_(tokens.source()), typing_(source_), prover_(source_) {}

 protected:
  // A shape is written `[M, N]`, `[t:M, N]` or `[i:M, j:N]`. Only the last brings axes into scope.
  enum class Named : uint8_t { kNone, kSome, kAll };

  absl::Status CheckUndefined(const Token& name) const;

  absl::StatusOr<Token> ParseNewName();

  // Returns text such as " (M = 3, N = 5)" for the parameters in an expression whose value is
  // refused.
  std::string ShowParams(const Syntax& syntax) const;

  absl::StatusOr<Term> Evaluate(const Syntax& syntax, bool used = true) const;

  // Reads a shape, and appends its axes.
  absl::Status ParseShape(std::vector<Axis>& axes, Named named);

  absl::StatusOr<Type> ParseType();

  TokenStream& tokens_;
  const Source source_;
  const Typing typing_;
  RangeProver prover_;
  Scope scope_;
  Workload workload_;

 private:
  // Returns an axis without a name.
  absl::StatusOr<Axis> ParseExtent();

  absl::StatusOr<Axis> SizedExtent(const Term& extent, const Syntax& syntax);

  absl::StatusOr<Axis> ParseAxis(int number);
};

}  // namespace hone
