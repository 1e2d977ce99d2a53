#include "tests/support/random_workload.h"

#include <algorithm>
#include <functional>
#include <initializer_list>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/workload/scalar.h"

namespace hone {
namespace {

using absl::StrCat;
using Shape = std::vector<int>;
using Indices = std::vector<std::string>;

constexpr int kMostElements = 3000;
constexpr int kMostTerms = 100000;

int Product(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), 1, std::multiplies<>());
}

// `letter` with each of the first `count` numbers.
Indices Axes(const char* letter, size_t count) {
  Indices axes;
  for (size_t axis = 0; axis < count; ++axis)
    axes.push_back(StrCat(letter, std::string(1, "abcdefgh"[axis])));
  return axes;
}

std::string Domain(const char* letter, const Shape& shape) {
  Indices axes = Axes(letter, shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) absl::StrAppend(&axes[axis], ":", shape[axis]);
  return "[" + absl::StrJoin(axes, ", ") + "]";
}

std::string Cast(Type type, const std::string& value) {
  return std::string(TypeName(type)) + "(" + value + ")";
}

// The type in which values are summed: any that the language allows would do.
Type SumType(Type type) { return SizeOf(type) == 1 ? Type::kI32 : type; }

struct Value {
  std::string name;
  Type type;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  Indices axes() const { return Axes("i", shape.size()); }
  std::string At(const Indices& indices) const {
    return name + "[" + absl::StrJoin(indices, ", ") + "]";
  }
  std::string As(Type wanted, const Indices& indices) const {
    return wanted == type ? At(indices) : Cast(wanted, At(indices));
  }
};

// Each step takes a tensor of rank 1 to 4 and gives another. A stage's own axes are ia, ib, ...
// and its reduced ones ka, kb, ...
class Generator {
 public:
  explicit Generator(uint64_t seed) : random_(seed) {}

  std::string Generate() {
    using Step = Value (Generator::*)(const Value&);
    const std::vector<Step> heavy = {&Generator::MatrixProduct, &Generator::MatrixProduct,
                                     &Generator::Convolution, &Generator::Window};
    const std::vector<Step> light = {
        &Generator::Elementwise, &Generator::Elementwise, &Generator::Elementwise,
        &Generator::Reduction,   &Generator::Reduction,   &Generator::Softmax,
        &Generator::Normalise,   &Generator::Transpose,   &Generator::Reshape,
        &Generator::Gather,      &Generator::Rearrange,   &Generator::Triangle};
    Value x = Argument(RandomType(), RandomShape(), /*may_be_const=*/false);
    for (int steps = Between(1, 4); steps > 0 && x.rank() > 0; --steps) {
      const std::vector<Step>& choices = Chance(40) ? heavy : light;
      x = (this->*choices[Below(std::ssize(choices))])(x);
      if (steps == 1 || x.rank() == 0 || Chance(12)) stages_.back().insert(0, "output ");
    }
    return absl::StrJoin(arguments_, "") + absl::StrJoin(stages_, "");
  }

 private:
  int Below(int64_t count) { return static_cast<int>(random_() % count); }
  int Between(int low, int high) { return low + Below(high - low + 1); }
  bool Chance(int percent) { return Below(100) < percent; }

  template <typename T>
  T OneOf(std::initializer_list<T> choices) {
    return choices.begin()[Below(std::ssize(choices))];
  }

  Type RandomType() {
    return Chance(50) ? Type::kF32 : kTensorTypes[Below(std::ssize(kTensorTypes))];
  }

  int Extent(int most) {
    const int extent =
        OneOf({1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 15, 16, 17, 23, 31, 32, 33, 48, 65, 131});
    return extent <= most ? extent : Between(1, std::max(most, 1));
  }

  Shape RandomShape() {
    Shape shape;
    for (int rank = OneOf({1, 2, 2, 2, 3, 3, 4}); rank > 0; --rank) {
      shape.push_back(Extent(kMostElements / Product(shape) / rank / rank));
    }
    std::shuffle(shape.begin(), shape.end(), random_);
    return shape;
  }

  Value Argument(Type type, const Shape& shape, bool may_be_const = true,
                 const std::string& range = "") {
    const bool constant = may_be_const && Chance(50);
    const Value value = {StrCat(constant ? "W" : "X", arguments_.size()), type, shape};
    arguments_.push_back(StrCat(constant ? "const " : "input ", value.name, ": ",
                                std::string(TypeName(type)), "[", absl::StrJoin(shape, ", "), "]",
                                range, "\n"));
    return values_.emplace_back(value);
  }

