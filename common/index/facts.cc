#include "common/index/facts.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <span>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "common/base/arithmetic.h"
#include "common/base/check.h"
#include "common/index/implied.h"
#include "common/index/products.h"

namespace hone {
namespace {

using Atom = Index::Atom;
using Kind = Index::Atom::Kind;
using Term = Index::Term;

constexpr int64_t kUnbounded = Range::kUnbounded;

Range Lookup(std::span<const Range> ranges, Var var) {
  return var < ranges.size() ? ranges[var] : Range{};
}

int64_t DivideLow(int64_t low, int64_t by) { return low <= -kUnbounded ? low : FloorDiv(low, by); }
int64_t DivideHigh(int64_t high, int64_t by) {
  return high >= kUnbounded ? high : FloorDiv(high, by);
}
Range Intersect(Range a, Range b) { return {std::max(a.low, b.low), std::min(a.high, b.high)}; }
Range Lesser(Range a, Range b) { return {std::min(a.low, b.low), std::min(a.high, b.high)}; }
Range Greater(Range a, Range b) { return {std::max(a.low, b.low), std::max(a.high, b.high)}; }

// Returns the quotient by `divisor` that all values of the range share, or nullopt if they differ.
std::optional<int64_t> SharedQuotient(Range range, int64_t divisor) {
  if (range.low <= -kUnbounded || range.high >= kUnbounded) return std::nullopt;
  const int64_t quotient = FloorDiv(range.low, divisor);
  if (quotient != FloorDiv(range.high, divisor)) return std::nullopt;
  return quotient;
}

int64_t CommonFactor(const Index& index) {
  int64_t factor = 0;
  for (const Term& term : index.terms()) factor = std::gcd(factor, term.coefficient);
  return factor;
}

Range Times(Range a, Range b) {
  const auto corner = [](__int128 x, int64_t y) {
    return static_cast<int64_t>(std::clamp<__int128>(x * y, -kUnbounded, kUnbounded));
  };
  const auto [low, high] = std::minmax(
      {corner(a.low, b.low), corner(a.low, b.high), corner(a.high, b.low), corner(a.high, b.high)});
  return {low, high};
}

Range Over(Range a, Range by) {
  by = Greater(by, {1, 1});
  return {DivideLow(a.low, a.low < 0 ? by.low : by.high),
          DivideHigh(a.high, a.high < 0 ? by.high : by.low)};
}

bool ShareVariable(const Atom& a, const Atom& b) {
  if (!a.left) return a.kind == Kind::kVar && b.Uses(a.var);
  const auto within = [&b](const Index& operand) {
    return std::ranges::any_of(operand.terms(),
                               [&b](const Term& term) { return ShareVariable(term.atom, b); });
  };
  return within(*a.left) || (a.right && within(*a.right));
}

// A sum whose atoms are treated as independent unknowns, each with a range.
struct LinearForm {
  struct Entry {
    const Atom* atom;
    int64_t coefficient;
    Range range;
  };
  absl::InlinedVector<Entry, 12> entries;
  int64_t constant;

  int Find(const Atom& atom) const {
    for (int i = 0; i < entries.size(); ++i) {
      const Atom& other = *entries[i].atom;
      if (other.kind == atom.kind && other.var == atom.var && (!atom.left || other == atom))
        return i;
    }
    return -1;
  }

  void Negate() {
    constant = -constant;
    for (Entry& entry : entries) entry.coefficient = -entry.coefficient;
  }

  int64_t Highest() const {
    constexpr __int128 kHuge = __int128{1} << 100;
    __int128 sum = constant;
    for (const Entry& entry : entries) {
      if (entry.coefficient == 0) continue;
      const int64_t reach = entry.coefficient > 0 ? entry.range.high : -entry.range.low;
      sum += __int128{std::abs(entry.coefficient)} * reach;
      if (reach >= kUnbounded || sum > kHuge) return kUnbounded;
      sum = std::max(sum, -kHuge);  // An upper bound stays true when it is raised.
    }
    return static_cast<int64_t>(std::clamp<__int128>(sum, -kUnbounded, kUnbounded));
  }
};

// An index written as base*high + low, where 0 <= low < base.
struct Digits {
  int64_t base;
  Index high;
  Index low;
};

// Bounds the values of an index, given the variables' ranges and the assumed conditions. A prover
// serves one query, and has a budget that stops reasoning which could branch without end.
class Prover {
 public:
  Prover(std::span<const Range> ranges, Slacks slacks, int budget = 48)
      : ranges_(ranges), slacks_(slacks), budget_(budget) {}

