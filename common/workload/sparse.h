#pragma once

#include <optional>
#include <vector>

#include "common/workload/scalar.h"
#include "common/workload/workload.h"

// A sparse reduction has the body `term if condition else identity`, and data in the condition
// picks few of its terms. These functions find the forms whose terms can be reached without testing
// all the others.
namespace hone {

// A reduced axis counts only between bounds from data: `Start[i] <= k < Start[i + 1]`.
struct DataBounds {
  // An integer that uses no reduced axis. The axis may equal it unless it is `strict`.
  struct Bound {
    Expr value;
    bool strict;
  };

  int axis;
  std::optional<Bound> lower;  // There is at least one of these two.
  std::optional<Bound> upper;
  Expr term;  // This is the body, for the points within the bounds.

  // Returns the tensor that gives both bounds, as the row starts of a CSR matrix do. Each point of
  // the axis is then expected to lie in one segment.
  std::optional<TensorId> SegmentStarts() const;
};
std::optional<DataBounds> DataBoundsOf(const Tensor& tensor);

// Data says to which element each term goes: `Target[k] == i`.
struct Scatter {
  struct Target {
    int axis;    // This is one of the tensor's own axes.
    Expr value;  // This integer uses no axis of a target.
  };

  std::vector<Target> targets;
  Expr term;     // This is the body, at the element to which it goes.
  Scalar start;  // The reduction may start from this, which is the body at any other element.

  bool IsTarget(int axis) const;
};
std::optional<Scatter> ScatterOf(const Tensor& tensor);

// Returns how many times a stage's body is expected to be evaluated, at the greatest sizes.
double CountTerms(const Tensor& tensor);

}  // namespace hone
