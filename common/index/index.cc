#include "common/index/index.h"

#include <algorithm>
#include <compare>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/arithmetic.h"
#include "common/base/check.h"
#include "common/index/products.h"

namespace hone {
namespace {

using Atom = Index::Atom;
using Kind = Index::Atom::Kind;
using Term = Index::Term;
// It is given each variable and each size.
using Replacement = absl::FunctionRef<std::optional<Index>(const Atom&)>;

std::strong_ordering Compare(const Index& a, const Index& b);

std::strong_ordering Compare(const Atom& a, const Atom& b) {
  if (a.kind != b.kind) return a.kind <=> b.kind;
  if (!a.left) return a.var <=> b.var;
  if (a.divisor != b.divisor) return a.divisor <=> b.divisor;
  const auto order = Compare(*a.left, *b.left);
  return std::is_neq(order) || !a.right ? order : Compare(*a.right, *b.right);
}

std::strong_ordering Compare(const Index& a, const Index& b) {
  if (&a == &b) return std::strong_ordering::equal;
  if (a.terms().size() != b.terms().size()) return a.terms().size() <=> b.terms().size();
  for (size_t i = 0; i < a.terms().size(); ++i) {
    const Term& x = a.terms()[i];
    const Term& y = b.terms()[i];
    if (x.coefficient != y.coefficient) return x.coefficient <=> y.coefficient;
    if (const auto order = Compare(x.atom, y.atom); std::is_neq(order)) return order;
  }
  return a.constant() <=> b.constant();
}

// Returns the terms of a + b*factor. Both inputs are sorted, and so is the result.
std::vector<Term> Merge(std::span<const Term> a, std::span<const Term> b, int64_t factor) {
  std::vector<Term> sum;
  sum.reserve(a.size() + b.size());
  size_t next = 0;
  for (const Term& term : b) {
    while (next < a.size() && std::is_lt(Compare(a[next].atom, term.atom)))
      sum.push_back(a[next++]);
    int64_t coefficient = term.coefficient * factor;
    if (next < a.size() && a[next].atom == term.atom) coefficient += a[next++].coefficient;
    if (coefficient != 0) sum.push_back({term.atom, coefficient});
  }
  const std::span<const Term> rest = a.subspan(next);
  sum.insert(sum.end(), rest.begin(), rest.end());
  return sum;
}

std::optional<int64_t> CheckedProduct(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) return std::nullopt;
  return product;
}

Index Divided(Kind kind, Index dividend, int64_t divisor) {
  return Index::Of({{kind, 0, divisor, std::make_shared<const Index>(std::move(dividend))}, 1});
}

// A dividend written as whole*divisor + scale*reduced + offset, where 0 <= offset < scale and
// `scale` divides the divisor. No factor of divisor/scale divides every coefficient of `reduced`.
struct Dividend {
  Index whole;
  Index reduced;
  int64_t scale;
  int64_t offset;
};

Dividend Reduce(const Index& a, int64_t divisor) {
  std::vector<Term> whole;
  std::vector<Term> rest;
  int64_t scale = divisor;
  for (const Term& term : a.terms()) {
    if (term.coefficient % divisor == 0) {
      whole.push_back({term.atom, term.coefficient / divisor});
    } else {
      rest.push_back(term);
      scale = std::gcd(scale, term.coefficient);
    }
  }
  for (Term& term : rest) term.coefficient /= scale;
  const int64_t remainder = FloorMod(a.constant(), divisor);
  return {Index::Sum(FloorDiv(a.constant(), divisor), std::move(whole)),
          Index::Sum(remainder / scale, std::move(rest)), scale, remainder % scale};
}

// Returns `index` minus `atom` if that is a constant, and otherwise nullopt.
std::optional<int64_t> OffsetFrom(const Index& index, const Atom& atom) {
  if (index.terms().size() != 1) return std::nullopt;
  const Term& term = index.terms()[0];
  if (term.coefficient != 1 || term.atom != atom) return std::nullopt;
  return index.constant();
}

// Given that `low` is x % c, returns c*high + low as one value if `high` holds the next digits of
// x, and otherwise nullopt.
std::optional<Index> Join(const Atom& high, const Atom& low) {
  const int64_t base = low.divisor;
  const Index above = FloorDiv(*low.left, base);
  if (high.kind == Kind::kMod) {
    const std::optional<int64_t> both = CheckedProduct(base, high.divisor);
    if (both && above == *high.left) return FloorMod(*low.left, *both);
    return std::nullopt;
  }
  if (const auto offset = OffsetFrom(above, high)) return *low.left - *offset * base;
  if (high.divisor != base) return std::nullopt;
  if (OffsetFrom(FloorMod(*high.left, base), low) == 0) return *high.left;
  return std::nullopt;
}

Index Extreme(Kind kind, const Index& a, const Index& b) {
  if (const auto gap = (a - b).AsConstant()) return (*gap < 0) == (kind == Kind::kMin) ? a : b;
  std::vector<Term> shared;
  for (const Term& x : a.terms()) {
    for (const Term& y : b.terms()) {
      if (x.coefficient == y.coefficient && x.atom == y.atom) shared.push_back(x);
    }
  }
  const Index common = Index::Sum(0, std::move(shared));
  auto left = std::make_shared<const Index>(a - common);
  auto right = std::make_shared<const Index>(b - common);
  if (*left < *right) std::swap(left, right);
  return common + Index::Of({{kind, 0, 0, std::move(left), std::move(right)}, 1});
}

Index Combine(Kind kind, const Index& a, const Index& b) {
  if (kind == Kind::kProduct) return Product(a, b);
  if (kind == Kind::kQuotient) return Quotient(a, b);
  return kind == Kind::kRemainder ? Remainder(a, b) : Extreme(kind, a, b);
}

// Both overloads return nullopt if no variable is replaced, so that untouched atoms stay shared.
std::optional<Index> Replace(const Index& index, Replacement replacement);

std::optional<Index> Replace(const Atom& atom, Replacement replacement) {
  if (!atom.left) return replacement(atom);
  const std::optional<Index> left = Replace(*atom.left, replacement);
  if (!atom.right) {
    if (!left) return std::nullopt;
    return atom.kind == Kind::kDiv ? FloorDiv(*left, atom.divisor) : FloorMod(*left, atom.divisor);
  }
  const std::optional<Index> right = Replace(*atom.right, replacement);
  if (!left && !right) return std::nullopt;
  return Combine(atom.kind, left ? *left : *atom.left, right ? *right : *atom.right);
}

std::optional<Index> Replace(const Index& index, Replacement replacement) {
  std::vector<Term> terms;
  int64_t constant = index.constant();
  bool changed = false;
  for (const Term& term : index.terms()) {
    const std::optional<Index> value = Replace(term.atom, replacement);
    if (!value) {
      if (changed) terms.push_back(term);
      continue;
    }
    if (!changed) {
      terms.reserve(2 * index.terms().size() + value->terms().size());
      terms.assign(index.terms().data(), &term);
      changed = true;
    }
    constant += value->constant() * term.coefficient;
    for (const Term& part : value->terms()) {
      terms.push_back({part.atom, part.coefficient * term.coefficient});
    }
  }
  if (!changed) return std::nullopt;
  return Index::Sum(constant, std::move(terms));
}

void CollectVars(const Index& index, std::vector<Var>& vars) {
  for (const Term& term : index.terms()) {
    if (term.atom.kind == Kind::kVar) vars.push_back(term.atom.var);
    if (term.atom.left) CollectVars(*term.atom.left, vars);
    if (term.atom.right) CollectVars(*term.atom.right, vars);
  }
}

int64_t ValueOf(const Atom& atom, absl::FunctionRef<int64_t(Var)> value) {
  switch (atom.kind) {
    case Kind::kVar:
      return value(atom.var);
    case Kind::kDiv:
      return FloorDiv(atom.left->Evaluate(value), atom.divisor);
    case Kind::kMod:
      return FloorMod(atom.left->Evaluate(value), atom.divisor);
    case Kind::kSize:
      return atom.high;
    default:
      return Combine(atom.kind, atom.left->Evaluate(value), atom.right->Evaluate(value)).constant();
  }
}

// Returns the atom as text. `bare` says that no sign or factor stands before it, so that it needs
// no parentheses.
std::string AtomText(const Atom& atom, bool bare, Index::Namer name, Index::Namer size_name) {
  if (!atom.left) return (atom.kind == Kind::kVar ? name : size_name)(atom.var);
  std::string left = atom.left->ToString(name, size_name);
  std::string right =
      atom.right ? atom.right->ToString(name, size_name) : absl::StrCat(atom.divisor);
  if (atom.IsExtreme()) {
    return absl::StrCat(atom.kind == Kind::kMin ? "min(" : "max(", left, ", ", right, ")");
  }
  if (left.find_first_of(" -") != std::string::npos) left = absl::StrCat("(", left, ")");
  if (right.find_first_of(" -*") != std::string::npos) right = absl::StrCat("(", right, ")");
  if (atom.kind == Kind::kProduct) return absl::StrCat(left, "*", right);
  const bool divides = atom.kind == Kind::kDiv || atom.kind == Kind::kQuotient;
  return absl::StrCat(bare ? "" : "(", left, divides ? " // " : " % ", right, bare ? "" : ")");
}

}  // namespace

