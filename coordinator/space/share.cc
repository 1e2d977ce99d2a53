#include "coordinator/space/share.h"

#include <algorithm>
#include <cmath>

namespace hone::space {
namespace {

// The share of a reduction's terms that are left once the code has skipped what it can tell lies
// outside the support.
double Unskipped(const Plan& plan, const Nest& nest) {
  double share = 1;
  for (const Condition& condition : nest.reduction->support) {
    const std::vector<Var> vars = condition.slack.Vars();
    const bool in_tile =
        std::ranges::any_of(vars, [&](Var var) { return plan.loops[var].InTile(); });
    if (vars.empty() || (in_tile && !IsDecided(plan, condition))) continue;
    const Index::Atom& last = condition.slack.terms().back().atom;
    if (last.kind == Index::Atom::Kind::kMod && condition.slack == Index::Of({last, -1})) {
      share /= static_cast<double>(last.divisor);
      continue;
    }
    // The slack is a sum of a long and a short uniform spread, so its ends taper.
    const Range range = plan.FactsOf(vars).RangeOf(condition.slack);
    const double outside = static_cast<double>(std::max<int64_t>(-range.low, 0));
    share *= 1 - std::min(0.5, 0.4 * outside / static_cast<double>(range.size()));
  }
  return share;
}

void Add(const Plan& plan, NestId id, int threads, Share share, std::vector<Share>& shares) {
  const Nest& nest = plan.nests[id];
  share.nest = &nest;
  share.depth = static_cast<int>(share.loops.size());
  share.kept = nest.reduction ? Unskipped(plan, nest) : 1;
  double tasks = 1;
  int64_t grain = 0;
  for (const Var var : nest.loops) {
    share.loops.push_back(var);
    share.trips.push_back(static_cast<double>(plan.loops[var].extent));
    if (plan.loops[var].IsConcurrent()) tasks *= share.trips.back();
    grain = std::max(grain, plan.loops[var].grain);
  }
  share.forks = tasks > 1 && threads > 1;
  // A thread's run of tasks covers the inner parallel loops before it moves the outer ones.
  double own = std::ceil(tasks / threads);
  if (share.forks && grain > 0) share.claims = std::ceil(own / static_cast<double>(grain));
  for (size_t position = share.loops.size(); position-- > share.depth;) {
    if (!plan.loops[share.loops[position]].IsConcurrent()) continue;
    share.trips[position] = std::min(share.trips[position], own);
    own /= share.trips[position];
  }
  for (size_t position = share.depth; position < share.loops.size(); ++position) {
    for (const NestId inner : plan.loops[share.loops[position]].nests) {
      Share around = share;
      around.loops.resize(position + 1);
      around.trips.resize(position + 1);
      Add(plan, inner, threads, std::move(around), shares);
    }
  }
  shares.push_back(std::move(share));
}

}  // namespace

bool IsDecided(const Plan& plan, const Condition& condition) {
  return std::ranges::all_of(condition.slack.Vars(), [&](Var var) {
    const Loop& loop = plan.loops[var];
    return loop.InTile() || loop.kind == LoopKind::kUnrolled ||
           (loop.peeled && condition.slack.Stride(var));
  });
}

double Share::Entries(int position) const {
  double entries = 1;
  for (int outer = 0; outer < position; ++outer) entries *= trips[outer];
  return entries;
}

std::vector<Share> SharesOf(const Plan& plan, int threads) {
  std::vector<Share> shares;
  for (const NestId id : plan.run) Add(plan, id, threads, {}, shares);
  return shares;
}

}  // namespace hone::space
