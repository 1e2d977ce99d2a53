#include "runner_agent/check/test_data.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <ranges>

#include "common/base/check.h"
#include "common/workload/scalar.h"
#include "common/workload/sparse.h"

namespace hone {
namespace {

// Returns the number of terms in the workload's longest reduction.
double MostTerms(const Workload& workload) {
  double most = 1;
  for (const Tensor& tensor : workload.tensors) {
    if (!tensor.stage || tensor.elements() == 0) continue;
    most = std::max(most, CountTerms(tensor) / static_cast<double>(tensor.elements()));
  }
  return most;
}

bool IsScalable(const Tensor& tensor) {
  return !tensor.stage && IsFloat(tensor.type) && !tensor.range;
}

bool UsesExp(const ExprNode& node) {
  return node.Is(Op::kExp) ||
         std::ranges::any_of(node.operands, [](const Expr& operand) { return UsesExp(*operand); });
}

DataRange RangeAt(Magnitude magnitude, Type type, DataRange ordinary) {
  const FloatFormat format = FormatOf(type);
  const int top = std::ilogb(format.largest);
  const auto up_to = [&](int exponent) {
    return DataRange{std::ldexp(ordinary.low < 0 ? -1 : 0x1p-4, exponent), std::ldexp(1, exponent)};
  };
  switch (magnitude) {
    case Magnitude::kOrdinary:
      return ordinary;
    case Magnitude::kHuge:
      return up_to(top);
    case Magnitude::kVeryLarge:
      return up_to((top + 1) * 2 / 5);
    case Magnitude::kLarge:
      return up_to(top * 3 / 20);
    case Magnitude::kSubnormal:
      return up_to(format.min_exponent - (format.precision / 2));
    case Magnitude::kExpUnderflow: {
      const FloatFormat computed = FormatOf(ComputeType(type));
      const double log_of_least = (computed.min_exponent - computed.precision + 1) * std::log(2.0);
      return {log_of_least + 3, log_of_least + 7};
    }
  }
  HONE_UNREACHABLE();
}

// Draws the values of one tensor.
class Distribution {
 public:
  Distribution(const Tensor& tensor, const Recipe& recipe)
      : type_(tensor.type), reals_(tensor.range.value_or(recipe.reals)) {
    DataRange range = tensor.range.value_or(recipe.integers);
    if (IsFloat(type_)) {
      // The recipe's whole numbers are shifted as far as it takes to reach the tensor's range.
      range = {std::ceil(range.low), std::floor(range.high)};
      const double shift = std::min(std::max(0.0, range.low - 1), range.high + 1);
      range = {std::max(range.low, recipe.integers.low + shift),
               std::min(range.high, recipe.integers.high + shift)};
    }
    integral_ = !IsFloat(type_) || (recipe.whole && range.low < range.high &&
                                    std::max(-range.low, range.high) < 0x1p31);
    const Type holder = IsFloat(type_) ? Type::kI64 : type_;
    low_ = FromReal(range.low, holder).integer;  // Casts saturate.
    high_ = FromReal(range.high, holder).integer;
    // A zero would hide a dropped term, but an index takes every value of its range.
    avoids_zero_ = recipe.whole && low_ != high_ && (IsFloat(type_) || !tensor.range);
    if (avoids_zero_ && low_ <= 0 && high_ >= 0) zeros_ = recipe.zeros;
  }

  Scalar Draw(RandomBits& random) const {
    if (!integral_) {
      return FromReal(std::lerp(reals_.low, reals_.high, random.Fraction()), type_);
    }
    if (zeros_ > 0 && random.Fraction() < zeros_) return FromInteger(0, type_);
    int64_t value = random.Between(low_, high_);
    while (avoids_zero_ && value == 0) value = random.Between(low_, high_);
    return FromInteger(value, type_);
  }

