#include "common/index/products.h"

#include <algorithm>
#include <memory>
#include <utility>

namespace hone {
namespace {

using Atom = Index::Atom;
using Kind = Index::Atom::Kind;

constexpr int kMostDivisionSteps = 32;

Index Pair(Kind kind, Index left, Index right) {
  return Index::Of({{kind, 0, 0, std::make_shared<const Index>(std::move(left)),
                     std::make_shared<const Index>(std::move(right))},
                    1});
}

// Returns `term` over `by`, if each factor of `by` is one of its own.
std::optional<Index> TermOver(const Index::Term& term, const Index::Term& by) {
  if (term.coefficient % by.coefficient != 0) return std::nullopt;
  std::vector<Atom> factors = FactorsOf(term.atom);
  for (const Atom& factor : FactorsOf(by.atom)) {
    const auto found = std::ranges::find(factors, factor);
    if (found == factors.end()) return std::nullopt;
    factors.erase(found);
  }
  return ProductOf(std::move(factors)) * (term.coefficient / by.coefficient);
}

}  // namespace

std::vector<Atom> FactorsOf(const Atom& atom) {
  if (atom.kind != Kind::kProduct) return {atom};
  std::vector<Atom> factors = FactorsOf(atom.left->terms()[0].atom);
  factors.push_back(atom.right->terms()[0].atom);
  return factors;
}

Index ProductOf(std::vector<Atom> factors) {
  std::ranges::sort(
      factors, [](const Atom& a, const Atom& b) { return Index::Of({a, 1}) < Index::Of({b, 1}); });
  Index product = 1;
  for (const Atom& factor : factors) {
    Index next = Index::Of({factor, 1});
    product = product.AsConstant() ? next : Pair(Kind::kProduct, product, std::move(next));
  }
  return product;
}

Index Product(const Index& a, const Index& b) {
  if (b.AsConstant()) return a * b.constant();
  Index product = b * a.constant() + (a - a.constant()) * b.constant();
  for (const Index::Term& x : a.terms()) {
    for (const Index::Term& y : b.terms()) {
      std::vector<Atom> factors = FactorsOf(x.atom);
      for (Atom& factor : FactorsOf(y.atom)) factors.push_back(std::move(factor));
      product = product + ProductOf(std::move(factors)) * (x.coefficient * y.coefficient);
    }
  }
  return product;
}

Index Quotient(const Index& a, const Index& divisor) {
  if (divisor.AsConstant()) return FloorDiv(a, std::max<int64_t>(divisor.constant(), 1));
  if (a == 0) return 0;
  if (a.terms().size() == 1 && a == Index::Of({a.terms()[0].atom, 1})) {
    const Atom& inner = a.terms()[0].atom;
    if (inner.kind == Kind::kQuotient) return Quotient(*inner.left, Product(*inner.right, divisor));
  }
  return Pair(Kind::kQuotient, a, divisor);
}

Index Remainder(const Index& a, const Index& divisor) {
  if (divisor.AsConstant()) return FloorMod(a, std::max<int64_t>(divisor.constant(), 1));
  return a == 0 ? a : Pair(Kind::kRemainder, a, divisor);
}

Division LongDivision(const Index& a, const Index& divisor) {
  Division division{0, a};
  if (divisor.AsConstant()) {
    if (divisor == 0) return division;
    return {FloorDiv(a, divisor.constant()), FloorMod(a, divisor.constant())};
  }
  const Index::Term leading = std::ranges::max(
      divisor.terms(), {}, [](const Index::Term& term) { return FactorsOf(term.atom).size(); });
  for (int step = 0; step < kMostDivisionSteps; ++step) {
    std::optional<Index> part;
    for (const Index::Term& term : division.rest.terms()) {
      if (!part) part = TermOver(term, leading);
    }
    if (!part) break;
    division = {division.whole + *part, division.rest - Product(*part, divisor)};
  }
  return division;
}

Index JoinQuotients(const Index& index) {
  for (const auto& [atom, coefficient] : index.terms()) {
    if (atom.kind != Kind::kRemainder && atom.kind != Kind::kProduct) continue;
    std::vector<Atom> others = FactorsOf(atom);
    const auto found = std::ranges::find(others, Kind::kRemainder, &Atom::kind);
    if (found == others.end()) continue;
    const Atom low = std::move(*found);
    others.erase(found);
    const Index zero =
        Product(Quotient(*low.left, *low.right), *low.right) + Index::Of({low, 1}) - *low.left;
    const Index joined = index - Product(zero, ProductOf(std::move(others))) * coefficient;
    if (joined.Size() < index.Size()) return JoinQuotients(joined);
  }
  return index;
}

}  // namespace hone
