#include "common/plan/gpu/coalescing.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <utility>

#include "common/base/arithmetic.h"
#include "common/plan/gpu/box.h"
#include "common/plan/gpu/grid.h"
#include "common/plan/gpu/lanes.h"

namespace hone {
namespace {

// Stores are left alone up to this many times the sectors that they fill, and also unless a pass
// through shared memory leaves at most this share of their sectors.
constexpr double kTolerableSectors = 1.2;
constexpr double kWorthwhileShare = 0.85;
constexpr int64_t kResultsInFlight = 4;

class StoreCoalescer {
 public:
  StoreCoalescer(Nest& nest, Plan& plan)
      : nest_(nest),
        plan_(plan),
        depth_(plan.AccumulationDepth(nest)),
        facts_(plan.FactsOf(nest.loops)),
        lanes_(nest, plan),
        type_(nest.reduction->term->type),
        size_(SizeOf(plan.buffers[nest.stores[0].address.buffer].type)),
        offset_(facts_.Simplify(nest.stores[0].address.offset)),
        box_(ResultLoops(), &offset_, plan) {
    box_.OrderAsInGlobalMemory();
    for (const Condition& condition : nest.domain) {
      const Condition simple{facts_.Simplify(condition.slack)};
      const auto reduces = [&](Var var) { return plan.loops[var].reduces; };
      if (std::ranges::none_of(simple.slack.Vars(), reduces)) masks_.push_back(simple);
    }
  }

  void Coalesce(const Gpu& gpu, Storage& storage) {
    if (box_.runs().empty()) return;
    const double direct = Excess(lanes_.Width(offset_, masks_, size_, facts_),
                                 [&](int lane, Var var) { return lanes_.ValueIn(lane, var); });
    if (direct <= kTolerableSectors) return;
    const int width = box_.VectorAlong(box_.runs().back(), offset_, masks_,
                                       kWidestAccessBytes / std::max(size_, SizeOf(type_)));
    const Sweep sweep(box_, width, 0, plan_);
    const double swept = Excess(width, [&](int lane, Var var) { return sweep.ValueIn(lane, var); });
    if (swept > kWorthwhileShare * direct) return;
    AvoidBankConflicts(sweep);
    if (HasRoom(gpu)) Split(sweep, storage);
  }

 private:
  std::span<const Var> InnerLoops() const { return std::span(nest_.loops).subspan(depth_); }

  // Returns the loops along which a tile's results differ, those of each axis together.
  std::vector<Var> ResultLoops() const {
    std::vector<Var> loops;
    std::ranges::copy_if(InnerLoops(), std::back_inserter(loops), [&](Var var) {
      return !plan_.loops[var].reduces && plan_.loops[var].extent > 1;
    });
    std::ranges::sort(loops);
    return loops;
  }

  // Returns how many times the sectors that a warp's store fills it touches, in the mean of a few
  // tiles. `value` gives each loop of the tile in each lane.
  double Excess(int width, absl::FunctionRef<int64_t(int lane, Var)> value) const {
    constexpr int kTiles = 4;
    const std::vector<Var> in_tile = ResultLoops();
    double excess = 0;
    for (int tile = 0; tile < kTiles; ++tile) {
      std::array<int64_t, kWarpSize> starts{};
      for (int lane = 0; lane < kWarpSize; ++lane) {
        starts[lane] = size_ * offset_.Evaluate([&](Var var) {
          return std::ranges::binary_search(in_tile, var) ? value(lane, var)
                                                          : tile % plan_.loops[var].extent;
        });
      }
      std::ranges::sort(starts);
      int64_t bytes = 0;
      int sectors = 0;
      for (int lane = 0; lane < kWarpSize; ++lane) {
        if (lane > 0 && starts[lane] == starts[lane - 1]) continue;
        bytes += int64_t{width} * size_;
        if (lane == 0 || starts[lane] / kSectorBytes != starts[lane - 1] / kSectorBytes) ++sectors;
      }
      excess += sectors / static_cast<double>(CeilDiv(bytes, kSectorBytes));
    }
    return excess / kTiles;
  }

  void AvoidBankConflicts(const Sweep& sweep) {
    std::vector<WarpRequest> requests = sweep.Requests();
    requests.push_back(box_.Request(lanes_.Width(box_.Offset(), {}, SizeOf(type_), facts_),
                                    [&](Var var, int lane) { return lanes_.ValueIn(lane, var); }));
    if (box_.runs().size() == 1) return;
    box_.set_layout(ChooseRowLayout(box_.runs().back().extent, SizeOf(type_), requests,
                                    {.most_padding_bytes = kBankRowBytes}));
  }

