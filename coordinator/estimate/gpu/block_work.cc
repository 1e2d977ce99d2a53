#include "coordinator/estimate/gpu/block_work.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <map>
#include <set>

#include "common/base/arithmetic.h"
#include "common/plan/core/tile_rules.h"
#include "common/plan/gpu/banks.h"
#include "common/plan/gpu/lanes.h"

namespace hone::estimate {
namespace {

constexpr int kPassBytes = 128;
constexpr int kBankCount = 32;
// With this many lanes, every scheduler of a multiprocessor can start a multiplication each cycle.
constexpr int kFullLanes = 128;

constexpr double kMemoryLatency = 500;
constexpr double kSharedLatency = 30;
constexpr double kBarrierLatency = 40;
constexpr double kLoopInstructions = 4;
constexpr double kBaseRegisters = 24;
// When a block asks for the same bytes again, this fraction of them has left L1.
constexpr double kMissedAgain = 0.2;
constexpr double kKeptInL1Bytes = 16 << 10;  // Each block can count on L1 to keep this many bytes.

double GpuWeight(const ValueNode& node, const Gpu& gpu) {
  double weight = 1;
  if (node.op == Op::kExp || node.op == Op::kDiv || node.op == Op::kSqrt) weight = 8;
  if (node.op > Op::kSqrt || node.op == Op::kLog) weight = node.op >= Op::kFloor ? 4 : 25;
  if (node.op == Op::kFloorDiv || node.op == Op::kFloorMod) weight = 30;
  const int lanes = node.type == Type::kF64 ? gpu.f64_lanes
                    : IsFloat(node.type)    ? gpu.f32_lanes
                                            : 64;
  return weight * kFullLanes / lanes;
}

// Adds one nest, and those placed in it, to a block's work.
class NestCounter {
 public:
  NestCounter(const Nest& nest, std::vector<Var> around, const Plan& plan, const Gpu& gpu,
              BlockWork& work)
      : nest_(nest),
        plan_(plan),
        gpu_(gpu),
        work_(work),
        loops_(std::move(around)),
        lanes_(nest, plan),
        team_(lanes_.team()),
        warps_(static_cast<double>(CeilDiv(team_.threads, kWarpSize))),
        instruction_(nest.reduction ? nest.reduction->instruction : nullptr) {}

  void Add() {
    const size_t stores_at = loops_.size() + plan_.AccumulationDepth(nest_);
    for (const Var var : nest_.loops) {
      loops_.push_back(var);
      const Loop& loop = plan_.loops[var];
      if (loop.kind == LoopKind::kSerial && loop.extent > loop.unroll) {
        Issue(Trips(loops_.size()) / loop.unroll * kLoopInstructions);
      }
      if (!loop.nests.empty()) AddPlaced(loop);
    }
    facts_ = plan_.FactsOf(loops_);
    double registers = 0;
    if (nest_.reduction) {
      const double accumulators =
          static_cast<double>(TileVectors(nest_, plan_, /*results_only=*/true));
      work_.accumulators = std::max(work_.accumulators, accumulators);
      Start(loops_.size());
      instruction_ ? AddProducts() : AddTerms();
      registers = accumulators * std::ceil(SizeOf(nest_.reduction->term->type) / 4.0) + End();
      AddFolding(accumulators, Trips(stores_at));
    }
    Start(stores_at);
    AddStores();
    if (nest_.sort) {
      const double keys = plan_.loops[nest_.sort->position].Trips();
      work_.waiting_cycles += trips_ * keys * kSharedLatency;
    }
    const double stored = End();
    if (Ahead() > 0) {
      // A copy that runs ahead holds its registers throughout its consumer's loop.
      held_ = IsAsynchronous() ? std::min(requests_, 8.0) * 2 : stored + requests_;
    } else if (!nest_.reduction) {
      registers = stored;
    }
    work_.registers =
        std::max(work_.registers, kBaseRegisters + registers + held_ + ResidentRegisters());
  }

 private:
  // Returns how often a block runs the body of the first `depth` loops. With `rolled`, the unrolled
  // copies of a body together count as one.
  double Trips(size_t depth, bool rolled = false) const {
    double trips = 1;
    for (const Var var : std::span(loops_).first(depth)) {
      const Loop& loop = plan_.loops[var];
      if (loop.kind > (rolled ? LoopKind::kSerial : LoopKind::kUnrolled)) continue;
      trips *= rolled ? std::ceil(loop.Trips() / loop.unroll) : loop.Trips();
    }
    return trips;
  }

