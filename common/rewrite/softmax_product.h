#pragma once

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "common/workload/workload.h"

// This file recognises attention by its structure: a sum of values along one axis, the keys, each
// weighted by the exponential of a score less the greatest score. Every expression here is in terms
// of that sum's own axes.

namespace hone::rewrite {

// A weight of the form `exp(scaled(score - peak))`, which may be divided by a total, rounded on the
// way, and set to 0 where the score is -inf.
struct SoftmaxWeight {
  Expr exp;  // This is the exponential itself.
  Expr score;
  Expr peak;   // This reads the stage that takes the greatest score.
  Expr total;  // This reads the divisor, or is null.
  // The difference goes through these, the first one first. Each is a cast, or multiplies or
  // divides by a positive constant.
  std::vector<Expr> scalings;
  // The exponential is cast to these types in turn before any division, and to those after it.
  std::vector<Type> exp_casts;
  std::vector<Type> quotient_casts;
  std::vector<Expr> guards;  // The weight is 0 unless all these hold.
  // This says whether the weights of a row whose scores are all -inf are 0, or else NaN.
  bool zero_if_unseen = false;

  // Returns `scaled(difference)`. Unless `rounded` is set, it leaves out the casts.
  Expr Scaled(Expr difference, bool rounded) const;
};

struct SoftmaxProduct {
  SoftmaxWeight weight;
  Expr value;
  Expr score;             // This is the term of the maximum, with its mask.
  std::vector<Var> rows;  // The peak varies along these axes, which are in ascending order.
  // The score makes these reads of reductions that have an element for each row and key.
  std::vector<Expr> products;
  // If a stage sums the same exponentials, these are a read of it and its own term.
  Expr total;
  std::optional<SoftmaxWeight> total_term;
};

// Returns InvalidArgument, with a reason that can follow the stage's name, if it is no such sum.
absl::StatusOr<SoftmaxProduct> FindSoftmaxProduct(const Workload& workload, TensorId stage);

// Returns the position of a read, if the index algebra can express it.
std::optional<std::vector<Index>> PositionOf(const Expr& read, std::span<const Axis> axes);

}  // namespace hone::rewrite