  Range RangeOf(const Index& index) {
    Range range = LinearRange(index);
    if (index.terms().size() < 2 || range.low >= range.high) return range;
    for (const Term& term : index.terms()) {
      if (term.atom.left && term.atom.kind < Kind::kSize && IsCorrelated(term, index) && Spend(4)) {
        return Intersect(range, ExpandedRange(term, index));
      }
    }
    return range;
  }

  // Splits `index` into a high and a low digit, in the largest base that works among the proper
  // factors of `divisor`. Returns nullopt if it finds none within the budget.
  std::optional<Digits> Split(const Index& index, int64_t divisor) {
    absl::InlinedVector<int64_t, 8> steps;
    for (const Term& term : index.terms()) steps.push_back(std::abs(term.coefficient));
    std::sort(steps.begin(), steps.end(), std::greater<>());
    int64_t base = divisor;
    for (const int64_t step : steps) {
      if (step % base == 0) continue;
      base = std::gcd(base, step);
      if (base == 1 || !Spend(2)) break;
      std::vector<Term> above;
      std::vector<Term> below;
      for (const Term& term : index.terms()) {
        if (term.coefficient % base == 0) {
          above.push_back({term.atom, term.coefficient / base});
        } else {
          below.push_back(term);
        }
      }
      const Index low = Index::Sum(index.constant(), std::move(below));
      if (const auto carry = SharedQuotient(RangeOf(low), base)) {
        return Digits{base, Index::Sum(*carry, std::move(above)), low - *carry * base};
      }
    }
    return std::nullopt;
  }

 private:
  bool Spend(int cost) {
    if (budget_ < cost) return false;
    budget_ -= cost;
    return true;
  }

  Range AtomRange(const Atom& atom) {
    switch (atom.kind) {
      case Kind::kVar:
        return Lookup(ranges_, atom.var);
      case Kind::kDiv: {
        const Range dividend = RangeOf(*atom.left);
        return {DivideLow(dividend.low, atom.divisor), DivideHigh(dividend.high, atom.divisor)};
      }
      case Kind::kMod:
        return RemainderRange(*atom.left, atom.divisor);
      case Kind::kMin:
        return Lesser(RangeOf(*atom.left), RangeOf(*atom.right));
      case Kind::kMax:
        return Greater(RangeOf(*atom.left), RangeOf(*atom.right));
      case Kind::kSize:
        return {atom.low, atom.high};
      case Kind::kProduct:
        return Times(RangeOf(*atom.left), RangeOf(*atom.right));
      case Kind::kQuotient:
        return Over(RangeOf(*atom.left), RangeOf(*atom.right));
      case Kind::kRemainder:
        return {0, std::max<int64_t>(RangeOf(*atom.right).high, 1) - 1};
    }
    HONE_UNREACHABLE();
  }

  Range RemainderRange(const Index& dividend, int64_t divisor) {
    const Range range = RangeOf(dividend);
    if (SharedQuotient(range, divisor)) {
      return {FloorMod(range.low, divisor), FloorMod(range.high, divisor)};
    }
    if (const std::optional<Digits> digits = Split(dividend, divisor)) {
      const Range high = RemainderRange(digits->high, divisor / digits->base);
      const Range low = Intersect(RangeOf(digits->low), {0, digits->base - 1});
      return {high.low * digits->base + low.low, high.high * digits->base + low.high};
    }
    return {0, std::min(divisor - 1, kUnbounded)};
  }

  Range LinearRange(const Index& index) {
    LinearForm form{{}, index.constant()};
    for (const Term& term : index.terms()) {
      form.entries.push_back({&term.atom, term.coefficient, AtomRange(term.atom)});
    }
    const int64_t step = slacks_.empty() ? 1 : CommonFactor(index);
    const int64_t high = HighestInSteps(form, step);
    form.Negate();
    return {-HighestInSteps(form, step), high};
  }

  int64_t HighestInSteps(const LinearForm& form, int64_t step) {
    // The upper and the lower bound each get their own tries, so that neither starves the other.
    int tries = 48;
    const int64_t high = Highest(form, slacks_, tries);
    if (step <= 1 || std::abs(high) >= kUnbounded) return high;
    return high - FloorMod(high - FloorMod(form.constant, step), step);
  }

