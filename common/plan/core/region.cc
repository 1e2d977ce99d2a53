#include "common/plan/core/region.h"

#include <algorithm>

#include "common/base/arithmetic.h"

namespace hone {

Interval IntervalOf(const Index& index, std::span<const Var> fixed, const Facts& facts) {
  const auto is_fixed = [&](Var var) { return std::ranges::find(fixed, var) != fixed.end(); };
  Interval result{index.constant(), 1};
  Index moving;
  for (const Index::Term& term : index.terms()) {
    const Index part = Index::Of(term);
    if (std::ranges::all_of(part.Vars(), is_fixed)) {
      result.origin = result.origin + part;
      continue;
    }
    if (term.atom.kind == Index::Atom::Kind::kDiv && term.coefficient > 0) {
      // A short run of a fused loop covers few values of its outer axis: any 8 consecutive values
      // of x give at most 2 values of x // 56.
      const Interval run = IntervalOf(*term.atom.left, fixed, facts);
      const int64_t reach = CeilDiv(run.extent - 1, term.atom.divisor) * term.coefficient;
      if (reach + 1 < facts.RangeOf(part).size()) {
        result.origin = result.origin + FloorDiv(run.origin, term.atom.divisor) * term.coefficient;
        result.extent += reach;
        continue;
      }
    }
    moving = moving + part;
  }
  const Range range = facts.RangeOf(moving);
  return {result.origin + range.low, result.extent + std::max<int64_t>(range.size(), 1) - 1};
}

std::optional<Interval> Union(const Interval& a, const Interval& b) {
  const std::optional<int64_t> shift = (b.origin - a.origin).AsConstant();
  if (!shift) return std::nullopt;
  const int64_t start = std::min<int64_t>(0, *shift);
  return Interval{a.origin + start, std::max(a.extent, *shift + b.extent) - start};
}

}  // namespace hone