bool Index::Atom::Uses(Var wanted) const {
  if (!left) return kind == Kind::kVar && var == wanted;
  return left->Uses(wanted) || (right && right->Uses(wanted));
}

bool Index::Atom::HasSizes() const {
  return kind >= Kind::kSize || (left && left->HasSizes()) || (right && right->HasSizes());
}

bool operator==(const Atom& a, const Atom& b) { return std::is_eq(Compare(a, b)); }

Index Index::Of(Var var) { return Of(Term{{Kind::kVar, var}, 1}); }

Index Index::OfSize(int size, int64_t low, int64_t high) {
  if (low == high) return low;
  return Of(Term{{.kind = Kind::kSize,
                  .var = size,
                  .low = static_cast<int32_t>(low),
                  .high = static_cast<int32_t>(high)},
                 1});
}

Index Index::Of(const Term& term) {
  Index index;
  if (term.coefficient != 0) index.terms_.push_back(term);
  return index;
}

Index Index::Sum(int64_t constant, std::vector<Term> terms) {
  const auto before = [](const Term& a, const Term& b) {
    return std::is_lt(Compare(a.atom, b.atom));
  };
  if (!std::is_sorted(terms.begin(), terms.end(), before)) {
    std::sort(terms.begin(), terms.end(), before);
  }
  for (size_t i = 1; i < terms.size(); ++i) {
    if (terms[i].atom == terms[i - 1].atom) {
      terms[i].coefficient += std::exchange(terms[i - 1].coefficient, 0);
    }
  }
  std::erase_if(terms, [](const Term& term) { return term.coefficient == 0; });
  Index sum(constant);
  sum.terms_ = std::move(terms);
  sum.JoinDigits();
  return sum;
}

