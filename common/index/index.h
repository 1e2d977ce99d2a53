#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"

namespace hone {

// An integer variable: an axis or a loop. Small and non-negative.
using Var = int;

// An integer expression in canonical form: a constant plus a sum of multiples of atoms. Terms are
// sorted (variables first, by number), distinct and never zero, so equal sums compare equal.
// Callers keep constants and coefficients within 64 bits.
class Index {
 public:
  struct Atom {
    enum class Kind : uint8_t { kVar, kDiv, kMod, kMin, kMax };
    Kind kind = Kind::kVar;
    Var var = 0;                         // kVar.
    int64_t divisor = 0;                 // kDiv and kMod; at least 2.
    std::shared_ptr<const Index> left;   // All but kVar.
    std::shared_ptr<const Index> right;  // kMin and kMax.

    bool Uses(Var wanted) const;
    friend bool operator==(const Atom& a, const Atom& b);
  };
  struct Term {
    Atom atom;
    int64_t coefficient;
  };

  Index(int64_t constant = 0) : constant_(constant) {}  // NOLINT(google-explicit-constructor)
  static Index Of(Var var);
  static Index Of(const Term& term);  // The atom comes from an existing index.
  // Likewise, for terms in any order.
  static Index Sum(int64_t constant, std::vector<Term> terms);

  int64_t constant() const { return constant_; }
  std::span<const Term> terms() const { return terms_; }
  std::optional<int64_t> AsConstant() const;

  // How many terms the index has when it is written out, those inside its atoms included. Most
  // operations take at least that long.
  int64_t Size() const;

  bool Uses(Var var) const;
  std::vector<Var> Vars() const;  // Sorted and distinct.

  // How much the index grows when `var` grows by one; nothing if `var` occurs inside an atom.
  std::optional<int64_t> Stride(Var var) const;

  // Replaces each variable for which `replacement` gives an index, all at once.
  Index Substitute(absl::FunctionRef<std::optional<Index>(Var)> replacement) const;
  Index Substitute(Var var, const Index& replacement) const;

  int64_t Evaluate(absl::FunctionRef<int64_t(Var)> value) const;
  std::string ToString(absl::FunctionRef<std::string(Var)> name) const;

  // A sum puts `c*(x // c) + x % c`, and any multiple of it, back together as x.
  friend Index operator+(const Index& a, const Index& b);
  friend Index operator-(const Index& a, const Index& b);
  friend Index operator*(const Index& a, int64_t factor);
  friend bool operator==(const Index& a, const Index& b);
  friend bool operator<(const Index& a, const Index& b);  // Some total order, for maps.

 private:
  // Makes one term of two that are the high and the low digit of one value, while there are such.
  void JoinDigits();

  int64_t constant_;
  std::vector<Term> terms_;
};

// Python's // and %, by any divisor but zero. Terms that the divisor divides leave the atom, common
// factors cancel, and nested divisions merge.
Index FloorDiv(const Index& a, int64_t divisor);
Index FloorMod(const Index& a, int64_t divisor);
Index Min(const Index& a, const Index& b);
Index Max(const Index& a, const Index& b);

// The claim that `slack` is at least 0. Equality is two of these; divisibility is -(x % c) >= 0.
struct Condition {
  Index slack;

  static Condition AtMost(const Index& a, const Index& b) { return {b - a}; }
  static Condition Below(const Index& a, const Index& b) { return {b - a - 1}; }
  Condition Negated() const { return {Index(-1) - slack}; }

  friend bool operator==(const Condition&, const Condition&) = default;
};

}  // namespace hone
