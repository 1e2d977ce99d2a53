#include "tests/coordinator/model/random_model.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <random>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace hone {
namespace {

using absl::StrCat;
using Shape = std::vector<int>;
using Indices = std::vector<std::string>;

int Product(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), 1, std::multiplies<>());
}

Indices Axes(size_t rank) {
  Indices axes;
  for (size_t axis = 0; axis < rank; ++axis) axes.push_back(StrCat("a", axis));
  return axes;
}

struct Made {
  std::string name;
  Shape shape;

  std::string At(const Indices& at) const {
    return StrCat(name, "[", absl::StrJoin(at, ", "), "]");
  }
  std::string Whole() const { return At(Axes(shape.size())); }
  std::string With(int axis, const std::string& index) const {
    Indices at = Axes(shape.size());
    at[axis] = index;
    return At(at);
  }
};

class ModelWriter {
 public:
  explicit ModelWriter(uint64_t seed) : random_(seed) {}

  std::string Write() {
    made_ = {Argument("input", {1 + Below(2), 4, 2 + Below(2), 2 + Below(3)})};
    for (int steps = 3 + Below(12); steps > 0; --steps) {
      const Made x = Below(5) == 0 ? made_[Below(made_.size())] : made_.back();
      made_.push_back(Step(x, Below(x.shape.size())));
    }
    Stage(made_.back().shape, made_.back().Whole(), /*is_output=*/true);
    return arguments_ + stages_;
  }

 private:
  int Below(size_t count) { return static_cast<int>(random_() % count); }

  Made Argument(const char* role, const Shape& shape) {
    const std::string name = StrCat("V", ++count_);
    absl::StrAppend(&arguments_, role, " ", name, ": f32[", absl::StrJoin(shape, ", "), "]\n");
    return {name, shape};
  }

  Made Stage(const Shape& shape, const std::string& body, bool is_output = false) {
    Indices axes = Axes(shape.size());
    for (size_t axis = 0; axis < shape.size(); ++axis)
      absl::StrAppend(&axes[axis], ":", shape[axis]);
    const std::string name = StrCat("V", ++count_);
    absl::StrAppend(&stages_, is_output || Below(12) == 0 ? "output " : "", name, "[",
                    absl::StrJoin(axes, ", "), "] = ", body, "\n");
    return {name, shape};
  }

  Made Step(const Made& x, int axis) {
    const int extent = x.shape[axis];
    const std::string own = StrCat("a", axis);
    Shape shape = x.shape;
    switch (Product(x.shape) > 200 ? 0 : Below(15)) {
      case 0:
        shape[axis] = (extent + 1) / 2;
        return Stage(shape, x.With(axis, StrCat(extent - 1, " - 2 * ", own)));
      case 1:
      case 2:
        return Reshape(x);
      case 3:
      case 4:
        return Transpose(x);
      case 5:
        return Convolve(x, axis);
      case 6:
        return Dense(x, axis);
      case 7:
        return Normalise(x, axis);
      case 8:
        return Attend(x, axis);
      case 9:
        shape[axis] *= 2;
        return Stage(shape, StrCat(x.Whole(), " if ", own, " < ", extent, " else ",
                                   Like(x).With(axis, StrCat(own, " - ", extent))));
      case 10:
        return Divide(x, axis);
      case 11:
        return ShuffleRepeatedly(x);
      case 12:
        return ReflectRepeatedly(x, axis);
      default:
        return Stage(shape, StrCat("max(", x.Whole(), ", -0.5) + ", Like(x).Whole()));
    }
  }

  // An earlier tensor of the same shape, maybe `x` itself.
  Made Like(const Made& x) {
    std::vector<Made> alike = {x};
    std::ranges::copy_if(made_, std::back_inserter(alike),
                         [&](const Made& other) { return other.shape == x.shape; });
    return alike[Below(alike.size())];
  }