void Index::JoinDigits() {
  for (const Term& low : terms_) {
    if (low.atom.kind != Kind::kMod) continue;
    for (const Term& high : terms_) {
      if (high.atom.divisor == 0 ||
          high.coefficient != CheckedProduct(low.coefficient, low.atom.divisor)) {
        continue;
      }
      const std::optional<Index> joined = Join(high.atom, low.atom);
      if (!joined) continue;
      Index rest(constant_);
      for (const Term& term : terms_) {
        if (&term != &low && &term != &high) rest.terms_.push_back(term);
      }
      *this = rest + *joined * low.coefficient;
      return;
    }
  }
}

std::optional<int64_t> Index::AsConstant() const {
  if (!terms_.empty()) return std::nullopt;
  return constant_;
}

int64_t Index::Size() const {
  int64_t size = 0;
  for (const auto& [atom, coefficient] : terms_) {
    size += 1 + (atom.left ? atom.left->Size() : 0) + (atom.right ? atom.right->Size() : 0);
  }
  return size;
}

bool Index::IsSmall() const {
  constexpr int64_t kLimit = int64_t{1} << 30;
  const auto small = [](int64_t number) { return -kLimit < number && number < kLimit; };
  return small(constant_) && std::ranges::all_of(terms_, [&](const Term& term) {
           return small(term.coefficient) && small(term.atom.divisor);
         });
}

bool Index::HasSizes() const {
  return std::ranges::any_of(terms_, [](const Term& term) { return term.atom.HasSizes(); });
}

bool Index::Uses(Var var) const {
  return std::ranges::any_of(terms_, [var](const Term& term) { return term.atom.Uses(var); });
}

std::vector<Var> Index::Vars() const {
  std::vector<Var> vars;
  vars.reserve(terms_.size());
  CollectVars(*this, vars);
  std::sort(vars.begin(), vars.end());
  vars.erase(std::unique(vars.begin(), vars.end()), vars.end());
  return vars;
}

std::optional<int64_t> Index::Stride(Var var) const {
  int64_t stride = 0;
  for (const Term& term : terms_) {
    if (!term.atom.Uses(var)) continue;
    if (term.atom.kind != Kind::kVar) return std::nullopt;
    stride = term.coefficient;
  }
  return stride;
}

Index Index::Substitute(absl::FunctionRef<std::optional<Index>(Var)> replacement) const {
  std::optional<Index> replaced = Replace(*this, [&](const Atom& atom) {
    return atom.kind == Kind::kVar ? replacement(atom.var) : std::nullopt;
  });
  if (!replaced) return *this;
  return *std::move(replaced);
}

