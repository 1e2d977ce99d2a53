#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "common/reference/bounds.h"
#include "common/workload/expr.h"

namespace hone {

// An integer whose value in each lane is `base + stride * lane`.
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
    kLinear,   // The values are given by `linear`. A float never has this form.
    kExact,    // The values are in `reals` or `integers`, and a correct kernel has exactly these.
    kBounded,  // The values are in `bounds`.
  };

  Form form;
  Type type;
  int size;
  Linear linear;
  std::array<double, kLanes> reals;
  std::array<int64_t, kLanes> integers;
  std::array<ValueBounds, kLanes> bounds;

  // Sets the form, type and size. The caller must then fill in the values.
  void Reset(Form new_form, Type new_type, int new_size);

  ValueBounds At(int lane) const;
  // Sets a lane of a column that is not linear to what At returned for one of the same form.
  void Set(int lane, const ValueBounds& value);

  // Converts the values to the more general form `at_least`, unless they have it or a later one.
  void Generalize(Form at_least);

  void Append(Column& more);
  void Cast(Type to);

  // Lets each float that is subnormal in f32 be zero instead.
  void AllowFlushing();

  // Applies `op` lane by lane, in place. `op` may be any Op but kCast and kSelect. For a unary one,
  // pass this column as `other`.
  void Apply(Op op, Column& other);

  // Multiplies by `other`, where the products are the terms of a sum.
  void MultiplyForSum(Column& other);
};

// Reduces the values of many columns to one.
class Reducer {
 public:
  // `flushes` is as for SumBounds.
  Reducer(Op op, Type type, bool flushes);

  void Add(const Column& terms);

  // Adds the products of the two columns' lanes, and may overwrite both columns. The reduction must
  // be a sum.
  void AddProducts(Column& a, Column& b);

  ValueBounds Total() const;

 private:
  bool sums_floats() const { return op_ == Op::kAdd && IsFloat(type_); }
  bool multiplies_floats() const { return op_ == Op::kMul && IsFloat(type_); }

  Op op_;
  Type type_;
  SumBounds sum_;
  ProductBounds product_;
  // This holds the result so far, except for a sum or a product of floats.
  ValueBounds total_;
};

}  // namespace hone