  Value Stage(Type type, const Shape& shape, const std::string& body) {
    const Value value = {StrCat("S", stages_.size()), type, shape};
    stages_.push_back(StrCat(value.name, Domain("i", shape), " = ", body, "\n"));
    return values_.emplace_back(value);
  }

  Value Reduce(Type type, const Shape& shape, const std::string& kind, const Shape& reduced,
               const std::string& term) {
    return Stage(type, shape, StrCat(kind, Domain("k", reduced), "(", term, ")"));
  }

  // A tensor of this shape met earlier, or a new one that is broadcast along some axes.
  std::string Operand(Type type, const Shape& shape, const Indices& indices) {
    const Value& earlier = values_[Below(std::ssize(values_))];
    if (earlier.shape == shape) return earlier.As(type, indices);
    Shape kept_shape;
    Indices kept;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (Chance(45)) continue;
      kept_shape.push_back(shape[axis]);
      kept.push_back(indices[axis]);
    }
    return Argument(Chance(85) ? type : RandomType(), kept_shape).As(type, kept);
  }

  // Where an expression is evaluated: at element `indices` of `x`.
  struct Place {
    Value x;
    Indices indices;
  };

  std::string Literal(Type type) {
    return IsFloat(type) ? OneOf({"0", "1", "2", "0.5", "-1.25", "0.1"})
                         : OneOf({"1", "2", "3", "7", "100"});
  }

  std::string Condition(const Place& place, int depth) {
    const std::string comparison = OneOf({" < ", " <= ", " > ", " >= ", " == ", " != "});
    const std::string& axis = place.indices[Below(place.x.rank())];
    switch (Below(depth > 0 ? 6 : 3)) {
      case 0:
        return StrCat(axis, OneOf({"", " % 3", " // 2"}), comparison, Below(4));
      case 1:
        return StrCat(axis, comparison, place.indices[Below(place.x.rank())]);
      case 3:
        return StrCat("(", Condition(place, depth - 1), OneOf({") and (", ") or (", ") ^ ("}),
                      Condition(place, depth - 1), ")");
      case 4:
        return "not (" + Condition(place, depth - 1) + ")";
      default:
        return StrCat(Expression(place.x.type, place, depth - 1), comparison,
                      Literal(place.x.type));
    }
  }

  // Arguments stay where the functions are mostly finite.
  std::string FloatFunction(const std::string& a, const std::string& b) {
    switch (Below(7)) {
      case 0:
        return StrCat(OneOf({"tanh(", "erf(", "sin(", "cos(", "atan("}), a, ")");
      case 1:
        return StrCat(OneOf({"floor(", "ceil(", "round("}), a, " * 3)");
      case 2:
        return StrCat(OneOf({"sqrt(", "log(", "log1p("}), "abs(", a, ") + 0.5)");
      case 3:
        return StrCat(OneOf({"exp", "expm1"}), "(min(", a, ", 4))");
      case 4:
        return StrCat("pow(abs(", a, ") + 0.5, tanh(", b, "))");
      case 5:
        return StrCat("(", a, " / (abs(", b, ") + 1))");
      default:
        return Below(4) == 0 ? "fmod(" + a + ", 0.7)" : "(" + a + " / 3)";
    }
  }

  // An expression of `type` that reads `place.x` and needs no brackets around it.
  std::string Expression(Type type, const Place& place, int depth) {
    if (depth <= 0) return place.x.As(type, place.indices);
    if (Chance(8)) return Cast(type, Expression(RandomType(), place, depth - 1));
    const std::string a = Expression(type, place, depth - 1);
    const auto other = [&]() -> std::string {
      if (Chance(25)) return Literal(type);
      if (Chance(8)) return place.indices[Below(place.x.rank())];
      if (Chance(8)) return Cast(type, Condition(place, depth - 1));
      return Chance(55) ? Operand(type, place.x.shape, place.indices)
                        : Expression(type, place, depth - 1);
    };
    const int choice = Below(10);
    if (choice == 0) return StrCat(OneOf({"abs(", "(-"}), a, ")");
    const std::string b = other();
    if (choice == 1) return StrCat(OneOf({"min(", "max("}), a, ", ", b, ")");
    if (choice == 2) return StrCat("(", a, " if ", Condition(place, depth - 1), " else ", b, ")");
    if (choice < 7) return StrCat("(", a, OneOf({" + ", " - ", " * "}), b, ")");
    if (IsFloat(type)) return FloatFunction(a, b);
    return StrCat("(", a, OneOf({" // ", " % ", " & ", " | ", " ^ ", " << ", " >> "}), b, ")");
  }

  Value Elementwise(const Value& x) {
    const Type type = Chance(75) ? x.type : RandomType();
    return Stage(type, x.shape, Expression(type, {x, x.axes()}, Between(1, 3)));
  }

  // Narrow operands are widened, as quantised and half-precision layers do.
  Type ProductType(Type type) {
    if (IsFloat(type)) return Chance(70) ? ComputeType(type) : type;
    return SizeOf(type) < 4 ? Type::kI32 : type;
  }

  Type WeightType(Type type) {
    return SizeOf(type) == 1 ? OneOf({Type::kI8, Type::kI8, Type::kU8}) : type;
  }

  // Contracts one axis of `x`; the new operand may share others with it, and is in any order.
  Value MatrixProduct(const Value& x) {
    const int contracted = Chance(70) ? x.rank() - 1 : Below(x.rank());
    const int depth = x.shape[contracted];
    Shape shape = x.shape;
    shape.erase(shape.begin() + contracted);
    Indices indices = Axes("i", shape.size());
    shape.push_back(
        Extent(std::min(kMostTerms / Product(x.shape), kMostElements / Product(shape))));

    const Indices axes = Axes("i", shape.size());
    std::vector<std::pair<std::string, int>> operand = {{"ka", depth}, {axes.back(), shape.back()}};
    if (Chance(50)) std::swap(operand[0], operand[1]);
    if (shape.size() > 2 && Chance(60)) operand.insert(operand.begin(), {axes[0], shape[0]});
    Shape weight_shape;
    Indices weight_indices;
    for (const auto& [index, extent] : operand) {
      weight_indices.push_back(index);
      weight_shape.push_back(extent);
    }
    const Value weights = Argument(WeightType(x.type), weight_shape);
    indices.insert(indices.begin() + contracted, "ka");
    const Type type = ProductType(x.type);
    return Reduce(type, shape, "sum", {depth},
                  x.As(type, indices) + " * " + weights.As(type, weight_indices));
  }

  // A window that slides over some axes of a padded tensor.
  struct Sliding {
    Value padded;
    Shape shape;      // Of the result.
    Shape window;     // Along ka, kb, ...
    Indices indices;  // Into `padded`.
  };

  Sliding Slide(const Value& x, int first, int count, const std::string& filler) {
    Sliding sliding = {.shape = x.shape, .indices = x.axes()};
    Shape padded = x.shape;
    Indices source = x.axes();
    Indices inside;
    for (int axis = first; axis < first + count; ++axis) {
      const std::string name = source[axis];
      const int spread = count == 1 || x.shape[axis] < 8 ? OneOf({1, 1, 1, 2})
                                                         : 1;  // As a transposed convolution does.
      const int before = OneOf({0, 0, 1, 1, 2});
      const int end = before + (x.shape[axis] - 1) * spread + 1;
      padded[axis] = end + (Chance(70) ? before : Below(2));
      source[axis] = StrCat("(", name, " - ", before, ") // ", spread);
      inside.push_back(StrCat(before, " <= ", name, " < ", end));
      if (spread > 1) inside.push_back(StrCat("(", name, " - ", before, ") % ", spread, " == 0"));

      const int dilation = OneOf({1, 1, 1, 2});
      const int stride = OneOf({1, 1, 2, 3});
      const int taps = std::min(OneOf({1, 2, 3, 3, 4}), (padded[axis] - 1) / dilation + 1);
      sliding.window.push_back(taps);
      sliding.shape[axis] = (padded[axis] - (taps - 1) * dilation - 1) / stride + 1;
      sliding.indices[axis] =
          StrCat(name, "*", stride, " + ", Axes("k", sliding.window.size()).back(), "*", dilation);
    }
    sliding.padded =
        padded == x.shape
            ? x
            : Stage(x.type, padded,
                    StrCat(x.At(source), " if ", absl::StrJoin(inside, " and "), " else ", filler));
    return sliding;
  }

  // Channels first or last, in groups where they divide.
  Value Convolution(const Value& x) {
    if (x.rank() == 1) return Window(x);
    const int spatial = std::min(x.rank() - 1, 2);
    const bool channels_last = Chance(60);
    const int channel = channels_last ? x.rank() - 1 : x.rank() - 1 - spatial;
    Sliding sliding = Slide(x, channels_last ? channel - spatial : channel + 1, spatial, "0");

    int groups = OneOf({1, 1, 2, 3});
    if (x.shape[channel] % groups != 0) groups = 1;
    const int inputs = x.shape[channel] / groups;
    sliding.shape[channel] = groups;
    const int outputs =
        Extent(std::min(kMostElements, kMostTerms / inputs / Product(sliding.window)) /
               Product(sliding.shape));
    sliding.shape[channel] *= outputs;
    sliding.window.push_back(inputs);

    const std::string output = x.axes()[channel];
    Indices weight_indices = Axes("k", sliding.window.size());
    sliding.indices[channel] =
        groups == 1 ? weight_indices.back()
                    : StrCat(output, " // ", outputs, " * ", inputs, " + ", weight_indices.back());
    Shape weight_shape = sliding.window;
    if (Chance(20)) weight_indices[0] = StrCat(weight_shape[0] - 1, " - ka");
    weight_indices.insert(channels_last ? weight_indices.end() : weight_indices.begin(), output);
    weight_shape.insert(channels_last ? weight_shape.end() : weight_shape.begin(),
                        sliding.shape[channel]);
    const Value weights = Argument(WeightType(x.type), weight_shape);
    const Type type = ProductType(x.type);
    return Reduce(
        type, sliding.shape, "sum", sliding.window,
        sliding.padded.As(type, sliding.indices) + " * " + weights.As(type, weight_indices));
  }

  // Pooling, or a depthwise convolution.
  Value Window(const Value& x) {
    const int count = Between(1, std::min(x.rank(), 2));
    const int first = Between(0, x.rank() - count);
    if (Chance(40)) {
      const std::string lowest = IsFloat(x.type) ? "-inf" : StrCat(LowestInteger(x.type));
      const Sliding sliding = Slide(x, first, count, lowest);
      return Reduce(x.type, sliding.shape, "max", sliding.window,
                    sliding.padded.At(sliding.indices));
    }
    const Sliding sliding = Slide(x, first, count, Chance(80) ? "0" : "1");
    const Type type = SumType(x.type);
    std::string term = sliding.padded.As(type, sliding.indices);
    if (Chance(65)) {
      Shape shape = sliding.window;
      Indices indices = Axes("k", count);
      shape.push_back(sliding.shape.back());
      indices.push_back(x.axes().back());
      term += " * " + Argument(x.type, shape).As(type, indices);
    }
    return Reduce(type, sliding.shape, "sum", sliding.window, term);
  }

  // A choice of axes of a tensor to reduce.
  struct Split {
    Shape kept;
    Shape reduced;
    Indices indices;    // Of the tensor, in the reduction.
    Indices broadcast;  // Of the reduction, in a stage of the tensor's shape.
  };

  Split SplitAxes(const Value& x) {
    Split split;
    const int always = Chance(50) ? x.rank() - 1 : Below(x.rank());
    for (int axis = 0; axis < x.rank(); ++axis) {
      const bool reduced = axis == always || Chance(20);
      Shape& part = reduced ? split.reduced : split.kept;
      part.push_back(x.shape[axis]);
      split.indices.push_back(Axes(reduced ? "k" : "i", part.size()).back());
      if (!reduced) split.broadcast.push_back(x.axes()[axis]);
    }
    return split;
  }

  Value Reduction(const Value& x) {
    const Split split = SplitAxes(x);
    const std::string kind = OneOf({"sum", "sum", "max", "min"});
    const Type type = kind == "sum" ? SumType(x.type) : x.type;
    return Reduce(type, split.kept, kind, split.reduced,
                  Expression(type, {x, split.indices}, Below(3)));
  }

  Value AsFloat(const Value& x) {
    return IsFloat(x.type) ? x : Stage(Type::kF32, x.shape, x.As(Type::kF32, x.axes()) + " / 64");
  }

  Value Softmax(const Value& any) {
    const Value x = AsFloat(any);
    const Split split = SplitAxes(x);
    const Value peak = Reduce(x.type, split.kept, "max", split.reduced, x.At(split.indices));
    const Value power = Stage(x.type, x.shape,
                              StrCat("exp(", x.At(x.axes()), " - ", peak.At(split.broadcast), ")"));
    const Value total = Reduce(x.type, split.kept, "sum", split.reduced, power.At(split.indices));
    return Stage(x.type, x.shape, power.At(x.axes()) + " / " + total.At(split.broadcast));
  }

  Value Normalise(const Value& any) {
    const Value x = AsFloat(any);
    const Split split = SplitAxes(x);
    const int count = Product(split.reduced);
    const Value sum = Reduce(x.type, split.kept, "sum", split.reduced, x.At(split.indices));
    const Value centred = Stage(
        x.type, x.shape, StrCat(x.At(x.axes()), " - ", sum.At(split.broadcast), " / ", count));
    const Value squares = Reduce(x.type, split.kept, "sum", split.reduced,
                                 centred.At(split.indices) + " * " + centred.At(split.indices));
    return Stage(x.type, x.shape,
                 StrCat(centred.At(x.axes()), " / sqrt(", squares.At(split.broadcast), " / ", count,
                        " + 0.01)"));
  }

  Value Transpose(const Value& x) {
    Shape order(x.rank());
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random_);
    Shape shape(x.rank());
    Indices indices;
    for (int axis = 0; axis < x.rank(); ++axis) {
      shape[order[axis]] = x.shape[axis];
      indices.push_back(x.axes()[order[axis]]);
    }
    return Stage(x.type, shape, x.At(indices));
  }

  Value Reshape(const Value& x) {
    Shape shape = {Product(x.shape)};
    for (const int factor : {Between(2, 5), Between(2, 9)}) {
      if (shape[0] % factor != 0) continue;
      shape[0] /= factor;
      shape.push_back(factor);
    }
    const Indices axes = Axes("i", shape.size());
    std::string flat = axes[0];
    for (size_t axis = 1; axis < shape.size(); ++axis)
      flat = StrCat("(", flat, "*", shape[axis], " + ", axes[axis], ")");
    Indices indices;
    int inner = Product(x.shape);
    for (const int extent : x.shape) {
      inner /= extent;
      indices.push_back(StrCat(flat, " // ", inner, " % ", extent));
    }
    return Stage(x.type, shape, x.At(indices));
  }

  Value Gather(const Value& x) {
    const int axis = Below(x.rank());
    const int extent = x.shape[axis];
    Shape shape = x.shape;
    shape[axis] = Extent(2 * extent);
    const Type type = OneOf({Type::kI32, Type::kI32, Type::kI64, Type::kU8, Type::kI16});
    const bool overshoots = type != Type::kU8 && Chance(40);
    const Value ids =
        Argument(type, {shape[axis]}, true, overshoots ? StrCat(" in -2..", extent + 1) : "");
    Indices indices = x.axes();
    indices[axis] = ids.At({indices[axis]}) + OneOf({"", "", " + 1", " - ia"});
    return Stage(x.type, shape, x.At(indices));
  }

  // Reads along one axis in some other order than the plain one.
  Value Rearrange(const Value& x) {
    const int axis = Below(x.rank());
    const int extent = x.shape[axis];
    const std::string i = x.axes()[axis];
    Shape shape = x.shape;
    const auto read = [&](const std::string& index) {
      Indices indices = x.axes();
      indices[axis] = index;
      return x.At(indices);
    };
    const std::pair<int, std::string> choices[] = {
        {extent, read(StrCat(extent - 1, " - ", i))},
        {extent, read(StrCat("(", i, " + 3) % ", extent))},
        {extent, StrCat(read(StrCat("max(", i, " - 1, 0)")), " - ",
                        read(StrCat("min(", i, " + 1, ", extent - 1, ")")))},
        {extent,
         StrCat(read(i), " if ", i, " == 0 or ", read(i + " - 1"), " > 0 else ", read(i + " - 1"))},
        {extent, read(StrCat(i, " * ia % ", extent))},
        {extent, read(StrCat("min(", i, " ^ 1, ", extent - 1, ")"))},
        {(extent + 1) / 2, read(i + " * 2")},
        {extent - extent / 3, read(StrCat(i, " + ", extent / 3))},
        {2 * extent - 1, read(StrCat("abs(", i, " - ", extent - 1, ")"))},
        {2 * extent, read(i + OneOf({" // 2", " >> 1"}))},
        {2 * extent,
         StrCat(read(i), " if ", i, " < ", extent, " else -", read(StrCat(i, " - ", extent)))},
    };
    const auto& [new_extent, body] = choices[Below(std::ssize(choices))];
    shape[axis] = new_extent;
    return Stage(x.type, shape, body);
  }

  // A running sum: the guard relates a reduced axis to one of the stage's own.
  Value Triangle(const Value& x) {
    const int axis = Below(x.rank());
    const int reach = std::min(x.shape[axis], std::max(kMostTerms / Product(x.shape), 1));
    const Type type = SumType(x.type);
    Indices indices = x.axes();
    const std::string i = std::exchange(indices[axis], indices[axis] + " - ka");
    return Reduce(type, x.shape, "sum", {reach},
                  StrCat(x.As(type, indices), " if ka <= ", i, " else 0"));
  }

  std::mt19937_64 random_;
  std::vector<std::string> arguments_;
  std::vector<std::string> stages_;
  std::vector<Value> values_;
};

}  // namespace

std::string RandomWorkloadSource(uint64_t seed) { return Generator(seed).Generate(); }

}  // namespace hone