  // Returns whether the tile fits in the block's shared memory. It takes the place of what the
  // accumulating loops keep there, so the stores must read none of that.
  bool HasRoom(const Gpu& gpu) const {
    const std::span<const Var> inner = InnerLoops();
    const LaunchGrid freed = GridOf({.loops = {inner.begin(), inner.end()}}, plan_);
    bool reads_freed = false;
    for (const Assignment& store : nest_.stores) {
      Visit({&store.value, 1}, [&](const ValueNode& node) {
        reads_freed |=
            node.kind == ValueNode::Kind::kLoad && freed.shared_offsets.contains(node.id);
      });
    }
    const int64_t tile =
        RoundUp(static_cast<int64_t>(box_.Elements()) * SizeOf(type_), kBankRowBytes);
    return !reads_freed && GridOf(nest_, plan_).shared_bytes - freed.shared_bytes + tile <=
                               int64_t{gpu.block_shared_kib} << 10;
  }

  // Where a row takes several warps and may start anywhere in a sector, turns it so that each
  // warp's piece starts at a sector. The last piece wraps round to the start of the row.
  void AlignToSectors(const Sweep& sweep, Sweep::Positions& positions) const {
    const Box::Run& row = box_.runs().back();
    const int width = sweep.width();
    const int in_sector = kSectorBytes / (width * size_);
    if (row.extent <= int64_t{kWarpSize} * width) return;
    const Index along = std::exchange(positions[row.loops[0]], 0);
    const Index turn = FloorMod(FloorDiv(sweep.At(offset_, positions), width) * -1, in_sector);
    positions[row.loops[0]] =
        turn == 0 ? along
                  : FloorMod(FloorDiv(along, width) + turn, row.extent / width) * width +
                        FloorMod(along, width);
  }

  // Returns what the domain requires of the loops outside the tile. A tile that fails one of these
  // is not computed.
  std::vector<Condition> OuterConditions() const {
    std::vector<Condition> conditions;
    for (const Condition& condition : nest_.domain) {
      const std::optional<Condition> outer =
          facts_.Relaxed({facts_.Simplify(condition.slack)}, InnerLoops());
      if (outer && facts_.Decide(*outer) != true) conditions.push_back(*outer);
    }
    return conditions;
  }

  void Split(const Sweep& sweep, Storage& storage) {
    const BufferId buffer = storage.AddPrivate({}, nest_.name + ".results", type_,
                                               static_cast<int64_t>(box_.Elements()));
    plan_.buffers[buffer].staging = {.swizzled_row_bytes = box_.layout().swizzled_row_bytes,
                                     .holds_results = true};
    Nest storing{.name = nest_.name,
                 .loops = {nest_.loops.begin(), nest_.loops.begin() + depth_},
                 .domain = OuterConditions()};
    if (storing.loops.empty()) {
      const auto only = static_cast<Var>(plan_.loops.size());
      plan_.loops.push_back({.name = "tile", .axis = only});
      storing.loops = {only};
    }
    const std::vector<Var> around = storing.loops;
    const LoopNest loops =
        sweep.AddLoops(nest_.name, GridOf(nest_, plan_).threads,
                       {.verb = Verb::kUnroll, .numbers = {kResultsInFlight}}, plan_);
    Sweep::Positions positions = sweep.PositionsAt(loops);
    AlignToSectors(sweep, positions);
    storing.loops.insert(storing.loops.end(), loops.loops.begin(), loops.loops.end());
    storing.domain.insert(storing.domain.end(), loops.tails.begin(), loops.tails.end());
    for (const Condition& mask : masks_)
      storing.domain.push_back({sweep.At(mask.slack, positions)});
    storing.stores = WithResult(nest_.stores, MakeLoad(type_, buffer, box_.Offset()));
    std::vector<Value> values;
    for (const Assignment& store : storing.stores) values.push_back(store.value);
    values = sweep.At(Simplify(values, facts_), positions);
    for (size_t i = 0; i < values.size(); ++i) {
      Index& offset = storing.stores[i].address.offset;
      offset = sweep.At(facts_.Simplify(offset), positions);
      storing.stores[i].value = values[i];
    }

    Nest reducing = std::exchange(nest_, std::move(storing));
    reducing.loops.erase(reducing.loops.begin(), reducing.loops.begin() + depth_);
    reducing.stores = {{{buffer, box_.Offset()}, MakeAccumulator(type_)}};
    AddNest(std::move(reducing), {.around = around}, plan_);
  }

  Nest& nest_;
  Plan& plan_;
  int depth_;
  Facts facts_;
  Lanes lanes_;
  Type type_;  // This is the type of the accumulators.
  // The first store decides for all. These are the size of its elements, and its offset.
  int size_;
  Index offset_;
  Box box_;
  std::vector<Condition> masks_;  // These are the conditions of the domain that bear on the stores.
};

}  // namespace

void CoalesceStores(Nest& nest, const Gpu& gpu, Storage& storage, Plan& plan) {
  if (!nest.reduction || !nest.bindings.empty()) return;
  // Other threads would make the stores than those that have these operands.
  bool reads_registers = false;
  for (const Assignment& store : nest.stores) {
    Visit({&store.value, 1}, [&](const ValueNode& node) {
      reads_registers |= node.kind == ValueNode::Kind::kLoad &&
                         plan.buffers[node.id].scope == BufferScope::kRegisters;
    });
  }
  if (reads_registers) return;
  StoreCoalescer(nest, plan).Coalesce(gpu, storage);
}

}  // namespace hone
