#pragma once

#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/index/facts.h"
#include "common/workload/workload.h"

// A stage's body, seen and changed through the index algebra. Variables are the stage's axes.

namespace hone::model {

struct Read {
  Expr expr;
  // Nothing where an index depends on data, or is otherwise beyond the algebra.
  std::vector<std::optional<Index>> indices;
  Facts facts;           // What holds wherever it happens.
  bool guarded = false;  // Whether it happens only for some values of the axes.

  TensorId tensor() const { return expr->id; }
  bool Uses(Var axis) const;

  // All the indices, if the algebra has them all.
  std::optional<std::vector<Index>> Position() const;
  // `index`, whose variables are the axes of the tensor that is read, at this read's position.
  std::optional<Index> At(const Index& index) const;
  // The row-major offset in a tensor of this shape.
  std::optional<Index> Offset(std::span<const int64_t> shape) const;
  // Whether `index` is provably from 0 to below `extent` here.
  bool Proves(const Index& index, int64_t extent) const;
};

// From the left, a read inside an index before the read that it serves.
std::vector<Read> ReadsOf(const Stage& stage);

// The body with each read replaced by what `rewrite` returns.
Expr RewriteReads(const Stage& stage, absl::FunctionRef<Expr(const Read&)> rewrite);

// `expr` with `values[i]` for axis i, and its index arithmetic in canonical form. `axes` are those
// that the values are made of.
Expr SubstituteAxes(const Expr& expr, std::span<const Index> values, std::span<const Axis> axes);

bool UsesAxis(const ExprNode& node, Var axis);

// The quotients and remainders in an index.
int CountDivisions(const Index& index);

// An axis that, split into two by `inner`, takes a division out of an index.
struct AxisSplit {
  Var axis;
  int64_t inner;
};
std::optional<AxisSplit> FindSplit(const Index& index, std::span<const Axis> axes, Var first = 0);

}  // namespace hone::model
