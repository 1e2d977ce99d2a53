#include "coordinator/space/share.h"

#include <algorithm>
#include <cmath>

namespace hone::space {
namespace {

void Add(const Plan& plan, NestId id, int threads, Share share, std::vector<Share>& shares) {
  const Nest& nest = plan.nests[id];
  share.nest = &nest;
  share.depth = static_cast<int>(share.loops.size());
  double tasks = 1;
  for (const Var var : nest.loops) {
    share.loops.push_back(var);
    share.trips.push_back(static_cast<double>(plan.loops[var].extent));
    if (plan.loops[var].IsConcurrent()) tasks *= share.trips.back();
  }
  share.forks = tasks > 1 && threads > 1;
  // A thread's run of tasks covers the inner parallel loops before it moves the outer ones.
  double own = std::ceil(tasks / threads);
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