Index Index::SubstituteSizes(absl::FunctionRef<std::optional<Index>(int)> replacement) const {
  const auto of_size = [&](const Atom& atom) {
    return atom.kind == Kind::kSize ? replacement(atom.var) : std::nullopt;
  };
  return Replace(*this, of_size).value_or(*this);
}

Index Index::Substitute(Var var, const Index& replacement) const {
  return Substitute([&](Var found) -> std::optional<Index> {
    if (found != var) return std::nullopt;
    return replacement;
  });
}

int64_t Index::Evaluate(absl::FunctionRef<int64_t(Var)> value) const {
  int64_t sum = constant_;
  for (const Term& term : terms_) sum += term.coefficient * ValueOf(term.atom, value);
  return sum;
}

std::string Index::ToString(Namer name) const {
  return ToString(name, [](int size) { return absl::StrCat("size", size); });
}

std::string Index::ToString(Namer name, Namer size_name) const {
  std::string text;
  const auto append_sign = [&text](int64_t number) {
    if (text.empty()) {
      if (number < 0) text = "-";
    } else {
      text += number < 0 ? " - " : " + ";
    }
    return number < 0 ? -static_cast<uint64_t>(number) : static_cast<uint64_t>(number);
  };
  for (const Term& term : terms_) {
    const uint64_t size = append_sign(term.coefficient);
    if (size != 1) absl::StrAppend(&text, size, "*");
    text += AtomText(term.atom, size == 1 && text != "-", name, size_name);
  }
  if (constant_ != 0 || terms_.empty()) {
    const uint64_t size = append_sign(constant_);
    absl::StrAppend(&text, size);
  }
  return text;
}

Index operator+(const Index& a, const Index& b) {
  Index sum(a.constant_ + b.constant_);
  sum.terms_ = Merge(a.terms_, b.terms_, 1);
  sum.JoinDigits();
  return sum;
}

Index operator-(const Index& a, const Index& b) {
  Index difference(a.constant_ - b.constant_);
  difference.terms_ = Merge(a.terms_, b.terms_, -1);
  difference.JoinDigits();
  return difference;
}

Index operator*(const Index& a, int64_t factor) {
  if (factor == 0) return 0;
  Index product = a;
  product.constant_ *= factor;
  for (Term& term : product.terms_) term.coefficient *= factor;
  return product;
}

bool operator==(const Index& a, const Index& b) { return std::is_eq(Compare(a, b)); }
bool operator<(const Index& a, const Index& b) { return std::is_lt(Compare(a, b)); }

Index FloorDiv(const Index& a, int64_t divisor) {
  HONE_CHECK(divisor != 0);
  if (divisor < 0) return FloorDiv(a * -1, -divisor);
  if (divisor == 1) return a;
  Dividend parts = Reduce(a, divisor);
  divisor /= parts.scale;
  if (divisor == 1) return std::move(parts.whole);
  const Term& first = parts.reduced.terms()[0];
  if (parts.reduced.terms().size() == 1 && first.atom.kind == Kind::kDiv &&
      first.coefficient == 1) {
    if (const auto both = CheckedProduct(first.atom.divisor, divisor)) {
      const int64_t offset = parts.reduced.constant() * first.atom.divisor;
      return parts.whole + FloorDiv(*first.atom.left + offset, *both);
    }
  }
  return parts.whole + Divided(Kind::kDiv, std::move(parts.reduced), divisor);
}

Index FloorMod(const Index& a, int64_t divisor) {
  HONE_CHECK(divisor != 0);
  if (divisor < 0) return FloorMod(a * -1, -divisor) * -1;
  Dividend parts = Reduce(a, divisor);
  divisor /= parts.scale;
  if (divisor == 1) return parts.offset;
  for (const Term& term : parts.reduced.terms()) {
    // An inner remainder by a multiple of the divisor can be dropped: x % 32 % 8 is x % 8.
    if (term.atom.kind == Kind::kMod && term.atom.divisor % divisor == 0) {
      const Index opened = parts.reduced - Index::Of(term) + *term.atom.left * term.coefficient;
      return FloorMod(opened, divisor) * parts.scale + parts.offset;
    }
  }
  return Divided(Kind::kMod, std::move(parts.reduced), divisor) * parts.scale + parts.offset;
}

Index Min(const Index& a, const Index& b) { return Extreme(Kind::kMin, a, b); }
Index Max(const Index& a, const Index& b) { return Extreme(Kind::kMax, a, b); }

}  // namespace hone
