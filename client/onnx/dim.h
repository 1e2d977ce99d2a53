#pragma once

#include <compare>
#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "client/onnx/import.h"
#include "common/index/facts.h"

namespace hone::importer {

// Holds the symbolic dimensions of a model that are sizes, and what its nodes require of them.
struct SizeTable {
  // They have the workload's names. Here a size is `decided_by` the id of a value.
  std::vector<Size> sizes;
  std::vector<std::string> names;  // These are the model's own.
  std::vector<SizeCheck> checks;
  std::string node;  // A message calls the node that is being imported this.
};

// A Dim is a whole number that may depend on sizes, such as an extent. It serves wherever an
// int64_t does. What needs its value, and it has none, refuses the node and names the dimension.
//
// Two Dims are equal only if they are at all sizes, so a size is never equal to 1. Their order must
// be the same at all sizes.
class Dim {
 public:
  Dim(int64_t number = 0) : index_(number) {}  // NOLINT(google-explicit-constructor)
  Dim(const Index& index, SizeTable* table);

  operator int64_t() const;  // NOLINT(google-explicit-constructor)

  bool fixed() const { return table_ == nullptr; }
  const Index& index() const { return index_; }
  SizeTable* table() const { return table_; }
  Range range() const;
  std::string text() const;  // It can be an operand of anything.

  // Returns the words that tell the user which dimensions to fix, so that this becomes a number.
  std::string Advice() const;

  // Refuses the node that is being imported, since it needs this to be a number.
  [[noreturn]] void Refuse() const;

  // Returns whether this is below `other` at all sizes, or at none. Refuses the node otherwise.
  bool Below(const Dim& other) const;

  Dim& operator+=(const Dim& other) { return *this = Apply(Op::kAdd, *this, other); }
  Dim& operator*=(const Dim& other) { return *this = Apply(Op::kMul, *this, other); }

  // `op` is kAdd, kSub, kMul, kFloorDiv, kFloorMod, kMin or kMax. A size divides only what it is a
  // factor of.
  static Dim Apply(Op op, const Dim& a, const Dim& b);

 private:
  Index index_;
  SizeTable* table_ = nullptr;
};

// The operators take a Dim and an integer as they are, so that neither is converted to the other.
template <typename T>
concept Whole = std::same_as<T, Dim> || std::integral<T>;
template <typename A, typename B>
concept WithDim = Whole<A> && Whole<B> && (std::same_as<A, Dim> || std::same_as<B, Dim>);

// clang-format off
template <Whole A, WithDim<A> B> Dim operator+(const A& a, const B& b) { return Dim::Apply(Op::kAdd, a, b); }
template <Whole A, WithDim<A> B> Dim operator-(const A& a, const B& b) { return Dim::Apply(Op::kSub, a, b); }
template <Whole A, WithDim<A> B> Dim operator*(const A& a, const B& b) { return Dim::Apply(Op::kMul, a, b); }
template <Whole A, WithDim<A> B> Dim operator/(const A& a, const B& b) { return Dim::Apply(Op::kFloorDiv, a, b); }
template <Whole A, WithDim<A> B> Dim operator%(const A& a, const B& b) { return Dim::Apply(Op::kFloorMod, a, b); }
template <Whole A, WithDim<A> B> bool operator==(const A& a, const B& b) { return Dim(a).index() == Dim(b).index(); }
template <Whole A, WithDim<A> B> bool operator!=(const A& a, const B& b) { return !(a == b); }
template <Whole A, WithDim<A> B> bool operator<(const A& a, const B& b) { return Dim(a).Below(b); }
template <Whole A, WithDim<A> B> bool operator>(const A& a, const B& b) { return Dim(b).Below(a); }
template <Whole A, WithDim<A> B> bool operator<=(const A& a, const B& b) { return !(a > b); }
template <Whole A, WithDim<A> B> bool operator>=(const A& a, const B& b) { return !(a < b); }
// clang-format on

inline Dim operator-(const Dim& a) { return 0 - a; }
inline Dim Least(const Dim& a, const Dim& b) { return Dim::Apply(Op::kMin, a, b); }
inline Dim Greatest(const Dim& a, const Dim& b) { return Dim::Apply(Op::kMax, a, b); }
inline Dim Ceiling(const Dim& a, int64_t divisor) { return -(-a / divisor); }

// Returns whether `a` is at most `b` at all sizes.
bool NeverAbove(const Dim& a, const Dim& b);

// Returns whether two extents that a node needs to be equal can be. If that depends on the sizes,
// each run will check it. An extent that is a number cannot be kept equal to one that is not.
bool Agree(const Dim& a, const Dim& b);

// These are absl::StrCat and absl::Substitute, and also take a Dim.
inline std::string AsText(const Dim& dim) { return dim.text(); }
template <typename T>
const T& AsText(const T& other) {
  return other;
}
template <typename... Args>
std::string Cat(const Args&... args) {
  return absl::StrCat(AsText(args)...);
}
template <typename... Args>
std::string Format(absl::string_view format, const Args&... args) {
  return absl::Substitute(format, AsText(args)...);
}

}  // namespace hone::importer
