#include "tests/builder_worker/property/random_sizes.h"

#include <array>
#include <map>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "common/workload/builtins.h"
#include "common/workload/parse.h"
#include "common/workload/print.h"
#include "tests/builder_worker/property/dice.h"

namespace hone {
namespace {

using absl::StrCat;
using Texts = std::vector<std::string>;

constexpr double kMostOperations = 1.5e5;
constexpr int64_t kMostElements = 8000;

std::string RandomRange(Dice& dice) {
  const int low = dice.Pick(std::array{0, 1, 1, 1, 2, 3, 7, 16});
  return StrCat(low, "..", low + dice.Pick(std::array{1, 3, 5, 8, 15, 19, 33, 70}));
}

// Each step defines stages from the latest tensor. A step may be invalid, as when a window does not
// fit at the least size, and the caller then draws another chain.
class Chain {
 public:
  explicit Chain(Dice& dice) : dice_(dice) {}

  std::string Source() && {
    for (int i = dice_.Pick(std::array{1, 1, 2, 2, 3}); i > 0; --i) {
      sizes_.push_back(StrCat("L", i));
      absl::StrAppend(&head_, "param L", i, " in ", RandomRange(dice_), "\n");
    }
    shape_ = sizes_;
    for (int i = dice_.Between(0, 2); i > 0 && shape_.size() < 3; --i) shape_.push_back(Extent());
    dice_.Shuffle(shape_);
    name_ = Argument(shape_);
    constexpr std::array kSteps = {
        &Chain::Product,   &Chain::Product, &Chain::Window, &Chain::Reduce,    &Chain::Normalise,
        &Chain::Rearrange, &Chain::Reshape, &Chain::Gather, &Chain::Transpose, &Chain::Pointwise};
    for (int steps = dice_.Between(1, 4); steps > 0 && !shape_.empty(); --steps) {
      axis_ = dice_.Between(0, static_cast<int>(shape_.size()) - 1);
      (this->*dice_.Pick(kSteps))();
    }
    stages_.back().insert(0, "output ");
    return head_ + absl::StrJoin(stages_, "");
  }

 private:
  std::string Extent() {
    if (dice_.OneIn(4)) return dice_.Pick(sizes_);
    return StrCat(dice_.Pick(std::array{1, 2, 3, 4, 5, 8, 16, 17, 32, 48}));
  }

  std::string Argument(const Texts& shape, const std::string& type = "f32") {
    const std::string extents = absl::StrJoin(shape, ", ");
    const bool constant = extents.find('L') == std::string::npos && !dice_.OneIn(3);
    std::string name = StrCat("X", arguments_++);
    absl::StrAppend(&head_, constant ? "const " : "input ", name, ": ", type, "[", extents, "]\n");
    return name;
  }

  static Texts Axes(size_t rank) {
    Texts axes;
    while (axes.size() < rank) axes.push_back(StrCat("i", std::string(1, "abcdef"[axes.size()])));
    return axes;
  }
  static std::string Read(const std::string& name, const Texts& indices) {
    return StrCat(name, "[", absl::StrJoin(indices, ", "), "]");
  }
  std::string own() const { return Axes(shape_.size())[axis_]; }
  std::string extent() const { return StrCat("(", shape_[axis_], ")"); }

  // Reads the latest tensor at `index` along the chosen axis, and in place along the others.
  std::string At(const std::string& index) const {
    Texts indices = Axes(shape_.size());
    indices[axis_] = index;
    return Read(name_, indices);
  }

  void Stage(Texts shape, const std::string& body) {
    Texts domain = Axes(shape.size());
    for (size_t i = 0; i < shape.size(); ++i) absl::StrAppend(&domain[i], ":", shape[i]);
    name_ = StrCat("S", stages_.size());
    stages_.push_back(StrCat(Read(name_, domain), " = ", body, "\n"));
    shape_ = std::move(shape);
  }
  void Along(const std::string& new_extent, const std::string& body) {
    Texts shape = shape_;
    shape[axis_] = new_extent;
    Stage(std::move(shape), body);
  }

  void Product() {
    const std::string columns = Extent();
    const std::string weights = dice_.OneIn(2) ? Read(Argument({extent(), columns}), {"k", own()})
                                               : Read(Argument({columns, extent()}), {own(), "k"});
    Along(columns, StrCat("sum[k:", extent(), "](", At("k"), " * ", weights, ")"));
  }

  void Window() {
    const int pad = dice_.Between(0, 2);
    const int taps = dice_.Between(1, 4);
    const int stride = dice_.Pick(std::array{1, 1, 2, 3});
    const bool pools = dice_.OneIn(3);
    Along(StrCat(extent(), " + ", 2 * pad),
          absl::Substitute("$0 if $1 <= $2 < $3 + $1 else $4", At(StrCat(own(), " - ", pad)), pad,
                           own(), extent(), pools ? "-inf" : "0"));
    const std::string term = At(StrCat(own(), " * ", stride, " + k"));
    Along(StrCat("(", extent(), " - ", taps, ") // ", stride, " + 1"),
          pools ? StrCat("max[k:", taps, "](", term, ")")
                : StrCat("sum[k:", taps, "](", term, " * ", Argument({StrCat(taps)}), "[k])"));
  }

  void Reduce() {
    Texts shape = shape_;
    shape.erase(shape.begin() + axis_);
    Texts indices = Axes(shape.size());
    indices.insert(indices.begin() + axis_, "k");
    Stage(std::move(shape), StrCat(dice_.Pick(std::array{"sum", "sum", "max", "min"}),
                                   "[k:", extent(), "](", Read(name_, indices), ")"));
  }

