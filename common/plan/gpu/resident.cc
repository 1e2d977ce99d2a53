#include "common/plan/gpu/resident.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "common/plan/gpu/grid.h"

namespace hone {
namespace {

using Kind = ValueNode::Kind;

constexpr int64_t kMostSlots = 128;
// The operands and results of a matrix instruction are made of squares of 8 rows, in which four
// neighbouring lanes share a row.
constexpr int64_t kSquareRows = 8;
constexpr int64_t kLanesInRow = 4;

// One digit of a tile's variable, which adds `step` to it at each count. A thread's number gives
// the digit, or each thread has all its values if `weight` is 0.
struct Share {
  Var var;
  int64_t weight;
  int64_t extent;
  int64_t step;
};
using Distribution = std::vector<Share>;

// Returns how the team shares out a nest's tile. With a matrix instruction, that is how it holds
// the results, or else the `factor`.
Distribution DistributionOf(const Nest& nest, const Plan& plan, std::optional<int> factor = {}) {
  Distribution shares;
  for (const Digit& digit : TeamOf(nest, plan).digits) {
    shares.push_back({digit.var, digit.weight, digit.extent, 1});
  }
  const Instruction* instruction = nest.reduction ? nest.reduction->instruction : nullptr;
  if (!instruction) {
    for (const Var var : nest.loops) {
      if (plan.loops[var].InRegisters()) shares.push_back({var, 0, plan.loops[var].extent, 1});
    }
    return shares;
  }
  const std::span<const Var> tile = std::span(nest.loops).last(3);
  const Var down = tile[factor.value_or(0)];
  const Var across = tile[factor ? 2 : 1];
  const int64_t adjacent = factor ? 4 / SizeOf(instruction->operands[*factor]) : 2;
  const int64_t row = kLanesInRow * adjacent;
  shares.insert(shares.end(), {{down, kLanesInRow, kSquareRows, 1},
                               {down, 0, plan.loops[down].extent / kSquareRows, kSquareRows},
                               {across, 0, adjacent, 1},
                               {across, 1, kLanesInRow, adjacent},
                               {across, 0, plan.loops[across].extent / row, row}});
  return shares;
}

// The elements that an access gives each thread: its own start, plus each of the slots.
struct Holding {
  std::vector<int64_t> starts;
  int64_t lanes;
  std::set<int64_t> slots;
  // This is set if two points of the tile have one element only where they differ in reduced loops.
  bool distinct = true;
};

// Returns nothing unless the offset is a sum of multiples of the tile's variables.
std::optional<Holding> HoldingOf(const Index& offset, const Distribution& shares, const Team& team,
                                 const Plan& plan) {
  for (const Index::Term& term : offset.terms()) {
    if (term.atom.kind != Index::Atom::Kind::kVar ||
        std::ranges::count(shares, term.atom.var, &Share::var) == 0) {
      return std::nullopt;
    }
  }
  Holding holding{std::vector<int64_t>(team.threads), team.lanes, {offset.constant()}};
  std::vector<std::pair<int64_t, int64_t>> strides;
  for (const Share& share : shares) {
    const int64_t stride = *offset.Stride(share.var) * share.step;
    if (share.extent == 1) continue;
    if (!plan.loops[share.var].reduces) strides.emplace_back(std::abs(stride), share.extent);
    if (stride == 0) continue;
    if (share.weight > 0) {
      const bool of_lane = team.lanes < kWarpSize && share.weight < kWarpSize;
      for (int64_t thread = 0; thread < team.threads; ++thread) {
        const int64_t number = of_lane ? thread % kWarpSize : thread;
        holding.starts[thread] += number / share.weight % share.extent * stride;
      }
      continue;
    }
    if (std::ssize(holding.slots) * share.extent > kMostSlots) return std::nullopt;
    for (const int64_t slot : std::exchange(holding.slots, {})) {
      for (int64_t at = 0; at < share.extent; ++at) holding.slots.insert(slot + at * stride);
    }
  }
  std::ranges::sort(strides);
  for (int64_t span = 0; const auto& [stride, extent] : strides) {
    holding.distinct &= stride > span;
    span += stride * (extent - 1);
  }
  return holding;
}

class ResidencyFinder {
 public:
  explicit ResidencyFinder(Plan& plan) : plan_(plan) {}

