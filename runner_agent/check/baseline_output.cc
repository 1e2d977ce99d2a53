#include "runner_agent/check/baseline_output.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>

#include "absl/hash/hash.h"
#include "absl/strings/string_view.h"
#include "common/base/arithmetic.h"

namespace hone {
namespace {

constexpr int kSlabElements = 256;

// Keeps the worst of any number of mismatches.
class WorstMismatches {
 public:
  void Add(Mismatch mismatch) {
    if (std::isnan(mismatch.severity)) mismatch.severity = std::numeric_limits<double>::infinity();
    if (mismatch.severity <= mildest_kept_) return;
    mismatches_.push_back(mismatch);
    if (mismatches_.size() == 4 * BaselineOutput::kMostMismatches) Trim();
  }

  std::vector<Mismatch> Take() && {
    Trim();
    return std::move(mismatches_);
  }

 private:
  void Trim() {
    std::ranges::stable_sort(mismatches_, std::greater(), &Mismatch::severity);
    if (mismatches_.size() < BaselineOutput::kMostMismatches) return;
    mismatches_.resize(BaselineOutput::kMostMismatches);
    mildest_kept_ = mismatches_.back().severity;
  }

  std::vector<Mismatch> mismatches_;
  double mildest_kept_ = -1;
};

// A slab is a run of up to kSlabElements consecutive elements of a tensor.
struct Slab {
  Type type;
  const char* data;
  int count;

  absl::string_view bytes() const { return {data, static_cast<size_t>(count) * SizeOf(type)}; }
  template <typename T>
  const T* As() const {
    return reinterpret_cast<const T*>(data);
  }
};

Slab SlabAt(Type type, const void* data, int64_t elements, int64_t first) {
  return {type, static_cast<const char*>(data) + (first * SizeOf(type)),
          static_cast<int>(std::min<int64_t>(kSlabElements, elements - first))};
}

// This has no branches, so that loops over it become vector code. Nothing is close to an infinity.
template <typename T>
int IsClose(T actual, T expected, T absolute, T relative) {
  return int{actual == expected} | (int{std::isnan(actual)} & int{std::isnan(expected)}) |
         int{std::abs(actual - expected) < absolute + (relative * std::abs(expected))};
}

template <typename T>
bool AllClose(const Slab& actual, const Slab& expected, const Tolerance& tolerance) {
  const auto absolute = static_cast<T>(tolerance.absolute);
  const auto relative = static_cast<T>(tolerance.relative);
  int close = 0;
  for (int i = 0; i < actual.count; ++i) {
    close += IsClose(actual.As<T>()[i], expected.As<T>()[i], absolute, relative);
  }
  return close == actual.count;
}

class CopiedOutput final : public BaselineOutput {
 public:
  CopiedOutput(const Tensor& tensor, const void* data, Tolerance tolerance)
      : type_(tensor.type),
        elements_(tensor.elements()),
        tolerance_(tolerance),
        copy_(static_cast<const char*>(data), static_cast<const char*>(data) + tensor.bytes()) {}

  std::vector<Mismatch> Compare(const void* data) const override {
    WorstMismatches worst;
    for (int64_t first = 0; first < elements_; first += kSlabElements) {
      const Slab actual = SlabAt(type_, data, elements_, first);
      const Slab expected = SlabAt(type_, copy_.data(), elements_, first);
      if (actual.bytes() == expected.bytes() ||
          (type_ == Type::kF32 && AllClose<float>(actual, expected, tolerance_)) ||
          (type_ == Type::kF64 && AllClose<double>(actual, expected, tolerance_))) {
        continue;
      }
      AddElements(actual, expected, first, worst);
    }
    return std::move(worst).Take();
  }

  std::optional<Scalar> At(int64_t element) const override {
    return LoadScalar(copy_.data(), type_, element);
  }

 private:
  void AddElements(const Slab& actual, const Slab& expected, int64_t first,
                   WorstMismatches& worst) const {
    const int64_t size = SizeOf(type_);
    for (int i = 0; i < actual.count; ++i) {
      if (std::memcmp(actual.data + (i * size), expected.data + (i * size), size) == 0) continue;
      const double a = LoadScalar(actual.data, type_, i).AsDouble();
      const double b = LoadScalar(expected.data, type_, i).AsDouble();
      if (IsFloat(type_) && IsClose(a, b, tolerance_.absolute, tolerance_.relative) != 0) continue;
      worst.Add({first + i, 1, std::abs(a - b) / (std::abs(b) + tolerance_.scale)});
    }
  }