  Made Reshape(const Made& x) {
    Shape shape(1 + Below(4), 1);
    for (int rest = Product(x.shape), factor = 2; rest > 1; ++factor) {
      for (; rest % factor == 0; rest /= factor) shape[Below(shape.size())] *= factor;
    }
    std::string offset = "0";
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      offset = StrCat("(", offset, ") * ", shape[axis], " + a", axis);
    }
    Indices at;
    int step = Product(x.shape);
    for (const int extent : x.shape)
      at.push_back(StrCat("(", offset, ") // ", step /= extent, " % ", extent));
    return Stage(shape, x.At(at));
  }

  Made Transpose(const Made& x) {
    Indices at = Axes(x.shape.size());
    std::ranges::shuffle(at, random_);
    Shape shape(at.size());
    for (size_t axis = 0; axis < at.size(); ++axis) shape[at[axis][1] - '0'] = x.shape[axis];
    return Stage(shape, x.At(at));
  }

  Made ShuffleRepeatedly(Made x) {
    for (int rounds = 2 + Below(30); rounds > 0; --rounds) x = Transpose(Reshape(x));
    return x;
  }

  // Each round pads the start of `axis` by reflection, and drops the last element.
  Made ReflectRepeatedly(Made x, int axis) {
    if (x.shape[axis] == 1) return x;
    for (int rounds = 2 + Below(30); rounds > 0; --rounds) {
      x = Stage(x.shape, x.With(axis, StrCat("abs(a", axis, " - 1)")));
    }
    return x;
  }

  // The quotients are exact. Their divisor has an inexact reciprocal, or one that overflows, or is
  // so large that the product after it would overflow if it were divided last.
  Made Divide(const Made& x, int axis) {
    const char* const divisors[] = {"41", "pow(2.0, -140)", "pow(2.0, 120)"};
    const std::string divisor = divisors[Below(std::size(divisors))];
    const Made whole = Stage(x.shape, StrCat("round(4 * tanh(", x.Whole(), "))"));
    const Made dividend = Stage(x.shape, StrCat(whole.Whole(), " * ", divisor));
    const Made quotient = Stage(x.shape, StrCat(dividend.Whole(), " / ", divisor));
    if (Below(2) == 0) return Stage(x.shape, StrCat("floor(", quotient.Whole(), ")"));
    const Made large = Stage({x.shape[axis], x.shape[axis]},
                             StrCat("1024 * ", Argument("input", {x.shape[axis]}).At({"a0"})));
    const Made product =
        Stage(x.shape, StrCat("sum[k:", x.shape[axis], "](", quotient.With(axis, "k"), " * ",
                              large.At({"k", StrCat("a", axis)}), ")"));
    return Stage(x.shape, product.Whole() + " / 1024");
  }

  // Along `axis`, with a filter for each channel of another axis; or a pooling if there is none.
  Made Convolve(const Made& x, int axis) {
    const std::string own = StrCat("a", axis);
    Shape shape = x.shape;
    shape[axis] += 2;
    const Made padded = Stage(shape, StrCat(x.With(axis, own + " - 1"), " if 1 <= ", own,
                                            " <= ", x.shape[axis], " else 0"));
    const std::string window = padded.With(axis, own + " + r");
    const int channel = Below(x.shape.size());
    if (channel == axis) return Stage(x.shape, StrCat("max[r:3](", window, ")"));
    const Made filter = Argument("const", {x.shape[channel], 3});
    return Stage(x.shape,
                 StrCat("sum[r:3](", window, " * ", filter.At({StrCat("a", channel), "r"}), ")"));
  }

  Made Dense(const Made& x, int axis) {
    Shape shape = x.shape;
    shape[axis] = 1 + Below(9);
    const Made weights = Argument("const", {shape[axis], x.shape[axis]});
    const Made scaled = Stage(weights.shape, weights.Whole() + " / 2");
    return Stage(shape, StrCat("sum[k:", x.shape[axis], "](", x.With(axis, "k"), " * ",
                               scaled.At({StrCat("a", axis), "k"}), ")"));
  }

  Made Normalise(const Made& x, int axis) {
    Shape shape = x.shape;
    shape[axis] = 1;
    const Made raised = Stage(x.shape, StrCat("exp(tanh(", x.Whole(), "))"));
    const Made total =
        Stage(shape, StrCat("sum[k:", x.shape[axis], "](", raised.With(axis, "k"), ")"));
    return Stage(x.shape, StrCat(raised.Whole(), " / ", total.With(axis, "0")));
  }

  // Along the last axis, with `axis` for the sequence.
  Made Attend(const Made& x, int axis) {
    const int last = static_cast<int>(x.shape.size()) - 1;
    if (axis == last || x.shape[axis] > 8) return Normalise(x, axis);
    const auto across = [&](const Made& tensor, const std::string& row, const std::string& column) {
      Indices at = Axes(x.shape.size());
      at[axis] = row;
      at[last] = column;
      return tensor.At(at);
    };
    Shape shape = x.shape;
    shape[last] = shape[axis];
    const Made query = Stage(x.shape, x.Whole() + " * 0.25");
    const Made scores = Stage(shape, StrCat("sum[k:", x.shape[last], "](", query.With(last, "k"),
                                            " * ", across(Like(x), StrCat("a", last), "k"), ")"));
    const Made shares = Normalise(scores, last);
    return Stage(x.shape, StrCat("sum[k:", shape[last], "](", shares.With(last, "k"), " * ",
                                 across(Like(x), "k", StrCat("a", last)), ")"));
  }

  std::mt19937_64 random_;
  std::vector<Made> made_;
  std::string arguments_;
  std::string stages_;
  int count_ = 0;
};

}  // namespace

std::string RandomModelSource(uint64_t seed) { return ModelWriter(seed).Write(); }

}  // namespace hone
