#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"

namespace hone {

// The number of an integer variable, which is an axis or a loop. It is small and non-negative.
using Var = int;

// An integer expression in canonical form: a constant plus a sum of multiples of atoms. Terms are
// sorted (variables first, by number), distinct and never zero, so equal sums compare equal.
// Callers keep constants and coefficients within 64 bits.
//
// A size is a number that is known only at the call. It is no variable: it is the same all through
// a kernel, has the same number in every stage and nest, and carries its own range.
class Index {
 public:
  // The part of a term that a coefficient multiplies: a variable, a size, or an operation on
  // other indices.
  struct Atom {
    // The last three kinds multiply and divide by sizes. products.h makes them.
    enum class Kind : uint8_t {
      kVar,
      kDiv,
      kMod,
      kMin,
      kMax,
      kSize,
      kProduct,
      kQuotient,
      kRemainder
    };
    Kind kind = Kind::kVar;
    Var var = 0;          // This is the number of a kVar or a kSize.
    int64_t divisor = 0;  // kDiv and kMod divide by this, which is at least 2.
    // This is the dividend, or the first of two operands. It is null for kVar and kSize.
    std::shared_ptr<const Index> left;
    std::shared_ptr<const Index> right;
    int32_t low = 0;  // These are the ends of a kSize's range.
    int32_t high = 0;

    bool IsExtreme() const { return kind == Kind::kMin || kind == Kind::kMax; }
    bool Uses(Var wanted) const;
    bool HasSizes() const;
    friend bool operator==(const Atom& a, const Atom& b);
  };
  struct Term {
    Atom atom;
    int64_t coefficient;
  };

  Index(int64_t constant = 0) : constant_(constant) {}  // NOLINT(google-explicit-constructor)
  static Index Of(Var var);
  // Returns a size, or its value if its range has only one.
  static Index OfSize(int size, int64_t low, int64_t high);
  // Returns the index of one term, whose atom must come from an existing index.
  static Index Of(const Term& term);
  // Returns `constant` plus the terms, which may be in any order. Their atoms must come from
  // existing indices.
  static Index Sum(int64_t constant, std::vector<Term> terms);

  int64_t constant() const { return constant_; }
  std::span<const Term> terms() const { return terms_; }
  std::optional<int64_t> AsConstant() const;

  // Returns how many terms the index has when it is written out, including those inside its atoms.
  // Most operations take time at least proportional to this.
  int64_t Size() const;

  // Returns whether its numbers are small enough that sums of their products fit in 64 bits.
  bool IsSmall() const;

  bool HasSizes() const;
  bool Uses(Var var) const;
  // Returns the variables that the index uses, sorted and distinct.
  std::vector<Var> Vars() const;

  // Returns how much the index grows when `var` grows by one, or nullopt if `var` occurs inside an
  // operation.
  std::optional<int64_t> Stride(Var var) const;

  // Replaces each variable for which `replacement` gives an index, all at once.
  Index Substitute(absl::FunctionRef<std::optional<Index>(Var)> replacement) const;
  Index Substitute(Var var, const Index& replacement) const;
  Index SubstituteSizes(absl::FunctionRef<std::optional<Index>(int)> replacement) const;

  // Each size counts as its greatest value.
  int64_t Evaluate(absl::FunctionRef<int64_t(Var)> value) const;

  // Without names of their own, the sizes are called size0, size1 and so on.
  using Namer = absl::FunctionRef<std::string(int)>;
  std::string ToString(Namer name) const;
  std::string ToString(Namer name, Namer size_name) const;

  // A sum puts `c*(x // c) + x % c`, and any multiple of it, back together as x.
  friend Index operator+(const Index& a, const Index& b);
  friend Index operator-(const Index& a, const Index& b);
  friend Index operator*(const Index& a, int64_t factor);
  friend bool operator==(const Index& a, const Index& b);
  // The order is total but arbitrary. It lets an index be the key of a map.
  friend bool operator<(const Index& a, const Index& b);

 private:
  // Merges each pair of terms that are the high and the low digit of one value, such as
  // `8*(x // 8)` and `x % 8`, until no such pair is left.
  void JoinDigits();

  int64_t constant_;
  std::vector<Term> terms_;
};

// These are Python's // and %, by any divisor but zero. Terms that the divisor divides move out of
// the atom, common factors cancel, and nested divisions merge: `(8*a + 2*b) // 4` is
// `2*a + b // 2`.
Index FloorDiv(const Index& a, int64_t divisor);
Index FloorMod(const Index& a, int64_t divisor);
Index Min(const Index& a, const Index& b);
Index Max(const Index& a, const Index& b);

// The inequality `slack >= 0`. An equality takes two conditions, and "c divides x" is written
// `-(x % c) >= 0`.
struct Condition {
  Index slack;

  static Condition AtMost(const Index& a, const Index& b) { return {b - a}; }
  static Condition Below(const Index& a, const Index& b) { return {b - a - 1}; }
  bool HasSizes() const { return slack.HasSizes(); }
  Condition Negated() const { return {Index(-1) - slack}; }

  friend bool operator==(const Condition&, const Condition&) = default;
};

}  // namespace hone