  // Adds the nests placed at a loop. Their copies are in flight together, and share their barriers.
  void AddPlaced(const Loop& loop) {
    const double trips = Trips(loops_.size());
    int ahead = 0;
    bool waits = false;
    for (const NestId id : loop.nests) {
      NestCounter placed(plan_.nests[id], loops_, plan_, gpu_, work_);
      placed.Add();
      held_ += placed.held_;
      ahead =
          std::max(ahead, placed.IsAsynchronous() ? placed.Ahead() : std::min(placed.Ahead(), 1));
      const std::vector<Assignment>& stores = plan_.nests[id].stores;
      waits |= placed.Ahead() == 0 && !stores.empty() && !InRegisters(stores[0].address.buffer);
    }
    work_.waiting_cycles += trips * kBarrierLatency * (waits ? 2 : 1);
    if (ahead == 0) return;
    work_.waiting_cycles += Trips(loops_.size() - 1) * kMemoryLatency;
    work_.pipelined_cycles += trips * kMemoryLatency / ahead;
  }

  int Ahead() const {
    return nest_.stores.empty() ? 0 : plan_.buffers[nest_.stores[0].address.buffer].staging.ahead;
  }
  bool IsAsynchronous() const {
    return Ahead() > 0 && plan_.buffers[nest_.stores[0].address.buffer].staging.direct;
  }

  void Issue(double instructions) {
    work_.instructions += instructions * warps_;
    work_.longest_warp += instructions;
  }

  // Start and End bracket the counting of each statement. End returns how many registers the
  // statement's loads fill.
  void Start(size_t depth) {
    trips_ = Trips(depth);
    rolled_ = Trips(depth, /*rolled=*/true);
    reads_global_ = reads_shared_ = false;
    loaded_words_ = requests_ = 0;
    earlier_footprints_ = work_.footprints.size();
  }
  double End() {
    // A copy that passes through registers runs ahead only if it is written out whole. A loop of it
    // waits for its loads in each turn.
    const bool loops = !nest_.loops.empty() && !plan_.loops[nest_.loops[0]].InTile();
    if (Ahead() == 0 || (loops && !IsAsynchronous())) {
      work_.waiting_cycles += rolled_ * (reads_global_   ? kMemoryLatency
                                         : reads_shared_ ? kSharedLatency
                                                         : 0);
    }
    return loaded_words_;
  }
  void IssueInBody(double instructions) {
    Issue(trips_ * instructions);
    work_.code_size += instructions * trips_ / rolled_;
  }

  // Returns how many different values one thread has of an expression that depends on `vars`.
  double Count(std::span<const Var> vars) const {
    double count = 1;
    for (size_t i = 0; i < nest_.loops.size(); ++i) {
      const Var var = nest_.loops[i];
      const Loop& loop = plan_.loops[var];
      if (!loop.InRegisters() || std::ranges::count(vars, var) == 0) continue;
      // A lane has every eighth of an instruction's rows, and a quarter of its columns.
      const int among = !instruction_ ? 1 : i + 3 == nest_.loops.size() ? 8 : 4;
      count *= static_cast<double>(loop.extent) / among;
    }
    return count;
  }

  void AddValues(std::span<const Value> values) {
    std::map<const ValueNode*, std::vector<Var>> vars;
    Visit(values, [&](const ValueNode& node) {
      std::vector<Var>& own = vars[&node] = node.index.Vars();
      for (const Condition& condition : node.conditions) {
        for (const Var var : condition.slack.Vars()) own.push_back(var);
      }
      if (node.kind == ValueNode::Kind::kAccumulator) {
        std::ranges::copy_if(nest_.loops, std::back_inserter(own),
                             [&](Var var) { return !plan_.loops[var].reduces; });
      }
      for (const Value& operand : node.operands) {
        own.insert(own.end(), vars[operand.get()].begin(), vars[operand.get()].end());
      }
      std::ranges::sort(own);
      own.erase(std::unique(own.begin(), own.end()), own.end());
      if (node.kind == ValueNode::Kind::kOperation) IssueInBody(Count(own) * GpuWeight(node, gpu_));
      if (node.kind == ValueNode::Kind::kLoad) {
        AddAccess({node.id, node.index}, node.conditions, own, /*stores=*/false);
      }
    });
  }

  void AddTerms() {
    const Reduction& reduction = *nest_.reduction;
    AddValues({&reduction.term, 1});
    const bool fused = reduction.op == Op::kAdd && reduction.term->Is(Op::kMul) &&
                       (reduction.fuses_product || !IsFloat(reduction.term->type));
    if (!fused) IssueInBody(Count(nest_.loops));
  }