  // Returns an upper bound of `form`. A slack is never negative, so adding a multiple of one never
  // lowers the form's value, but it may cancel terms and so give a tighter bound.
  int64_t Highest(const LinearForm& form, Slacks slacks, int& tries) {
    int64_t high = form.Highest();
    // The newest slacks are tried first, because inner conditions are the most specific.
    for (size_t i = slacks.size(); i-- > 0 && tries > 0;) {
      const auto [scale, multiple] = Cancellation(form, *slacks[i]);
      if (multiple == 0) continue;
      const std::optional<LinearForm> sum = Combine(form, scale, *slacks[i], multiple);
      if (!sum) continue;
      --tries;
      high = std::min(high, DivideHigh(Highest(*sum, slacks.first(i), tries), scale));
    }
    return high;
  }

  // Returns the {scale, multiple} with the least ratio multiple/scale at which a term cancels in
  // scale*form + multiple*slack. Returns {1, 0} if no term can cancel.
  static std::pair<int64_t, int64_t> Cancellation(const LinearForm& form, const Index& slack) {
    int64_t scale = 1;
    int64_t multiple = 0;
    for (const Term& term : slack.terms()) {
      const int found = form.Find(term.atom);
      const int64_t own = found < 0 ? 0 : form.entries[found].coefficient;
      if (own == 0 || (own < 0) == (term.coefficient < 0)) continue;
      const int64_t theirs = std::abs(term.coefficient);
      if (multiple == 0 || __int128{std::abs(own)} * scale < __int128{multiple} * theirs) {
        scale = theirs;
        multiple = std::abs(own);
      }
    }
    const int64_t common = std::gcd(scale, multiple);
    return {scale / common, multiple / common};
  }

  // Returns scale*form + multiple*slack, or nullopt if a number overflows.
  std::optional<LinearForm> Combine(LinearForm form, int64_t scale, const Index& slack,
                                    int64_t multiple) const {
    bool fits = true;
    const auto narrow = [&fits](__int128 number) {
      fits = fits && -kUnbounded < number && number < kUnbounded;
      return static_cast<int64_t>(number);
    };
    form.constant = narrow(__int128{form.constant} * scale + __int128{slack.constant()} * multiple);
    for (auto& entry : form.entries)
      entry.coefficient = narrow(__int128{entry.coefficient} * scale);
    for (const Term& term : slack.terms()) {
      const __int128 added = __int128{term.coefficient} * multiple;
      if (const int found = form.Find(term.atom); found >= 0) {
        form.entries[found].coefficient = narrow(form.entries[found].coefficient + added);
      } else {
        // This range ignores the assumed conditions, since using them could recurse to here again.
        const Range range = Prover(ranges_, {}, 0).AtomRange(term.atom);
        form.entries.push_back({&term.atom, narrow(added), range});
      }
    }
    if (!fits) return std::nullopt;
    return form;
  }

  // Returns whether treating `term` as independent of the index's other terms may loosen the range.
  bool IsCorrelated(const Term& term, const Index& index) const {
    if (!slacks_.empty() && (term.atom.right || (index.HasSizes() && !term.atom.HasSizes())))
      return true;
    return std::ranges::any_of(index.terms(), [&term](const Term& other) {
      // The digits of one value, as in a fused loop, are nearly independent.
      const bool digits = term.atom.divisor != 0 && other.atom.divisor != 0 &&
                          (term.atom.kind == Kind::kMod || other.atom.kind == Kind::kMod);
      return &other != &term && !digits && ShareVariable(other.atom, term.atom);
    });
  }

  // Returns the range of `index` with `term` rewritten in terms of its operands, which may then
  // cancel against the other terms. For example, `x % 8` is rewritten as `x - 8*(x // 8)`.
  Range ExpandedRange(const Term& term, const Index& index) {
    const Atom& atom = term.atom;
    if (!index.IsSmall() || !atom.left->IsSmall() || (atom.right && !atom.right->IsSmall()))
      return {};
    const Index rest = index - Index::Of(term);
    const Index& left = *atom.left;
    if (atom.right) {
      const Range a = RangeOf(rest + left * term.coefficient);
      const Range b = RangeOf(rest + *atom.right * term.coefficient);
      return (atom.kind == Kind::kMin) == (term.coefficient > 0) ? Lesser(a, b) : Greater(a, b);
    }
    if (atom.kind == Kind::kMod) {
      const Index remainder = left - FloorDiv(left, atom.divisor) * atom.divisor;
      return LinearRange(rest + remainder * term.coefficient);
    }
    const Index multiple = left - FloorMod(left, atom.divisor);
    const Range scaled = RangeOf(rest * atom.divisor + multiple * term.coefficient);
    return {-DivideHigh(-scaled.low, atom.divisor), DivideHigh(scaled.high, atom.divisor)};
  }

