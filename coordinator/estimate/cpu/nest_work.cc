#include "coordinator/estimate/cpu/nest_work.h"

#include <algorithm>
#include <cmath>

namespace hone::estimate {
namespace {

// Returns the fraction of a reduction's terms that are left once the code has skipped those that it
// can tell lie outside the support.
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
    // The slack is typically a long uniform range plus a short one, such as a row plus a tap, so
    // values near its ends are rarer than their share of the range.
    const Range range = plan.FactsOf(vars).RangeOf(condition.slack);
    const double outside = static_cast<double>(std::max<int64_t>(-range.low, 0));
    share *= 1 - std::min(0.5, 0.4 * outside / static_cast<double>(range.size()));
  }
  return share;
}

void Add(const Plan& plan, NestId id, int threads, NestWork work, std::vector<NestWork>& nests) {
  const Nest& nest = plan.nests[id];
  work.nest = &nest;
  work.depth = static_cast<int>(work.loops.size());
  work.kept = nest.reduction ? Unskipped(plan, nest) : 1;
  double tasks = 1;
  int64_t grain = 0;
  for (const Var var : nest.loops) {
    work.loops.push_back(var);
    work.trips.push_back(plan.loops[var].Trips());
    if (plan.loops[var].IsConcurrent()) tasks *= work.trips.back();
    grain = std::max(grain, plan.loops[var].grain);
  }
  work.forks = tasks > 1 && threads > 1;
  // A thread's run of tasks covers the inner parallel loops before it moves the outer ones.
  double own = std::ceil(tasks / threads);
  if (work.forks && grain > 0) work.claims = std::ceil(own / static_cast<double>(grain));
  for (size_t position = work.loops.size(); position-- > work.depth;) {
    if (!plan.loops[work.loops[position]].IsConcurrent()) continue;
    work.trips[position] = std::min(work.trips[position], own);
    own /= work.trips[position];
  }
  for (size_t position = work.depth; position < work.loops.size(); ++position) {
    for (const NestId inner : plan.loops[work.loops[position]].nests) {
      NestWork around = work;
      around.loops.resize(position + 1);
      around.trips.resize(position + 1);
      Add(plan, inner, threads, std::move(around), nests);
    }
  }
  nests.push_back(std::move(work));
}

}  // namespace

bool IsDecided(const Plan& plan, const Condition& condition) {
  return std::ranges::all_of(condition.slack.Vars(), [&](Var var) {
    const Loop& loop = plan.loops[var];
    return loop.InTile() || loop.kind == LoopKind::kUnrolled ||
           (loop.peeled && condition.slack.Stride(var));
  });
}

double NestWork::Entries(int position) const {
  double entries = 1;
  for (int outer = 0; outer < position; ++outer) entries *= trips[outer];
  return entries;
}

std::vector<NestWork> WorkOfNests(const Plan& plan, int threads) {
  std::vector<NestWork> nests;
  for (const NestId id : plan.run) Add(plan, id, threads, {}, nests);
  return nests;
}

}  // namespace hone::estimate