  void AddProducts() {
    const std::span<const Var> tile = std::span(nest_.loops).last(3);
    const auto extent = [&](int i) { return static_cast<double>(plan_.loops[tile[i]].extent); };
    const int bytes = SizeOf(instruction_->operands[0]);
    const double products = extent(0) * extent(1) * extent(2);
    IssueInBody(products / (instruction_->rows * instruction_->columns * instruction_->depth));
    work_.tensor_cycles += trips_ * warps_ * products * bytes / (2 * gpu_.f16_products_per_cycle);
    const std::array<Value, 2> factors = *MatchFactors(*instruction_, nest_.reduction->term);
    for (const int which : {0, 1}) {
      const bool rounded = factors[which]->Is(Op::kCast) && factors[which]->type == Type::kTF32;
      const ValueNode& factor = rounded ? *factors[which]->operands[0] : *factors[which];
      const double words = extent(which) * extent(2) * bytes / kPassBytes;
      if (IsResident(factors[which])) {
        AddValues({&factors[which], 1});
        continue;
      }
      const bool shared = factor.kind == ValueNode::Kind::kLoad && IsShared(factor.id);
      (shared ? reads_shared_ : reads_global_) = true;
      loaded_words_ += 2 * words;
      IssueInBody(words * ((shared ? 0.25 : 3) + (rounded ? 2 : 0)));
      work_.passes += trips_ * warps_ * words * (shared ? 1 : 8);
      if (shared) continue;
      work_.l2_bytes += trips_ * warps_ * words * kPassBytes;
      if (factor.kind == ValueNode::Kind::kLoad) AddFootprint(factor.id, VarsOf(factors[which]));
    }
  }

  void AddFolding(double accumulators, double trips) {
    const int shuffles = std::popcount(team_.reduced_bits % kWarpSize);
    const int others = (1 << std::popcount(team_.reduced_bits / kWarpSize)) - 1;
    Issue(trips * accumulators * (2 * shuffles + (others > 0 ? 3 : 0)));
    work_.longest_warp += trips * accumulators * 2 * others;
    work_.passes += trips * warps_ * accumulators * (shuffles + (others > 0 ? 2 : 0));
    work_.waiting_cycles +=
        trips * (shuffles * kSharedLatency + (others > 0 ? 2 * kBarrierLatency : 0));
  }

  void AddStores() {
    std::vector<Value> values;
    for (const Assignment& store : nest_.stores) values.push_back(store.value);
    AddValues(values);
    for (const Assignment& store : nest_.stores) {
      AddAccess(store.address, nest_.domain, store.address.offset.Vars(), /*stores=*/true);
    }
  }

  bool IsShared(BufferId id) const { return plan_.buffers[id].scope == BufferScope::kWorker; }

  bool InRegisters(BufferId id) const { return plan_.buffers[id].scope == BufferScope::kRegisters; }

  // Returns whether a value is computed from registers alone.
  bool IsResident(const Value& value) const {
    bool resident = true;
    Visit({&value, 1}, [&](const ValueNode& node) {
      resident &= node.kind != ValueNode::Kind::kLoad || InRegisters(node.id);
    });
    return resident;
  }

  // Returns the registers that buffers take while the nest runs, besides its own results.
  double ResidentRegisters() const {
    std::set<BufferId> live;
    Visit(nest_.Values(), [&](const ValueNode& node) {
      if (node.kind == ValueNode::Kind::kLoad) live.insert(node.id);
    });
    for (const Var var : loops_) {
      for (const NestId id : plan_.loops[var].nests) {
        for (const Assignment& store : plan_.nests[id].stores) {
          if (plan_.buffers[store.address.buffer].carried) live.insert(store.address.buffer);
        }
      }
    }
    double registers = 0;
    for (const BufferId id : live) {
      const Buffer& buffer = plan_.buffers[id];
      registers += static_cast<double>(std::ssize(buffer.slots) * CeilDiv(SizeOf(buffer.type), 4));
    }
    return registers;
  }

  // Returns the instructions that each access spends on the divisions in its index. Those that no
  // enclosing loop changes are hoisted, and cost nothing.
  double Divisions(const Index& index) const {
    double count = 0;
    for (const Index::Term& term : index.terms()) {
      if (!term.atom.left) continue;
      const std::vector<Var> vars = term.atom.left->Vars();
      const auto moves = [&](Var var) { return plan_.loops[var].kind <= LoopKind::kUnrolled; };
      const auto own = [&](Var var) { return plan_.loops[var].InTile(); };
      if ((trips_ > 1 && std::ranges::none_of(vars, moves)) || std::ranges::none_of(vars, own))
        continue;
      count += (std::has_single_bit<uint64_t>(term.atom.divisor) ? 0.25 : 1.5) +
               Divisions(*term.atom.left);
    }
    return count;
  }