  std::span<const Range> ranges_;
  Slacks slacks_;
  int budget_;
};

Range Bound(const Index& index, std::span<const Range> ranges, Slacks slacks) {
  if (!index.HasSizes()) return Prover(ranges, slacks).RangeOf(index);
  const auto range_of = [&](const Atom& atom) {
    return Prover(ranges, {}).RangeOf(Index::Of({atom, 1}));
  };
  const Range range = Prover(ranges, WithImplied(slacks, index, range_of)).RangeOf(index);
  const auto multiplies = [](const Term& term) { return term.atom.kind == Kind::kProduct; };
  if (std::ranges::none_of(index.terms(), multiplies)) return range;
  return Intersect(range, RangeAtCorners(index, range_of).value_or(Range()));
}

// Implements Facts::Simplify, by simplifying each atom from its operands up.
class Simplifier {
 public:
  Simplifier(std::span<const Range> ranges, Slacks slacks) : ranges_(ranges), slacks_(slacks) {}

  Index Simplify(const Index& index) const {
    std::vector<Term> terms;
    terms.reserve(index.terms().size());
    int64_t constant = index.constant();
    for (const Term& term : index.terms()) {
      if (term.atom.kind == Kind::kSize) {
        terms.push_back(term);
      } else if (term.atom.left) {
        const Index value = Simplify(term.atom);
        constant += value.constant() * term.coefficient;
        for (const Term& part : value.terms()) {
          terms.push_back({part.atom, part.coefficient * term.coefficient});
        }
      } else if (const Range range = VarRange(term.atom.var); range.low == range.high) {
        constant += range.low * term.coefficient;
      } else {
        terms.push_back(term);
      }
    }
    Index sum = Index::Sum(constant, std::move(terms));
    return !sum.terms().empty() && sum.terms().back().atom.kind == Kind::kRemainder
               ? JoinQuotients(sum)
               : std::move(sum);
  }

 private:
  Range RangeOf(const Index& index) const { return Bound(index, ranges_, slacks_); }

  Range VarRange(Var var) const {
    const auto mentions = [var](const auto& slack) { return slack->Uses(var); };
    if (std::ranges::any_of(slacks_, mentions)) return RangeOf(Index::Of(var));
    return Lookup(ranges_, var);
  }

  Index Simplify(const Atom& atom) const {
    if (atom.kind == Kind::kProduct) return Product(Simplify(*atom.left), Simplify(*atom.right));
    // An assumed condition may mention the atom in its present form, and fix its value.
    if (!slacks_.empty()) {
      const Range range = RangeOf(Index::Of({atom, 1}));
      if (range.low == range.high && std::abs(range.low) < kUnbounded) return range.low;
    }
    Index left = Simplify(*atom.left);
    if (!atom.right) return Divide(atom.kind, left, atom.divisor);
    Index right = Simplify(*atom.right);
    if (!atom.IsExtreme()) return DivideBySizes(atom.kind, left, right);
    const Range gap = RangeOf(left - right);
    if (gap.high <= 0) return std::move(atom.kind == Kind::kMin ? left : right);
    if (gap.low >= 0) return std::move(atom.kind == Kind::kMin ? right : left);
    return atom.kind == Kind::kMin ? Min(left, right) : Max(left, right);
  }

  Index DivideBySizes(Kind kind, const Index& dividend, const Index& divisor) const {
    Division division = LongDivision(dividend, divisor);
    for (const auto& [whole, rest] : {division, Division{0, dividend}}) {
      if (RangeOf(rest).low >= 0 && RangeOf(divisor - rest).low > 0) {
        return kind == Kind::kQuotient ? whole : rest;
      }
    }
    if (RangeOf(divisor).low < 1 || RangeOf(division.rest).low < 0) division = {0, dividend};
    const auto& [whole, rest] = division;
    return kind == Kind::kQuotient ? whole + Quotient(rest, divisor) : Remainder(rest, divisor);
  }

