#include "common/reference/column.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <limits>
#include <optional>
#include <tuple>

namespace hone {
namespace {

// Returns the result of `op` on `size` lanes if it is sure to be linear too, and otherwise nullopt.
std::optional<Linear> ApplyToLinear(Op op, Type type, Linear a, Linear b, int size) {
  const int64_t first = ApplyToIntegers(op, type, a.base, b.base);
  if (size == 1 || (a.stride == 0 && b.stride == 0)) return Linear{first, 0};
  const int64_t last = ApplyToIntegers(op, type, a.At(size - 1), b.At(size - 1));
  const bool monotonic =
      op == Op::kLess || op == Op::kLessEqual || (op == Op::kFloorDiv && b.stride == 0);
  if (monotonic && first == last) return Linear{first, 0};

  // Operands this small cannot overflow.
  const auto small = [](Linear x) {
    constexpr int64_t kLimit = int64_t{1} << 27;
    return x.base > -kLimit && x.base < kLimit && std::abs(x.stride) < kLimit;
  };
  if (!small(a) || !small(b)) return std::nullopt;
  if (op == Op::kAdd) return Linear{first, a.stride + b.stride};
  if (op == Op::kSub) return Linear{first, a.stride - b.stride};
  if (op == Op::kMul && (a.stride == 0 || b.stride == 0)) {
    return Linear{first, a.stride * b.base + b.stride * a.base};
  }
  return std::nullopt;
}

// Applies an operation that kernels round correctly to exact floats, and leaves the results in `a`.
// Returns false, with `a` unchanged, if there is no such shortcut: for any other operation, or if a
// result is not finite, where several results may be right.
bool ApplyExactly(Op op, Column& a, const Column& b) {
  std::array<double, Column::kLanes> results;
  const auto each = [&](auto operation) {
    double nan_unless_finite = 0;
    for (int lane = 0; lane < a.size; ++lane) {
      const double result = operation(a.reals[lane], b.reals[lane]);
      results[lane] = a.type == Type::kF32 ? static_cast<float>(result) : result;
      nan_unless_finite += results[lane] * 0;
    }
    if (nan_unless_finite == 0) std::copy_n(results.begin(), a.size, a.reals.begin());
    return nan_unless_finite == 0;
  };
  return (op == Op::kAdd && each(std::plus())) || (op == Op::kSub && each(std::minus())) ||
         (op == Op::kMul && each(std::multiplies())) || (op == Op::kDiv && each(std::divides()));
}

ValueBounds Identity(Op op, Type type) {
  const Scalar identity = IdentityOf(op, type);
  return IsFloat(type) ? ValueBounds{RealBounds::Exactly(identity.real)}
                       : ValueBounds::Exactly(identity.integer);
}

}  // namespace

void Column::Reset(Form new_form, Type new_type, int new_size) {
  form = new_form;
  type = new_type;
  size = new_size;
}

ValueBounds Column::At(int lane) const {
  if (form == Form::kBounded) return bounds[lane];
  if (IsFloat(type)) return {RealBounds::Exactly(reals[lane])};
  return ValueBounds::Exactly(form == Form::kLinear ? linear.At(lane) : integers[lane]);
}

void Column::Set(int lane, const ValueBounds& value) {
  if (form == Form::kBounded) bounds[lane] = value;
  reals[lane] = value.real.value;
  integers[lane] = value.integer;
}

void Column::Generalize(Form at_least) {
  if (form >= at_least) return;
  for (int lane = 0; lane < size; ++lane) {
    if (at_least == Form::kExact) {
      integers[lane] = linear.At(lane);
    } else {
      bounds[lane] = At(lane);
    }
  }
  form = at_least;
}

void Column::Append(Column& more) {
  Generalize(std::max(more.form, Form::kExact));
  more.Generalize(form);
  if (form == Form::kBounded) {
    std::copy_n(more.bounds.begin(), more.size, bounds.begin() + size);
  } else if (IsFloat(type)) {
    std::copy_n(more.reals.begin(), more.size, reals.begin() + size);
  } else {
    std::copy_n(more.integers.begin(), more.size, integers.begin() + size);
  }
  size += more.size;
}

void Column::Cast(Type to) {
  if (to == type) return;
  if (!Holds(to, type)) {
    Generalize(Form::kExact);
    for (int lane = 0; lane < size; ++lane) {
      if (form == Form::kBounded) {
        bounds[lane] = CastBounds(bounds[lane], type, to);
      } else {
        const Scalar cast =
            IsFloat(type) ? FromReal(reals[lane], to) : FromInteger(integers[lane], to);
        reals[lane] = cast.real;
        integers[lane] = cast.integer;
      }
    }
  }
  Reset(form, to, size);
}

void Column::AllowFlushing() {
  const auto unchanged = [](double real) {
    return OrFlushed(RealBounds::Exactly(real)).is_point();
  };
  if (form == Form::kExact && std::all_of(reals.begin(), reals.begin() + size, unchanged)) return;
  Generalize(Form::kBounded);
  for (int lane = 0; lane < size; ++lane) bounds[lane].real = OrFlushed(bounds[lane].real);
}

void Column::Apply(Op op, Column& other) {
  const Type result_type = IsComparison(op) ? Type::kBool : type;
  if (form == Form::kLinear && other.form == Form::kLinear) {
    if (const std::optional<Linear> result = ApplyToLinear(op, type, linear, other.linear, size)) {
      linear = *result;
      return Reset(form, result_type, size);
    }
  }
  const bool exact_floats = IsFloat(type) && form == Form::kExact && other.form == Form::kExact;
  if (exact_floats && ApplyExactly(op, *this, other)) return;
  Generalize(IsFloat(type) ? Form::kBounded : std::max(other.form, Form::kExact));
  other.Generalize(form);
  for (int lane = 0; lane < size; ++lane) {
    if (form == Form::kExact) {
      integers[lane] = ApplyToIntegers(op, type, integers[lane], other.integers[lane]);
    } else {
      bounds[lane] = ApplyToBounds(op, type, bounds[lane], other.bounds[lane]);
    }
  }
  type = result_type;
}

void Column::MultiplyForSum(Column& other) {
  if (!IsFloat(type)) return Apply(Op::kMul, other);
  Generalize(Form::kBounded);
  for (int lane = 0; lane < size; ++lane) {
    bounds[lane].real = SummedProduct(type, bounds[lane].real, other.At(lane).real);
  }
}

Reducer::Reducer(Op op, Type type, bool flushes)
    : op_(op), type_(type), sum_(type, flushes), product_(type), total_(Identity(op, type)) {}

void Reducer::Add(const Column& terms) {
  if (sums_floats() && terms.form == Column::Form::kExact) {
    std::array<double, Column::kLanes> ones;
    ones.fill(1);
    return sum_.AddProducts(std::span(terms.reals).first(terms.size),
                            std::span(ones).first(terms.size));
  }
  for (int lane = 0; lane < terms.size; ++lane) {
    if (sums_floats()) {
      sum_.Add(terms.bounds[lane].real);
    } else if (multiplies_floats()) {
      product_.Multiply(terms.At(lane).real);
    } else {
      total_ = ApplyToBounds(op_, type_, total_, terms.At(lane));
    }
  }
}

void Reducer::AddProducts(Column& a, Column& b) {
  if (IsFloat(type_) && a.form != b.form) {
    const auto& [bounded, exact] =
        a.form == Column::Form::kBounded ? std::tie(a, b) : std::tie(b, a);
    sum_.AddProducts(std::span(bounded.bounds).first(a.size), std::span(exact.reals).first(a.size));
  } else if (a.form != Column::Form::kExact || b.form != Column::Form::kExact) {
    a.MultiplyForSum(b);
    Add(a);
  } else if (IsFloat(type_)) {
    sum_.AddProducts(std::span(a.reals).first(a.size), std::span(b.reals).first(b.size));
  } else {
    uint64_t sum = 0;
    for (int lane = 0; lane < a.size; ++lane) {
      sum += static_cast<uint64_t>(a.integers[lane]) * static_cast<uint64_t>(b.integers[lane]);
    }
    total_ = ApplyToBounds(op_, type_, total_,
                           ValueBounds::Exactly(WrapInteger(static_cast<int64_t>(sum), type_)));
  }
}

ValueBounds Reducer::Total() const {
  if (multiplies_floats()) return {product_.Total()};
  return sums_floats() ? ValueBounds{sum_.Total()} : total_;
}

}  // namespace hone
