#pragma once

#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/index/facts.h"
#include "common/workload/workload.h"

// These functions inspect and change a stage's body through the index algebra, whose variables are
// the stage's axes.

namespace hone::rewrite {

struct Read {
  Expr expr;
  // An entry is empty if that index depends on data, or the algebra cannot express it.
  std::vector<std::optional<Index>> indices;
  Facts facts;           // These hold wherever the read happens.
  bool guarded = false;  // A guarded read happens only for some values of the axes.

  TensorId tensor() const { return expr->id; }
  bool Uses(Var axis) const;

  // Returns all the indices, or nothing if one of them is empty.
  std::optional<std::vector<Index>> Position() const;
  // Returns `index`, whose variables are the axes of the tensor that is read, at this read's
  // position.
  std::optional<Index> At(const Index& index) const;
  // Returns the read's row-major offset in a tensor of this shape.
  std::optional<Index> Offset(std::span<const int64_t> shape) const;
  // Returns whether `index` is provably at least 0 and below `extent` wherever the read happens.
  bool Proves(const Index& index, const Index& extent) const;
};

// Returns a stage's reads from left to right. A read inside an index comes before the read that
// uses it.
std::vector<Read> ReadsOf(const Stage& stage);

// Returns the stage's body with each read replaced by what `rewrite` returns.
Expr RewriteReads(const Stage& stage, absl::FunctionRef<Expr(const Read&)> rewrite);

// Returns `expr` with `values[i]` in place of axis i, and with its index arithmetic in canonical
// form. The values are in terms of `axes`.
Expr SubstituteAxes(const Expr& expr, std::span<const Index> values, std::span<const Axis> axes);

// Returns the product of the extents.
double PointsOf(std::span<const Axis> axes);

// Returns the indices that stand for the first `count` axes.
std::vector<Index> AxisIndices(int count);

// Returns how many quotients and remainders an index has.
int CountDivisions(const Index& index);

// Splitting `axis` in two, with `inner` elements in the second part, takes a division out of an
// index.
struct AxisSplit {
  Var axis;
  int64_t inner;
};
std::optional<AxisSplit> FindSplit(const Index& index, std::span<const Axis> axes, Var first = 0);

}  // namespace hone::rewrite