  // Returns the simplified quotient or remainder of a dividend that is already simplified.
  Index Divide(Kind kind, const Index& dividend, int64_t divisor) const {
    if (const auto quotient = SharedQuotient(RangeOf(dividend), divisor)) {
      return kind == Kind::kDiv ? Index(*quotient) : dividend - *quotient * divisor;
    }
    if (const std::optional<Digits> digits = Prover(ranges_, slacks_).Split(dividend, divisor)) {
      const Index high = Divide(kind, digits->high, divisor / digits->base);
      return kind == Kind::kDiv ? high : high * digits->base + digits->low;
    }
    Index result = kind == Kind::kDiv ? FloorDiv(dividend, divisor) : FloorMod(dividend, divisor);
    // FloorDiv and FloorMod may have moved terms out of the atom, and the ranges may decide the
    // rest.
    for (const Term& term : result.terms()) {
      if (term.atom.kind == kind && IsReduced(term.atom, dividend, divisor)) {
        const Index value = Divide(kind, *term.atom.left, term.atom.divisor);
        return result - Index::Of(term) + value * term.coefficient;
      }
    }
    return result;
  }

  // Returns whether `atom` is a new, smaller division, left when terms or common factors were taken
  // out of `dividend` and `divisor`.
  static bool IsReduced(const Atom& atom, const Index& dividend, int64_t divisor) {
    const bool was_inside = std::ranges::any_of(
        dividend.terms(), [&atom](const Term& term) { return term.atom == atom; });
    return !was_inside && (atom.divisor != divisor || *atom.left != dividend);
  }

  std::span<const Range> ranges_;
  Slacks slacks_;
};

}  // namespace

void Facts::SetRange(Var var, Range range) {
  if (var >= ranges_.size()) ranges_.resize(var + 1);
  ranges_[var] = Intersect(range, {});
}

void Facts::Assume(const Condition& condition) {
  if (condition.slack.terms().empty()) return;
  Index slack = FloorDiv(condition.slack, CommonFactor(condition.slack));
  const Term& last = slack.terms().back();
  const Atom& atom = last.atom;
  const bool alone = slack.terms().size() == 1;
  if (alone && atom.kind == Kind::kVar) {
    const Range allowed = last.coefficient > 0 ? Range{-slack.constant(), kUnbounded}
                                               : Range{-kUnbounded, slack.constant()};
    SetRange(atom.var, Intersect(Lookup(ranges_, atom.var), allowed));
    return;
  }
  if (alone && atom.kind == Kind::kDiv && slack.IsSmall()) {
    const int64_t bound = slack.constant() * atom.divisor;
    Assume(last.coefficient > 0 ? Condition{*atom.left + bound}
                                : Condition::Below(*atom.left, bound + atom.divisor));
    return;
  }
  // Neither factor of a positive product is 0.
  if (atom.kind == Kind::kProduct && last.coefficient > 0 &&
      RangeOf(slack - Index::Of(last)).high < 0 && RangeOf(*atom.left).low >= 0 &&
      RangeOf(*atom.right).low >= 0) {
    Assume({*atom.left - 1});
    Assume({*atom.right - 1});
  }
  // A lower bound on a minimum, or an upper bound on a maximum, holds for both operands.
  if (atom.IsExtreme() && (atom.kind == Kind::kMin) == (last.coefficient > 0) &&
      (alone || !slack.terms()[slack.terms().size() - 2].atom.IsExtreme())) {
    const Index rest = slack - Index::Of(last);
    Assume({rest + *atom.left * last.coefficient});
    Assume({rest + *atom.right * last.coefficient});
  }
  if (std::ranges::none_of(slacks_, [&slack](const auto& known) { return *known == slack; })) {
    slacks_.push_back(std::make_shared<const Index>(std::move(slack)));
  }
}

Range Facts::RangeOf(const Index& index) const { return Bound(index, ranges_, slacks_); }

std::optional<bool> Facts::Decide(const Condition& condition) const {
  const Range range = RangeOf(condition.slack);
  if (range.low >= 0) return true;
  if (range.high < 0) return false;
  return std::nullopt;
}

Index Facts::Simplify(const Index& index) const {
  return Simplifier(ranges_, slacks_).Simplify(index);
}

std::optional<Condition> Facts::Relaxed(const Condition& condition,
                                        std::span<const Var> inner) const {
  Index slack = Simplify(condition.slack);
  for (const Var var : inner) {
    const std::optional<int64_t> stride = slack.Stride(var);
    if (!stride) return std::nullopt;
    if (*stride == 0) continue;
    const Range range = RangeOf(Index::Of(var));
    slack = slack.Substitute(var, *stride > 0 ? range.high : range.low);
  }
  return Condition{slack};
}

}  // namespace hone