  bool WasReadEarlier(BufferId id) const {
    return std::ranges::count(std::span(work_.footprints).first(earlier_footprints_), id,
                              &BlockWork::Footprint::buffer) > 0;
  }

  double AddFootprint(BufferId id, std::vector<Var> vars) {
    const Buffer& buffer = plan_.buffers[id];
    double bytes = SizeOf(buffer.type);
    for (const Var var : vars) {
      if (plan_.loops[var].kind != LoopKind::kBlock)
        bytes *= static_cast<double>(plan_.loops[var].extent);
    }
    bytes = std::min(bytes, static_cast<double>(buffer.bytes()));
    // A buffer that the block reads again is still in L1, unless the block reads much of it.
    if (std::ranges::count(work_.footprints, id, &BlockWork::Footprint::buffer) > 0) {
      return WasReadEarlier(id) && bytes > kKeptInL1Bytes ? bytes : 0;
    }
    work_.footprints.push_back({id, bytes, std::move(vars)});
    return bytes;
  }

  void AddAccess(const Address& address, std::span<const Condition> conditions,
                 const std::vector<Var>& vars, bool stores) {
    if (InRegisters(address.buffer)) return;
    const int size = SizeOf(plan_.buffers[address.buffer].type);
    const bool shared = IsShared(address.buffer);
    const int bytes = size * lanes_.Width(address.offset, conditions, size, facts_);
    const double requests = Count(vars) * size / bytes;
    if (!stores) {
      loaded_words_ += requests * std::max(bytes / 4, 1);
      // Outside all loops, the later members of a tile fusion find the rows that the first one
      // loaded still in registers.
      if (trips_ == 1 && WasReadEarlier(address.buffer)) return;
      (shared ? reads_shared_ : reads_global_) = true;
      requests_ += requests;
    }
    const double each =
        1 + (shared ? 0 : 1) + static_cast<double>(conditions.size()) + Divisions(address.offset);
    if (!(stores && IsAsynchronous())) IssueInBody(requests * each);

    const int unit = shared ? std::max(bytes, 4) : kSectorBytes;
    std::array<int64_t, kWarpSize> units{};
    const int swizzle = plan_.buffers[address.buffer].staging.swizzled_row_bytes;
    for (int lane = 0; lane < kWarpSize; ++lane)
      units[lane] = FloorDiv(SwizzledByte(lanes_.At(address.offset, lane) * size, swizzle), unit);
    std::ranges::sort(units);
    const std::span distinct(units.begin(), std::unique(units.begin(), units.end()));
    const double ideal =
        std::max(std::ceil(static_cast<double>(distinct.size()) * unit / kPassBytes), bytes / 8.0);
    double passes = 0;
    if (shared) {
      std::array<int, kBankCount> banks{};
      for (const int64_t at : distinct)
        passes = std::max<double>(passes, ++banks[FloorMod(at * unit / 4, kBankCount)]);
    } else {
      for (size_t i = 0; i < distinct.size(); ++i)
        passes += i == 0 || distinct[i] / 4 != distinct[i - 1] / 4;
    }
    const double all = trips_ * warps_ * requests;
    work_.passes += all * std::max(passes, ideal);
    work_.conflict_passes += all * std::max(passes - ideal, 0.0);
    if (shared) return;
    const double asked = all * static_cast<double>(distinct.size()) * kSectorBytes;
    const double needed = std::min(AddFootprint(address.buffer, vars), asked);
    work_.l2_bytes += needed + (stores || Ahead() > 0 ? 1 : kMissedAgain) * (asked - needed);
  }

  const Nest& nest_;
  const Plan& plan_;
  const Gpu& gpu_;
  BlockWork& work_;
  std::vector<Var> loops_;  // The loops around the nest come first, and then its own.
  Facts facts_;
  Lanes lanes_;
  const Team& team_;
  double warps_;
  const Instruction* instruction_;
  double held_ = 0;  // Copies that run ahead hold this many registers.

  // The fields below describe the statement that is being counted.
  double trips_ = 1;
  double rolled_ = 1;
  double loaded_words_ = 0;
  double requests_ = 0;
  size_t earlier_footprints_ = 0;
  bool reads_global_ = false;
  bool reads_shared_ = false;
};

}  // namespace

BlockWork WorkOfBlock(const Nest& outermost, const Plan& plan, const Gpu& gpu) {
  BlockWork work;
  NestCounter(outermost, {}, plan, gpu, work).Add();
  return work;
}

}  // namespace hone::estimate