 private:
  Type type_;
  DataRange reals_;
  bool integral_;
  int64_t low_;
  int64_t high_;
  bool avoids_zero_;
  double zeros_ = 0;
};

// Only this many elements are drawn. The rest are random picks from that palette, which is ten
// times as quick.
constexpr int kPaletteBits = 14;
constexpr int64_t kPaletteSize = 1 << kPaletteBits;

template <typename Word>
void FillFromPalette(void* data, int64_t elements, RandomBits& random) {
  Word* words = static_cast<Word*>(data);
  for (int64_t i = kPaletteSize; i < elements;) {
    uint64_t bits = random.Next();
    for (int pick = 0; pick < 64 / kPaletteBits && i < elements; ++pick, bits >>= kPaletteBits) {
      words[i++] = words[bits % kPaletteSize];
    }
  }
}

void FillFromPalette(Type type, int64_t elements, RandomBits& random, void* data) {
  switch (SizeOf(type)) {
    case 1:
      return FillFromPalette<uint8_t>(data, elements, random);
    case 2:
      return FillFromPalette<uint16_t>(data, elements, random);
    case 4:
      return FillFromPalette<uint32_t>(data, elements, random);
    default:
      return FillFromPalette<uint64_t>(data, elements, random);
  }
}

// Draws the first `elements` of a tensor.
void DrawElements(const Tensor& tensor, int64_t elements, const Recipe& recipe, RandomBits& random,
                  void* data) {
  // Huge and tiny data is drawn again for each check, and is not there to show a wrong index. So it
  // repeats after this many elements, and the rest is copied at the speed of memory.
  constexpr int64_t kPeriod = 262'147;
  if (recipe.magnitude != Magnitude::kOrdinary && elements > kPeriod) {
    DrawElements(tensor, kPeriod, recipe, random, data);
    const int64_t size = SizeOf(tensor.type);
    for (int64_t at = kPeriod; at < elements; at += kPeriod) {
      std::memcpy(static_cast<char*>(data) + (at * size), data,
                  std::min(kPeriod, elements - at) * size);
    }
    return;
  }
  const Distribution distribution(tensor, recipe);
  // Indices that repeat would be kinder to the cache than real ones, and a palette that is mostly
  // zeros holds too few other values.
  const bool each = (!IsFloat(tensor.type) && tensor.range) || recipe.zeros > 0.99;
  const int64_t drawn = each ? elements : std::min(elements, kPaletteSize);
  for (int64_t i = 0; i < drawn; ++i) StoreScalar(data, i, distribution.Draw(random));
  if (!each) FillFromPalette(tensor.type, elements, random, data);
}

// Puts each row in order, and makes its ends those of the range.
void MakeRowsAscend(const Tensor& tensor, DataRange range, void* data) {
  std::vector<int64_t> row(tensor.shape.back());
  for (int64_t first = 0; first < tensor.elements(); first += std::ssize(row)) {
    LoadIntegers(data, tensor.type, first, 1, row);
    std::ranges::sort(row);
    row.back() = static_cast<int64_t>(range.high);
    row.front() = static_cast<int64_t>(range.low);
    for (int64_t i = 0; i < std::ssize(row); ++i) {
      StoreScalar(data, first + i, FromInteger(row[i], tensor.type));
    }
  }
}

void DrawShaped(Tensor tensor, const Shaping& shaping, Recipe recipe, RandomBits& random,
                void* data) {
  if (shaping.range) {
    tensor.range = shaping.range;
  } else {
    recipe.reals = {recipe.reals.low * shaping.scale, recipe.reals.high * shaping.scale};
    recipe.whole = false;
  }
  DrawElements(tensor, tensor.elements(), recipe, random, data);
  if (tensor.elements() == 0) return;
  if (shaping.ascends) MakeRowsAscend(tensor, *shaping.range, data);
  if (!shaping.has_diagonal || tensor.rank() < 2) return;
  const int64_t side = tensor.shape.back();
  for (int64_t row = 0; row < tensor.elements() / side; ++row) {
    StoreScalar(data, (row * side) + (row % side), FromReal(1 + random.Fraction(), tensor.type));
  }
}

void AddExtremes(const Tensor& tensor, double share, RandomBits& random, void* data) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  constexpr std::array kExtremes = {std::numeric_limits<double>::quiet_NaN(), -kInfinity,
                                    kInfinity};
  const int64_t elements = tensor.elements();
  const auto count = static_cast<int64_t>(std::ceil(share * static_cast<double>(elements)));
  for (int64_t i = 0; i < count; ++i) {
    // An integer type turns these three into 0 and its two ends.
    StoreScalar(data, random.Between(0, elements - 1),
                FromReal(kExtremes[i % kExtremes.size()], tensor.type));
  }
}

}  // namespace

