#include "builder_worker/tile/bounds.h"

#include <algorithm>
#include <cstdlib>
#include <set>

#include "common/base/arithmetic.h"

namespace hone::tile {
namespace {

constexpr size_t kMaxTileSizes = 4;
constexpr int kMaxEnumerationSteps = 4096;
constexpr int64_t kMaxPeeledSingly = 3;
constexpr size_t kMaxSeams = 64;

// Finds the values that a sum of independent terms takes within a window.
class Enumerator {
 public:
  Enumerator(const Index& sum, const Facts& facts, Range window) : window_(window) {
    for (const Index::Term& term : sum.terms()) {
      const Range range = facts.RangeOf(Index::Of({term.atom, term.coefficient < 0 ? -1 : 1}));
      terms_.push_back({std::abs(term.coefficient), range});
    }
    std::ranges::sort(terms_, std::greater(), &Term::step);
    Walk(0, sum.constant());
  }

  bool complete() const { return steps_ <= kMaxEnumerationSteps; }
  const std::set<int64_t>& values() const { return values_; }

 private:
  struct Term {
    int64_t step;
    Range range;
  };

  void Walk(size_t next, int64_t sum) {
    if (next == terms_.size()) {
      if (sum >= window_.low && sum <= window_.high) values_.insert(sum);
      return;
    }
    Range rest{0, 0};
    for (const Term& term : std::span(terms_).subspan(next + 1)) {
      rest = {rest.low + term.step * term.range.low, rest.high + term.step * term.range.high};
    }
    const auto [step, range] = terms_[next];
    const int64_t last = std::min(range.high, FloorDiv(window_.high - sum - rest.low, step));
    for (int64_t value = std::max(range.low, CeilDiv(window_.low - sum - rest.high, step));
         value <= last && ++steps_ <= kMaxEnumerationSteps; ++value) {
      Walk(next + 1, sum + step * value);
    }
  }

  Range window_;
  std::vector<Term> terms_;
  std::set<int64_t> values_;
  int steps_ = 0;
};

// Returns the values of `var` at which a guard changes between true and false within one iteration,
// as it does where concatenated tensors meet. Returns none if there are too many.
std::set<int64_t> GuardBoundaries(Var var, std::span<const Condition> guards, const Facts& facts) {
  std::set<int64_t> seams;
  for (const Condition& guard : guards) {
    const int64_t stride = guard.slack.Stride(var).value_or(0);
    if (stride == 0 || guard.HasSizes() || facts.Decide(guard)) continue;
    const auto turn = [&](int64_t rest) {
      return stride > 0 ? CeilDiv(-rest, stride) : FloorDiv(rest, -stride) + 1;
    };
    const Range rest = facts.RangeOf(guard.slack.Substitute(var, 0));
    if (std::abs(turn(rest.low) - turn(rest.high)) <= 1) {
      seams.insert({turn(rest.low), turn(rest.high)});
    }
  }
  return seams.size() <= kMaxSeams ? seams : std::set<int64_t>();
}

void AddRuns(std::vector<Range>& runs, Range border, const std::set<int64_t>& seams) {
  for (int64_t low = border.low; low <= border.high; low = runs.back().high + 1) {
    const auto seam = seams.upper_bound(low);
    const int64_t high = seam == seams.end() ? border.high : std::min(*seam - 1, border.high);
    runs.push_back({low, border.size() <= kMaxPeeledSingly ? low : high});
  }
}

}  // namespace

bool Narrow(Bounds& bounds, Var var, const Condition& condition) {
  const int64_t stride = condition.slack.Stride(var).value_or(0);
  const Index rest = condition.slack.Substitute(var, 0);
  if (stride > 0) bounds.begin = Max(bounds.begin, FloorDiv(rest, stride) * -1);
  if (stride < 0) bounds.end = Min(bounds.end, FloorDiv(rest, -stride) + 1);
  return stride != 0;
}

std::optional<std::vector<int64_t>> TileSizes(const Condition& condition, Var var,
                                              const Facts& facts) {
  const int64_t step = -condition.slack.Stride(var).value_or(0);
  if (step <= 0) return std::nullopt;
  const int64_t last = facts.RangeOf(Index::Of(var)).high;
  const Index rest = condition.slack.Substitute(var, 0);
  const Range range = facts.RangeOf(rest);
  const Enumerator tails(rest, facts,
                         {std::max<int64_t>(range.low, 0), std::min(range.high, step * last - 1)});
  std::set<int64_t, std::greater<>> sizes;
  if (range.high >= step * last) sizes.insert(last + 1);
  for (const int64_t value : tails.values()) sizes.insert(value / step + 1);
  if (!tails.complete() || sizes.size() > kMaxTileSizes) return std::nullopt;
  return std::vector(sizes.begin(), sizes.end());
}

std::vector<Range> PeeledRuns(Var var, std::span<const Condition> guards, const Facts& facts) {
  const Range whole = facts.RangeOf(Index::Of(var));
  Range steady = whole;
  bool guarded = false;
  for (const Condition& guard : guards) {
    const int64_t stride = guard.slack.Stride(var).value_or(0);
    if (stride == 0 || guard.HasSizes() || facts.Decide(guard)) continue;
    guarded = true;
    const int64_t worst = facts.RangeOf(guard.slack.Substitute(var, 0)).low;
    const Range narrowed = stride > 0
                               ? Range{std::max(steady.low, CeilDiv(-worst, stride)), steady.high}
                               : Range{steady.low, std::min(steady.high, FloorDiv(worst, -stride))};
    if (narrowed.size() > 0) steady = narrowed;
  }
  std::vector<Range> runs;
  if (guarded && whole.size() <= kMaxPeeledSingly) {
    AddRuns(runs, whole, {});
    return runs;
  }
  const std::set<int64_t> seams = GuardBoundaries(var, guards, facts);
  AddRuns(runs, {whole.low, steady.low - 1}, seams);
  runs.push_back(steady);
  AddRuns(runs, {steady.high + 1, whole.high}, seams);
  return runs;
}

}  // namespace hone::tile
