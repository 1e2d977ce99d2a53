#include "common/plan/gpu/grid.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "common/base/arithmetic.h"
#include "common/plan/gpu/banks.h"

namespace hone {
namespace {

// Shared buffers start at a full row of banks, so that a layout knows each element's bank.
void AddToGrid(const Nest& nest, const Plan& plan, LaunchGrid& grid) {
  const int64_t start = grid.shared_bytes;
  const auto share = [&](BufferId id) {
    const Buffer& buffer = plan.buffers[id];
    if (buffer.scope != BufferScope::kWorker) return;
    const int64_t offset = buffer.staging.holds_results ? start : grid.shared_bytes;
    grid.shared_offsets[id] = offset;
    grid.shared_bytes =
        std::max(grid.shared_bytes, offset + RoundUp(buffer.bytes(), kBankRowBytes));
  };
  grid.threads = std::max(grid.threads, RoundUp(TeamOf(nest, plan).threads, kWarpSize));
  for (const Var var : nest.loops) {
    for (const NestId inner : plan.loops[var].nests) AddToGrid(plan.nests[inner], plan, grid);
  }
  for (const Assignment& store : nest.stores) share(store.address.buffer);
  if (nest.reduction && nest.reduction->exchange) share(*nest.reduction->exchange);
}

}  // namespace

int64_t Team::ValueIn(int thread, Var var) const {
  const auto digit = std::ranges::find(digits, var, &Digit::var);
  return digit == digits.end() ? 0 : thread / digit->weight % digit->extent;
}

Team TeamOf(std::span<const Var> loops, bool by_instruction, const Plan& plan) {
  Team team;
  int64_t lanes = 1;
  int64_t warps = 1;
  bool by_warps = by_instruction;
  for (const Var var : std::views::reverse(loops)) {
    const Loop& loop = plan.loops[var];
    if (!loop.InTile() || loop.InRegisters()) continue;
    const bool warp = loop.kind == LoopKind::kWarp;
    const int64_t weight = warp ? warps * kWarpSize : lanes;
    team.digits.insert(team.digits.begin(), {var, weight, loop.extent});
    if (loop.reduces) team.reduced_bits |= weight * (loop.extent - 1);
    (warp ? warps : lanes) *= loop.extent;
    by_warps |= warp;
  }
  team.threads = by_warps ? warps * kWarpSize : lanes;
  if (by_warps && !by_instruction) team.lanes = lanes;
  return team;
}

Team TeamOf(const Nest& nest, const Plan& plan) {
  return TeamOf(nest.loops, nest.reduction && nest.reduction->instruction, plan);
}

LaunchGrid GridOf(const Nest& outermost, const Plan& plan) {
  LaunchGrid grid;
  for (const Var var : std::views::reverse(outermost.loops)) {
    const Loop& loop = plan.loops[var];
    if (loop.kind != LoopKind::kBlock) continue;
    grid.digits.push_back({var, static_cast<int64_t>(std::min(grid.blocks, 0x1p62)), loop.extent});
    grid.blocks *= static_cast<double>(loop.extent);
  }
  AddToGrid(outermost, plan, grid);
  return grid;
}

bool TermsAreMultiples(const Index& index, int64_t unit) {
  return std::ranges::all_of(index.terms(),
                             [&](const Index::Term& term) { return term.coefficient % unit == 0; });
}

Condition InLowestTerms(const Condition& condition) {
  int64_t factor = 0;
  for (const Index::Term& term : condition.slack.terms()) {
    factor = std::gcd(factor, term.coefficient);
  }
  return factor > 1 ? Condition{FloorDiv(condition.slack, factor)} : condition;
}

int VectorWidth(const Index& offset, std::span<const Condition> conditions, Var var, int most,
                Facts facts) {
  const int64_t extent = facts.RangeOf(Index::Of(var)).size();
  for (int width = most; width > 1; width /= 2) {
    if (extent % width != 0) continue;
    facts.SetRange(var, {0, extent / width - 1});
    const auto at = [&](const Index& index, int element) {
      return facts.Simplify(index.Substitute(var, Index::Of(var) * width + element));
    };
    const auto same = [&](const Condition& condition) {
      return !condition.slack.Uses(var) || InLowestTerms({at(condition.slack, 0)}) ==
                                               InLowestTerms({at(condition.slack, width - 1)});
    };
    const Index first = at(offset, 0);
    if (first.constant() % width == 0 && TermsAreMultiples(first, width) &&
        at(offset, width - 1) == first + (width - 1) && std::ranges::all_of(conditions, same)) {
      return width;
    }
  }
  return 1;
}

}  // namespace hone
