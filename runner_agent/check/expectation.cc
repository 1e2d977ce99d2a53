#include "runner_agent/check/expectation.h"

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

// Keeps the worst of any number of disputes.
class WorstDisputes {
 public:
  void Add(Dispute dispute) {
    if (std::isnan(dispute.severity)) dispute.severity = std::numeric_limits<double>::infinity();
    if (dispute.severity <= mildest_kept_) return;
    disputes_.push_back(dispute);
    if (disputes_.size() == 4 * Expectation::kMostDisputes) Trim();
  }

  std::vector<Dispute> Take() && {
    Trim();
    return std::move(disputes_);
  }

 private:
  void Trim() {
    std::ranges::stable_sort(disputes_, std::greater(), &Dispute::severity);
    if (disputes_.size() < Expectation::kMostDisputes) return;
    disputes_.resize(Expectation::kMostDisputes);
    mildest_kept_ = disputes_.back().severity;
  }

  std::vector<Dispute> disputes_;
  double mildest_kept_ = -1;
};

// A run of a tensor's elements.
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

// Has no branches, so that loops over it become vector code. Nothing is close to an infinity.
template <typename T>
int IsClose(T actual, T expected, T absolute, T relative) {
  return int{actual == expected} | (int{std::isnan(actual)} & int{std::isnan(expected)}) |
         int{std::abs(actual - expected) < absolute + (relative * std::abs(expected))};
}

template <typename T>
bool AllClose(const Slab& actual, const Slab& expected, const Closeness& closeness) {
  const auto absolute = static_cast<T>(closeness.absolute);
  const auto relative = static_cast<T>(closeness.relative);
  int close = 0;
  for (int i = 0; i < actual.count; ++i) {
    close += IsClose(actual.As<T>()[i], expected.As<T>()[i], absolute, relative);
  }
  return close == actual.count;
}

class CopiedOutput final : public Expectation {
 public:
  CopiedOutput(const Tensor& tensor, const void* data, Closeness closeness)
      : type_(tensor.type),
        elements_(tensor.elements()),
        closeness_(closeness),
        copy_(static_cast<const char*>(data), static_cast<const char*>(data) + tensor.bytes()) {}

  std::vector<Dispute> Compare(const void* data) const override {
    WorstDisputes worst;
    for (int64_t first = 0; first < elements_; first += kSlabElements) {
      const Slab actual = SlabAt(type_, data, elements_, first);
      const Slab expected = SlabAt(type_, copy_.data(), elements_, first);
      if (actual.bytes() == expected.bytes() ||
          (type_ == Type::kF32 && AllClose<float>(actual, expected, closeness_)) ||
          (type_ == Type::kF64 && AllClose<double>(actual, expected, closeness_))) {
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
                   WorstDisputes& worst) const {
    const int64_t size = SizeOf(type_);
    for (int i = 0; i < actual.count; ++i) {
      if (std::memcmp(actual.data + (i * size), expected.data + (i * size), size) == 0) continue;
      const double a = LoadScalar(actual.data, type_, i).AsDouble();
      const double b = LoadScalar(expected.data, type_, i).AsDouble();
      if (IsFloat(type_) && IsClose(a, b, closeness_.absolute, closeness_.relative) != 0) continue;
      worst.Add({first + i, 1, std::abs(a - b) / (std::abs(b) + closeness_.scale)});
    }
  }

  Type type_;
  int64_t elements_;
  Closeness closeness_;
  std::vector<char> copy_;
};

// Weights differ by position, so that exchanged elements change the sum.
struct WeightedSum {
  double sum = 0;
  double magnitude = 0;
};

constexpr double WeightAt(int i) { return 1 + (static_cast<double>(i) / kSlabElements); }

// NaN and each infinity stand for a large number of their own, and so hide no other element.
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
  // Halving adds up in an order that vector code can keep.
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

class SummarisedOutput final : public Expectation {
 public:
  SummarisedOutput(const Tensor& tensor, const void* data, Closeness closeness)
      : type_(tensor.type), elements_(tensor.elements()), closeness_(closeness) {
    slabs_.reserve(CeilDiv(elements_, kSlabElements));
    for (int64_t first = 0; first < elements_; first += kSlabElements) {
      const Slab slab = SlabAt(type_, data, elements_, first);
      slabs_.push_back({HashOf(slab), SumOf(slab, closeness_.scale).sum});
    }
  }

  std::vector<Dispute> Compare(const void* data) const override {
    WorstDisputes worst;
    for (int64_t first = 0; first < elements_; first += kSlabElements) {
      const Slab slab = SlabAt(type_, data, elements_, first);
      const SlabSummary& expected = slabs_[first / kSlabElements];
      if (HashOf(slab) == expected.hash) continue;
      const WeightedSum actual = SumOf(slab, closeness_.scale);
      const double difference = std::abs(actual.sum - expected.sum);
      // Rounding errors have either sign, and so add up as the root of their number.
      const double close =
          ((closeness_.absolute * slab.count) + (closeness_.relative * actual.magnitude)) /
          std::sqrt(slab.count);
      if (IsFloat(type_) && difference <= close) continue;
      worst.Add(
          {first, slab.count, difference / (actual.magnitude + (closeness_.scale * slab.count))});
    }
    return std::move(worst).Take();
  }

  std::optional<Scalar> At(int64_t /*element*/) const override { return std::nullopt; }

 private:
  static size_t HashOf(const Slab& slab) { return absl::Hash<absl::string_view>()(slab.bytes()); }

  Type type_;
  int64_t elements_;
  Closeness closeness_;
  std::vector<SlabSummary> slabs_;
};

}  // namespace

std::unique_ptr<Expectation> Expectation::Of(const Tensor& tensor, const void* data,
                                             Closeness closeness, int64_t most_bytes_to_copy) {
  if (tensor.bytes() <= most_bytes_to_copy) {
    return std::make_unique<CopiedOutput>(tensor, data, closeness);
  }
  return std::make_unique<SummarisedOutput>(tensor, data, closeness);
}

int64_t Expectation::BytesFor(const Tensor& tensor) {
  if (tensor.bytes() <= kMostBytesToCopy) return tensor.bytes();
  return CeilDiv(tensor.elements(), kSlabElements) * int64_t{sizeof(SlabSummary)};
}

}  // namespace hone