  void Normalise() {
    const std::string count = extent();
    const std::string element = At(own());
    const Texts shape = shape_;
    Texts rest = Axes(shape.size());
    rest.erase(rest.begin() + axis_);
    Reduce();
    const std::string total = Read(name_, rest);
    Stage(shape, dice_.OneIn(2) ? StrCat(element, " - ", total, " / f32", count)
                                : StrCat("tanh(", element, " - ", total, ")"));
  }

  void Rearrange() {
    const std::string i = own();
    const std::string n = extent();
    const std::array<std::pair<std::string, std::string>, 7> choices = {
        {{n, At(StrCat(n, " - 1 - ", i))},
         {n, StrCat(At(StrCat("max(", i, " - 1, 0)")), " - ",
                    At(StrCat("min(", i, " + 1, ", n, " - 1)")))},
         {StrCat("(", n, " + 1) // 2"), At(i + " * 2")},
         {StrCat("max(", n, " - 2, 0)"), At(i + " + 2")},
         {"2 * " + n, At(i + " // 2")},
         {"2 * " + n, StrCat(At(i), " if ", i, " < ", n, " else -", At(StrCat(i, " - ", n)))},
         {n, StrCat("sum[k:", n, "](", At("k"), " if k <= ", i, " else 0)")}}};
    const auto [new_extent, body] = dice_.Pick(choices);
    Along(new_extent, body);
  }

  // Merges the chosen axis with the next one, if there is one.
  void Reshape() {
    if (axis_ + 1 == std::ssize(shape_)) return Pointwise();
    const std::string inner = StrCat("(", shape_[axis_ + 1], ")");
    Texts shape = shape_;
    shape[axis_] = StrCat(extent(), " * ", inner);
    shape.erase(shape.begin() + axis_ + 1);
    Texts indices = Axes(shape.size());
    indices[axis_] = StrCat(own(), " // ", inner);
    indices.insert(indices.begin() + axis_ + 1, StrCat(own(), " % ", inner));
    Stage(std::move(shape), Read(name_, indices));
  }

  void Gather() {
    const std::string count = Extent();
    Along(count, At(Read(Argument({count}, "i32"), {own()})));
  }

  void Transpose() {
    Texts shape = shape_;
    Texts indices = Axes(shape.size());
    std::swap(shape[axis_], shape.back());
    std::swap(indices[axis_], indices.back());
    Stage(std::move(shape), Read(name_, indices));
  }

  void Pointwise() {
    const std::string other = Read(Argument({extent()}), {own()});
    Along(extent(), dice_.OneIn(2) ? StrCat("max(", At(own()), " + ", other, ", 0)")
                                   : StrCat(At(own()), " * ", other, " if ", own(), " < ",
                                            dice_.Pick(sizes_), " - 2 else ", dice_.Pick(sizes_)));
  }

  Dice& dice_;
  std::string head_;
  Texts stages_;
  Texts sizes_;
  int arguments_ = 0;
  std::string name_;  // These two describe the latest tensor.
  Texts shape_;
  int axis_ = 0;
};

absl::StatusOr<Workload> NarrowProduct(Dice& dice) {
  constexpr std::array<std::array<const char*, 3>, 4> kTypes = {
      {{"f16", "f16", "f32"}, {"bf16", "bf16", "f32"}, {"u8", "i8", "i32"}, {"i8", "i8", "i32"}}};
  const auto [left, right, sum] = dice.Pick(kTypes);
  const auto extent = [&](int one_in) {
    return dice.OneIn(one_in) ? "in " + RandomRange(dice) : StrCat("= ", 16 * dice.Between(1, 3));
  };
  std::string source = StrCat("param M ", extent(1), "\n");
  for (const char* name : {"N", "K"})
    absl::StrAppend(&source, "param ", name, " ", extent(3), "\n");
  absl::SubstituteAndAppend(&source, R"(input A: $0[M, K]
$3 B: $1[$4]
output C[i:M, j:N] = sum[k:K]($2(A[i, k]) * $2(B[$5]))
)",
                            left, right, sum, dice.OneIn(2) ? "const" : "input",
                            source.size() % 2 == 0 ? "K, N" : "N, K",
                            source.size() % 2 == 0 ? "k, j" : "j, k");
  return ParseWorkload(source);
}

absl::StatusOr<Workload> Builtin(Dice& dice) {
  const std::string source(dice.Pick(BuiltinWorkloads()).source);
  const absl::StatusOr<Workload> original = ParseWorkload(source);
  std::map<std::string, std::string> params;
  for (const Param& param : original->params) {
    int value = 0;
    if (!absl::SimpleAtoi(param.value, &value) || (value < 8 && !dice.OneIn(4))) continue;
    params[param.name] = dice.OneIn(3) ? RandomRange(dice) : StrCat(dice.Between(1, 20));
  }
  return ParseWorkload(source, params);
}

}  // namespace

std::string RandomSourceWithSizes(uint64_t seed) {
  Dice dice(~seed);
  const int kind = dice.Between(0, 7);
  for (;;) {
    const absl::StatusOr<Workload> workload = kind == 0  ? NarrowProduct(dice)
                                              : kind < 3 ? Builtin(dice)
                                                         : ParseWorkload(Chain(dice).Source());
    const auto is_small = [](const Tensor& tensor) { return tensor.elements() <= kMostElements; };
    if (workload.ok() && !workload->sizes.empty() &&
        CountAllOperations(*workload) <= kMostOperations &&
        std::ranges::all_of(workload->tensors, is_small)) {
      return PrintWorkload(*workload);
    }
  }
}

}  // namespace hone