std::vector<Recipe> RecipesFor(const Workload& workload, DataSet set, const Recipe& random) {
  const double terms = MostTerms(workload);
  switch (set) {
    case DataSet::kRandom: {
      std::vector<Recipe> recipes = {{.reals = {-1, 1}, .integers = {-0x1p15, 0x1p15}},
                                     {.reals = {0x1p-4, 1}, .integers = {1, 127}},
                                     {.reals = {-0x1p-6, 0x1p-6}, .integers = {-8, 8}},
                                     {.reals = {0x1p-10, 0x1p-6}, .integers = {1, 4}},
                                     {.reals = {1, 4}, .integers = {0, 1}}};
      const Shapings shapings = ShapingsFor(workload);
      for (Recipe& recipe : recipes) recipe.shapings = shapings;
      Recipe solvable = recipes[0];
      solvable.shapings = ShapingsFor(workload, /*diagonals=*/true);
      if (std::ranges::any_of(std::views::values(solvable.shapings), &Shaping::has_diagonal)) {
        recipes.insert(recipes.begin() + 1, std::move(solvable));
      }
      return recipes;
    }
    case DataSet::kWhole: {
      // A sum of this many terms is exact in f32, and one term more still shows in its square root.
      constexpr double kMostNonzeroTerms = 0x1p17;
      const double zeros = std::max(0.0, 1 - (kMostNonzeroTerms / terms));
      std::vector<Recipe> recipes;
      for (const DataRange integers : {DataRange{-2, 2}, DataRange{0, 2}, DataRange{-1, 1}}) {
        recipes.push_back({.reals = random.reals,
                           .integers = integers,
                           .whole = true,
                           .zeros = zeros,
                           .shapings = random.shapings});
      }
      recipes.push_back(random);
      return recipes;
    }
    case DataSet::kExtreme: {
      std::vector<Recipe> recipes;
      for (const double per_reduction : {0x1p-2, 0x1p-6, 0x1p-60}) {
        recipes.push_back(random);
        recipes.back().extremes = per_reduction / terms;
      }
      return recipes;
    }
  }
  HONE_UNREACHABLE();
}

std::vector<std::vector<Recipe>> MagnitudeRecipesFor(const Workload& workload,
                                                     const Recipe& random) {
  if (std::ranges::none_of(workload.tensors, IsScalable)) return {};
  // Intel's processors take over a hundred cycles for an operation on subnormal numbers, so a large
  // workload gets them only in its first rows.
  constexpr double kMostSlowOperations = 0x1p22;
  const double tiny_share =
      std::clamp(kMostSlowOperations / (CountAllOperations(workload) + 1), 0x1p-8, 1.0);
  const auto at = [&](Magnitude magnitude, double share = 1, bool scales_consts = true) {
    return Recipe{.reals = random.reals,
                  .integers = random.integers,
                  .magnitude = magnitude,
                  .scaled_share = share,
                  .scales_consts = scales_consts,
                  .shapings = random.shapings};
  };
  std::vector<std::vector<Recipe>> lists = {
      {at(Magnitude::kHuge), at(Magnitude::kVeryLarge), at(Magnitude::kLarge)},
      {at(Magnitude::kSubnormal, tiny_share), at(Magnitude::kSubnormal, tiny_share, false)}};
  if (std::ranges::any_of(workload.tensors,
                          [](const Tensor& t) { return t.stage && UsesExp(*t.stage->body); })) {
    lists.push_back({at(Magnitude::kExpUnderflow, tiny_share, false)});
  }
  return lists;
}

void DrawTensor(const Tensor& tensor, const Recipe& recipe, RandomBits& random, void* data) {
  if (recipe.real && recipe.real->contains(tensor.name)) {
    recipe.real->at(tensor.name).copy(static_cast<char*>(data), tensor.bytes());
    return;
  }
  const bool scales = recipe.magnitude != Magnitude::kOrdinary && IsScalable(tensor) &&
                      (recipe.scales_consts || tensor.role != Role::kConst);
  const auto shaping = recipe.shapings.find(tensor.name);
  if (!scales || recipe.scaled_share < 1) {
    shaping == recipe.shapings.end() ? DrawElements(tensor, tensor.elements(), recipe, random, data)
                                     : DrawShaped(tensor, shaping->second, recipe, random, data);
  }
  if (scales) {
    const double elements = std::ceil(recipe.scaled_share * static_cast<double>(tensor.elements()));
    DrawElements(tensor, static_cast<int64_t>(elements),
                 {.reals = RangeAt(recipe.magnitude, tensor.type, recipe.reals),
                  .magnitude = recipe.magnitude},
                 random, data);
  }
  // Each start that is out of order can give its segment all the terms, so there are only a few.
  const bool ascends = shaping != recipe.shapings.end() && shaping->second.ascends;
  const double few = 3 / (static_cast<double>(tensor.elements()) + 1);
  AddExtremes(tensor, ascends ? std::min(recipe.extremes, few) : recipe.extremes, random, data);
}

}  // namespace hone