  Type type_;
  int64_t elements_;
  Tolerance tolerance_;
  std::vector<char> copy_;
};

// The weights differ by position, so that exchanging two elements changes the sum.
struct WeightedSum {
  double sum = 0;
  double magnitude = 0;
};

constexpr double WeightAt(int i) { return 1 + (static_cast<double>(i) / kSlabElements); }

// Replaces NaN and each infinity by a large number of its own, so that they do not hide the other
// elements of a sum.
template <typename T>
T Finite(T value, T scale) {
  const T large = std::copysign(61 * scale, value);
  const T nan = 37 * scale;
  const T stand_in = std::isnan(value) ? nan : large;
  return std::abs(value) == std::numeric_limits<T>::infinity() || std::isnan(value) ? stand_in
                                                                                    : value;
}

WeightedSum SumOf(const Slab& slab, double scale) {
  std::array<double, kSlabElements> values = {};
  if (slab.type == Type::kF32) {
    const auto narrow_scale = static_cast<float>(scale);
    for (int i = 0; i < slab.count; ++i) values[i] = Finite(slab.As<float>()[i], narrow_scale);
  } else {
    for (int i = 0; i < slab.count; ++i) {
      values[i] = Finite(LoadScalar(slab.data, slab.type, i).AsDouble(), scale);
    }
  }
  // Adding halves to each other is an order that vector code can keep.
  constexpr int kHalf = kSlabElements / 2;
  std::array<double, kHalf> sums;
  std::array<double, kHalf> magnitudes;
  for (int i = 0; i < kHalf; ++i) {
    const double first = WeightAt(i) * values[i];
    const double second = WeightAt(i + kHalf) * values[i + kHalf];
    sums[i] = first + second;
    magnitudes[i] = std::abs(first) + std::abs(second);
  }
  for (int width = kHalf / 2; width > 0; width /= 2) {
    for (int i = 0; i < width; ++i) {
      sums[i] += sums[i + width];
      magnitudes[i] += magnitudes[i + width];
    }
  }
  return {sums[0], magnitudes[0]};
}

struct SlabSummary {
  size_t hash;
  double sum;
};

class SummarisedOutput final : public BaselineOutput {
 public:
  SummarisedOutput(const Tensor& tensor, const void* data, Tolerance tolerance)
      : type_(tensor.type), elements_(tensor.elements()), tolerance_(tolerance) {
    slabs_.reserve(CeilDiv(elements_, kSlabElements));
    for (int64_t first = 0; first < elements_; first += kSlabElements) {
      const Slab slab = SlabAt(type_, data, elements_, first);
      slabs_.push_back({HashOf(slab), SumOf(slab, tolerance_.scale).sum});
    }
  }

  std::vector<Mismatch> Compare(const void* data) const override {
    WorstMismatches worst;
    for (int64_t first = 0; first < elements_; first += kSlabElements) {
      const Slab slab = SlabAt(type_, data, elements_, first);
      const SlabSummary& expected = slabs_[first / kSlabElements];
      if (HashOf(slab) == expected.hash) continue;
      const WeightedSum actual = SumOf(slab, tolerance_.scale);
      const double difference = std::abs(actual.sum - expected.sum);
      // Rounding errors have either sign, so their sum grows as the square root of their number.
      const double close =
          ((tolerance_.absolute * slab.count) + (tolerance_.relative * actual.magnitude)) /
          std::sqrt(slab.count);
      if (IsFloat(type_) && difference <= close) continue;
      worst.Add(
          {first, slab.count, difference / (actual.magnitude + (tolerance_.scale * slab.count))});
    }
    return std::move(worst).Take();
  }

  std::optional<Scalar> At(int64_t /*element*/) const override { return std::nullopt; }

 private:
  static size_t HashOf(const Slab& slab) { return absl::Hash<absl::string_view>()(slab.bytes()); }

  Type type_;
  int64_t elements_;
  Tolerance tolerance_;
  std::vector<SlabSummary> slabs_;
};

}  // namespace

std::unique_ptr<BaselineOutput> BaselineOutput::Of(const Tensor& tensor, const void* data,
                                                   Tolerance tolerance,
                                                   int64_t most_bytes_to_copy) {
  if (tensor.bytes() <= most_bytes_to_copy) {
    return std::make_unique<CopiedOutput>(tensor, data, tolerance);
  }
  return std::make_unique<SummarisedOutput>(tensor, data, tolerance);
}

int64_t BaselineOutput::BytesFor(const Tensor& tensor) {
  if (tensor.bytes() <= kMostBytesToCopy) return tensor.bytes();
  return CeilDiv(tensor.elements(), kSlabElements) * int64_t{sizeof(SlabSummary)};
}

}  // namespace hone