  // Notes how each buffer that the nest or one inside it writes is shared out among the threads.
  void AddWrites(const Nest& nest) {
    ForEachInner(nest, [&](Nest& inner) {
      if (IsFill(inner)) return fills_.push_back(&inner);
      AddWrites(inner);
    });
    std::vector<BufferId>& together = stored_together_.emplace_back();
    for (const Assignment& store : nest.stores) {
      const Buffer& buffer = plan_.buffers[store.address.buffer];
      together.push_back(store.address.buffer);
      if (buffer.scope != BufferScope::kWorker || buffer.staging.ahead > 0) continue;
      const Team team = TeamOf(nest, plan_);
      if (team.reduced_bits >= kWarpSize) continue;
      std::optional<Holding> holding =
          HoldingOf(store.address.offset, DistributionOf(nest, plan_), team, plan_);
      if (holding && holding->distinct) held_[store.address.buffer] = *std::move(holding);
    }
  }

  void CheckReads(const Nest& nest) {
    if (held_.empty()) return;
    ForEachInner(nest, [&](const Nest& inner) { CheckReads(inner); });
    const Team team = TeamOf(nest, plan_);
    for (const DataVar& binding : nest.bindings) Check(binding.value, {}, {.threads = 0});
    if (nest.sort) Check(nest.sort->key, {}, {.threads = 0});
    if (nest.reduction && nest.reduction->instruction) {
      const auto factors = *MatchFactors(*nest.reduction->instruction, nest.reduction->term);
      for (const int which : {0, 1})
        Check(factors[which], DistributionOf(nest, plan_, which), team);
    } else if (nest.reduction) {
      Check(nest.reduction->term, DistributionOf(nest, plan_), team);
    }
    for (const Assignment& store : nest.stores)
      Check(store.value, DistributionOf(nest, plan_), team);
  }

  // Every lane makes a store to registers, and only one makes a store to memory. So that no lane
  // reads what another is overwriting, a nest's stores are all of one kind.
  void Apply() {
    for (const std::vector<BufferId>& together : stored_together_) {
      if (!std::ranges::all_of(together, [&](BufferId id) { return held_.contains(id); })) continue;
      for (const BufferId id : together) {
        plan_.buffers[id].scope = BufferScope::kRegisters;
        plan_.buffers[id].slots.assign(held_[id].slots.begin(), held_[id].slots.end());
      }
    }
    for (Nest* fill : fills_) {
      const auto [address, start] = fill->stores[0];
      const Buffer& buffer = plan_.buffers[address.buffer];
      if (buffer.scope != BufferScope::kRegisters) continue;
      *fill = {.name = fill->name};
      for (const int64_t slot : buffer.slots)
        fill->stores.push_back({{address.buffer, slot}, start});
      // Every thread of the team that holds the buffer must make these stores.
      fill->loops = {static_cast<Var>(plan_.loops.size())};
      plan_.loops.push_back({.name = "holder",
                             .extent = std::ssize(held_[address.buffer].starts),
                             .kind = LoopKind::kThread});
    }
  }

 private:
  void ForEachInner(const Nest& nest, absl::FunctionRef<void(Nest&)> visit) const {
    for (const Var var : nest.loops) {
      for (const NestId id : plan_.loops[var].nests) visit(plan_.nests[id]);
    }
  }

  bool IsFill(const Nest& nest) const {
    return nest.stores.size() == 1 && plan_.buffers[nest.stores[0].address.buffer].carried &&
           !nest.reduction && nest.stores[0].value->kind == Kind::kConstant;
  }

  void Check(const Value& value, const Distribution& shares, const Team& team) {
    Visit({&value, 1}, [&](const ValueNode& node) {
      const auto written = node.kind == Kind::kLoad ? held_.find(node.id) : held_.end();
      if (written == held_.end()) return;
      const std::optional<Holding> read =
          node.operands.empty() ? HoldingOf(node.index, shares, team, plan_) : std::nullopt;
      if (!read || read->starts != written->second.starts || read->lanes != written->second.lanes ||
          !std::ranges::includes(written->second.slots, read->slots)) {
        held_.erase(written);
      }
    });
  }

  Plan& plan_;
  std::map<BufferId, Holding> held_;  // These buffers may yet stay in registers.
  std::vector<std::vector<BufferId>> stored_together_;
  std::vector<Nest*> fills_;  // These give carried members their starts.
};

}  // namespace

void KeepInRegisters(const Nest& outermost, Plan& plan) {
  ResidencyFinder finder(plan);
  finder.AddWrites(outermost);
  finder.CheckReads(outermost);
  finder.Apply();
}

}  // namespace hone
