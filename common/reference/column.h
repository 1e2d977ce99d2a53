#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "common/reference/bounds.h"
#include "common/workload/expr.h"

namespace hone {

// An integer that is `base + stride * lane` in each lane.
struct Linear {
  int64_t base = 0;
  int64_t stride = 0;

  int64_t At(int lane) const { return base + stride * lane; }
};

// The values of one expression at consecutive points along an axis, in the cheapest form that
// holds them. The interpreter's work for each node of an expression is then shared by many terms.
struct Column {
  static constexpr int kLanes = 128;

  enum class Form : uint8_t {
    kLinear,   // `linear`; never for a float.
    kExact,    // `reals` or `integers`: a right kernel has just these values.
    kBounded,  // `bounds`.
  };

  Form form;
  Type type;
  int size;
  Linear linear;
  std::array<double, kLanes> reals;
  std::array<int64_t, kLanes> integers;
  std::array<ValueBounds, kLanes> bounds;

  // Leaves the values to the caller.
  void Reset(Form new_form, Type new_type, int new_size);

  ValueBounds At(int lane) const;

  // Moves to a later form, if it is not there yet.
  void Spread(Form at_least);

  void Append(Column& more);
  void Cast(Type to);

  // Any Op but kCast and kSelect. For one with a single operand, `other` is this column.
  void Apply(Op op, Column& other);

  // Multiplies by `other`, where the products are the terms of a sum.
  void MultiplyForSum(Column& other);
};

// Reduces the values of many columns to one.
class Reducer {
 public:
  Reducer(Op op, Type type);

  void Add(const Column& terms);

  // For a sum only: adds the lanes' products, and leaves anything in the two columns.
  void AddProducts(Column& a, Column& b);

  ValueBounds Total() const;

 private:
  bool sums_floats() const { return op_ == Op::kAdd && IsFloat(type_); }

  Op op_;
  Type type_;
  SumBounds sum_;
  ValueBounds total_;  // For all but sums of floats.
};

}  // namespace hone
