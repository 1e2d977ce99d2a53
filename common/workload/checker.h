#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/workload/in_range.h"
#include "common/workload/syntax.h"
#include "common/workload/typing.h"
#include "common/workload/workload.h"

namespace hone {

// A sum of up to this many terms is added from the left; a longer one is added as a tree.
inline constexpr size_t kLongestLinearChain = 64;

// A symbol is what a name stands for: a tensor, or else the number that a parameter or an axis is.
struct Symbol {
  size_t offset;  // The name is defined here in the source.
  std::optional<TensorId> tensor;
  std::optional<Term> number;
};
using Scope = std::map<std::string, Symbol, std::less<>>;

// Turns expressions as written into typed ones.
class ExpressionChecker {
 public:
  // `tensors` holds at least those that `scope` names.
  ExpressionChecker(Source source, const Scope& scope, std::span<const Tensor> tensors)
      : source_(source), scope_(scope), tensors_(tensors), typing_(source) {}

  absl::StatusOr<Term> Check(const Syntax& syntax);

  // Checks an expression that will be evaluated only if `reachable` is set.
  absl::StatusOr<Term> CheckBranch(const Syntax& syntax, bool reachable);

  // Returns the reads that have been checked so far.
  const ReadSites& reads() const { return reads_; }

 private:
  absl::StatusOr<Term> CheckWithin(const Syntax& syntax, bool index);
  absl::StatusOr<Term> CheckName(const Syntax& syntax);
  absl::StatusOr<Term> CheckCall(const Syntax& syntax);
  absl::StatusOr<Term> CheckCast(const Syntax& syntax, Type type);
  absl::StatusOr<Term> CheckRead(const Syntax& syntax);
  absl::StatusOr<Term> CheckUnary(const Syntax& syntax);
  absl::StatusOr<Term> CheckChain(const Syntax& syntax);
  absl::StatusOr<Term> CheckComparison(const Syntax& syntax);
  absl::StatusOr<Term> CheckConditional(const Syntax& syntax);

  // A link of a chain is a term and the operator before it.
  struct Link {
    Op op;
    size_t offset;
    Term term;
  };
  absl::StatusOr<Term> Join(std::span<const Link> links) const;

  Term Leaf(Term term) const;
  absl::Status UnknownName(const Token& name, std::vector<std::string> others) const;

  Source source_;
  const Scope& scope_;
  std::span<const Tensor> tensors_;
  Typing typing_;
  ReadSites reads_;
  bool in_index_ = false;
};

}  // namespace hone
