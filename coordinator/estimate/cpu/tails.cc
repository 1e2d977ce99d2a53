#include "coordinator/estimate/cpu/tails.h"

#include <algorithm>
#include <map>

namespace hone::estimate {
namespace {

// The loops into which one axis was split, and the upper bounds on them.
struct Radix {
  std::vector<Var> loops;  // The loop with the largest step comes first.
  std::vector<const Condition*> bounds;
};

bool IsUpperBound(const Condition& condition) {
  return std::ranges::all_of(condition.slack.terms(), [](const Index::Term& term) {
    return term.atom.kind == Index::Atom::Kind::kVar && term.coefficient < 0;
  });
}

// Groups the domain's upper bounds by axis. It relies on the bounds of an axis's outer tails coming
// later in the domain, and involving the loops of the inner ones.
std::vector<Radix> RadicesOf(const Nest& nest) {
  std::vector<Radix> radices;
  for (const Condition& bound : nest.domain) {
    if (!IsUpperBound(bound) || bound.slack.terms().empty()) continue;
    auto radix = std::ranges::find_if(
        radices, [&](const Radix& known) { return bound.slack.Uses(known.loops.back()); });
    if (radix == radices.end()) radix = radices.emplace(radix);
    radix->bounds.push_back(&bound);
    if (bound.slack.terms().size() <= radix->loops.size()) continue;
    radix->loops = bound.slack.Vars();
    std::ranges::sort(radix->loops, {}, [&](Var var) { return *bound.slack.Stride(var); });
  }
  return radices;
}

// Adds to `sizes` how many tiles have each size along the axis, over its loops from `digit` on. All
// iterations of a loop but its last are alike, so only two need visiting.
void Count(const Plan& plan, const Radix& radix, size_t digit, const std::vector<int64_t>& slacks,
           double times, std::map<int64_t, double>& sizes) {
  if (digit == radix.loops.size()) {
    sizes[0] += times;
    return;
  }
  const Var var = radix.loops[digit];
  int64_t trips = plan.loops[var].extent;
  std::vector<int64_t> steps;
  for (size_t i = 0; i < slacks.size(); ++i) {
    steps.push_back(-*radix.bounds[i]->slack.Stride(var));
    if (steps[i] > 0) trips = std::min(trips, slacks[i] / steps[i] + 1);
  }
  if (plan.loops[var].InTile()) {
    sizes[trips] += times;
    return;
  }
  if (trips > 1)
    Count(plan, radix, digit + 1, slacks, times * static_cast<double>(trips - 1), sizes);
  std::vector<int64_t> last = slacks;
  for (size_t i = 0; i < last.size(); ++i) last[i] -= steps[i] * (trips - 1);
  Count(plan, radix, digit + 1, last, times, sizes);
}

}  // namespace

std::vector<TileShape> TileShapesOf(const Plan& plan, const NestWork& work, bool reduced) {
  const Nest& nest = *work.nest;
  const std::span<const Var> tile = std::span(nest.loops).subspan(plan.TileDepth(nest));
  std::vector<TileShape> shapes = {{{}, 1}};
  for (const Var var : tile) shapes[0].extents.push_back(plan.loops[var].extent);
  for (const Radix& radix : RadicesOf(nest)) {
    const bool own = std::ranges::count(nest.loops, radix.loops.back()) > 0;
    if ((own && plan.loops[radix.loops.back()].reduces) != reduced) continue;
    std::vector<int64_t> slacks;
    for (const Condition* bound : radix.bounds) slacks.push_back(bound->slack.constant());
    // If each thread gets one block, the busiest has the first and largest, so only that is
    // counted.
    const size_t top = std::ranges::find(work.loops, radix.loops[0]) - work.loops.begin();
    const size_t first = top < work.loops.size() && work.trips[top] <= 1 &&
                         plan.loops[radix.loops[0]].IsConcurrent();
    std::map<int64_t, double> sizes;
    Count(plan, radix, first, slacks, 1, sizes);
    double nominal = 1;
    size_t cut = tile.size();
    for (const Var var : std::span(radix.loops).subspan(first)) {
      cut = std::ranges::find(tile, var) - tile.begin();
      if (cut < tile.size()) break;
      nominal *= static_cast<double>(plan.loops[var].extent);
    }
    std::vector<TileShape> finer;
    for (const TileShape& shape : shapes) {
      for (const auto& [size, count] : sizes) {
        finer.push_back({shape.extents, shape.share * count / nominal});
        if (cut < tile.size()) finer.back().extents[cut] = size;
      }
    }
    shapes = std::move(finer);
  }
  return shapes;
}

}  // namespace hone::estimate
