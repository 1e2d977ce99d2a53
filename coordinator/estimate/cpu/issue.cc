#include "coordinator/estimate/cpu/issue.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <ranges>

#include "absl/container/flat_hash_map.h"
#include "common/base/arithmetic.h"
#include "common/plan/cpu/vectors.h"
#include "coordinator/estimate/core/operation_cost.h"
#include "coordinator/estimate/cpu/tails.h"

namespace hone::estimate {
namespace {

using Kind = ValueNode::Kind;

// These constants describe a recent core, and are near enough for any x86-64.
constexpr double kIssueWidth = 4.5;
constexpr double kVectorPorts = 2;
// A core has two load ports, but cannot sustain a load for every multiply-add.
constexpr double kLoadPorts = 1.7;

constexpr double kFloatLatency = 4;
constexpr double kLoopEntryCycles = 2.5;
constexpr double kDrainCycles = 6;
constexpr double kSortedKeyCycles = 50;
// A vector that may lie across two cache lines costs this many extra loads.
constexpr double kStraddlingLoad = 0.75;
// A value that is kept for later steps but finds no register costs this many stores, and as many
// loads, in each step.
constexpr double kSpillsOfKept = 0.5;
// This share of the number of vector registers is left for the masks that go with kept values.
constexpr double kRegistersForTests = 0.25;
// A loop with more micro-operations than this no longer runs from the cache of decoded
// instructions.
constexpr double kDecodedCache = 2500;

// Counts of micro-operations, by the kind of execution port that they need.
struct Uops {
  double vector = 0;
  double loads = 0;
  double stores = 0;
  double scalar = 0;

  double total() const { return vector + loads + stores + scalar; }
  double Cycles() const {
    const double bound =
        std::max({vector / kVectorPorts, loads / kLoadPorts, stores, total() / kIssueWidth});
    // The busiest port is never kept quite full, and it gets nearer the less the other ports have
    // to do.
    return bound + 0.02 * total();
  }
};

// Counts the micro-operations of values over one shape of a nest's tile.
class Counter {
 public:
  Counter(const Plan& plan, const Nest& nest, std::span<const int64_t> extents)
      : plan_(plan),
        nest_(nest),
        tile_(std::span(nest.loops).subspan(plan.TileDepth(nest))),
        extents_(extents),
        instruction_(nest.reduction ? nest.reduction->instruction : nullptr) {}

  Uops Step(const Target& target) {
    const int registers = HardwareOf(target).vector_registers;
    const Reduction& reduction = *nest_.reduction;
    const Value& term = reduction.term;
    const double pieces = Pieces(kAll);
    const bool fused = term->Is(Op::kMul) && (reduction.fuses_product || instruction_);
    keeps_loads_ = KeepsLoads(term, static_cast<int64_t>(Accumulators()), registers);
    double held = 0;
    if (fused) {
      const std::array<Value, 2> factors = instruction_
                                               ? *MatchFactors(*instruction_, term)
                                               : std::array{term->operands[0], term->operands[1]};
      held = std::min(Pieces(Add(factors[0])), Pieces(Add(factors[1])));
      if (held == pieces) held = 0;
    } else {
      Add(term);
    }
    uops_.vector += pieces * (instruction_ ? instruction_->Cost(target)
                                           : OperationCost(reduction.op, term->type));
    if (reduction.op != Op::kAdd && IsFloat(term->type)) {
      // A min or max tests each value for NaN once, and keeps the answer as long as the value.
      // There are registers for few of those, and the others are moved in and out.
      uops_.vector +=
          2 * std::max(0.0, kept_ - kRegistersForTests * registers) - std::min(reused_, pieces);
    }
    const double lacking = Accumulators() + held + 1 - registers;
    const double spills =
        2 * std::max(0.0, lacking) + kSpillsOfKept * std::clamp(lacking + kept_, 0.0, kept_);
    uops_.loads += spills;
    uops_.stores += spills;
    // An operation waits for its reloaded value, so a spill is never quite hidden.
    uops_.vector += spills / 2;
    return uops_;
  }

  Uops Stores(std::span<const Assignment> stores) {
    for (const Assignment& store : stores) {
      Add(store.value);
      Access(store.address.offset, Results(), Direction::kStore);
      // A partial vector is stored in parts.
      for (size_t i = 0; i < tile_.size(); ++i) {
        if (!IsVector(i) || plan_.loops[tile_[i]].reduces) continue;
        const int parts = std::popcount<uint64_t>(extents_[i] % nest_.lanes);
        if (parts > 1) uops_.stores += (parts - 1) * Pieces(Results() & ~Bit(i));
      }
    }
    return uops_;
  }

  double Accumulators() const { return Pieces(instruction_ ? Results() : kAll); }

  // Returns the cost of combining the accumulators of reduced tile loops, and then their lanes.
  double Folding() const {
    double operations = Accumulators() - Pieces(Results());
    for (size_t i = 0; i < tile_.size(); ++i) {
      if (IsVector(i) && plan_.loops[tile_[i]].reduces) {
        operations += 2 * std::log2(nest_.lanes) * Pieces(Results());
      }
    }
    return operations * OperationCost(nest_.reduction->op, nest_.reduction->term->type);
  }

 private:
  enum class Direction : uint8_t { kLoad, kStore };

  using Dimensions = uint64_t;
  static constexpr Dimensions kAll = ~Dimensions{0};
  static Dimensions Bit(size_t i) { return Dimensions{1} << (i % 64); }

  bool IsVector(size_t i) const { return plan_.loops[tile_[i]].kind == LoopKind::kVector; }

  Dimensions Results() const {
    Dimensions dimensions = 0;
    for (size_t i = 0; i < tile_.size(); ++i)
      dimensions |= plan_.loops[tile_[i]].reduces ? 0 : Bit(i);
    return dimensions;
  }

  Dimensions Of(const Index& index) const {
    Dimensions dimensions = 0;
    for (size_t i = 0; i < tile_.size(); ++i) dimensions |= index.Uses(tile_[i]) ? Bit(i) : 0;
    return dimensions;
  }

  double Pieces(Dimensions dimensions) const {
    int64_t pieces = 1;
    for (size_t i = 0; i < tile_.size(); ++i) {
      if ((dimensions & Bit(i)) == 0) continue;
      const bool consumed = instruction_ && plan_.loops[tile_[i]].reduces;
      pieces *= CeilDiv(extents_[i], IsVector(i) ? nest_.lanes
                                     : consumed  ? instruction_->depth
                                                 : 1);
    }
    return static_cast<double>(pieces);
  }

  void Access(const Index& offset, Dimensions dimensions, Direction direction) {
    double& port = direction == Direction::kLoad ? uops_.loads : uops_.stores;
    const double pieces = Pieces(dimensions);
    int64_t unit = 1;
    std::optional<int64_t> stride = 0;
    int64_t transposable = 0;
    double lanes = 1;
    for (size_t i = 0; i < tile_.size(); ++i) {
      if ((dimensions & Bit(i)) == 0) continue;
      const std::optional<int64_t> step = offset.Stride(tile_[i]);
      if (IsVector(i)) {
        stride = step;
        lanes = static_cast<double>(std::min<int64_t>(extents_[i], nest_.lanes));
      } else if (instruction_ && plan_.loops[tile_[i]].reduces) {
        unit = step == 1 ? instruction_->depth : -1;
      } else if (step == 1) {
        transposable = std::min<int64_t>(extents_[i], nest_.lanes);
      } else if (!step) {
        // Each row has a pointer of its own, and only a few of those stay in registers.
        uops_.loads += std::max(0.0, static_cast<double>(extents_[i]) - 8);
        uops_.scalar += 0.1 * pieces;
      }
    }
    if (unit < 0) {
      port += pieces * instruction_->depth * (stride == 0 || stride == 1 ? 1 : lanes);
      uops_.vector += 2 * pieces * instruction_->depth;
    } else if (stride == 0 || stride == unit || lanes == 1) {
      port += pieces;
    } else if (transposable >= 3) {
      const double squares = pieces / static_cast<double>(transposable);
      port += squares * lanes * (transposable < nest_.lanes ? 2 : 1);
      uops_.vector += squares * nest_.lanes * std::log2(nest_.lanes);
    } else {
      const bool shuffled = stride && std::abs(*stride) <= 4 && direction == Direction::kLoad;
      const double parts = shuffled ? static_cast<double>(std::abs(*stride)) : lanes;
      port += pieces * parts;
      uops_.vector += pieces * parts;
    }
  }

  // The loads saved when unrolled steps read the same data for different rows, as a convolution
  // does.
  struct Overlap {
    double loaded = 1;  // This fraction of a step's pieces has not been loaded by an earlier step.
    double kept = 0;    // Keeping the others takes this many registers for each piece.
  };

  Overlap OverlapOf(const Index& offset) const {
    Overlap overlap;
    double distinct = 1;  // The loops seen so far load this many distinct values for each piece.
    for (const Var var :
         std::span(nest_.loops).first(plan_.TileDepth(nest_)) | std::views::reverse) {
      const Loop& loop = plan_.loops[var];
      if (loop.extent == 1) continue;
      if (loop.kind != LoopKind::kUnrolled || !loop.reduces) break;
      const int64_t tap = std::abs(offset.Stride(var).value_or(0));
      if (tap == 0) continue;
      const auto taps = static_cast<double>(loop.extent);
      double widening = taps;
      for (size_t i = 0; i < tile_.size(); ++i) {
        const int64_t row = std::abs(offset.Stride(tile_[i]).value_or(0));
        if (IsVector(i) || row == 0 || row % tap != 0 || row / tap >= loop.extent) continue;
        const auto rows = static_cast<double>(extents_[i]);
        const double shift = static_cast<double>(row) / static_cast<double>(tap);
        widening = std::min(widening, ((rows - 1) * shift + taps) / rows);
        // A value is used again `shift` steps later, so this many steps' values wait at one time.
        const double waiting = std::min(shift, taps - shift);
        overlap.kept = std::max(overlap.kept, (distinct * (rows - 1) + 1) / rows * waiting);
      }
      overlap.loaded *= widening / taps;
      distinct *= widening;
    }
    return overlap.loaded < 1 ? overlap : Overlap();
  }

  // Returns whether a vector load may cross a cache line. That includes any load of an argument,
  // since callers often align their pointers to only 16 bytes.
  bool MayStraddle(const ValueNode& load) const {
    for (size_t i = 0; i < tile_.size(); ++i) {
      if (!IsVector(i) || !load.index.Uses(tile_[i])) continue;
      const auto unaligned = [&](const Index::Term& term) {
        return term.atom.var != tile_[i] && term.coefficient % nest_.lanes != 0;
      };
      return !instruction_ && (plan_.buffers[load.id].scope == BufferScope::kArgument ||
                               std::ranges::any_of(load.index.terms(), unaligned));
    }
    return false;
  }

  // A guard costs nothing where a loop's bounds enforce it or peeled code decides it.
  bool IsFree(const Condition& guard) const {
    const bool skipped = nest_.reduction && std::ranges::count(nest_.reduction->support, guard) > 0;
    return (skipped && Of(guard.slack) == 0) || IsDecided(plan_, guard);
  }

  // Returns whether the node is a selection whose test depends only on the tile's register loops.
  bool IsChosenByPiece(const ValueNode& node) const {
    return node.Is(Op::kSelect) && node.operands[0]->kind == Kind::kTest &&
           std::ranges::all_of(VarsOf(node.operands[0]), [&](Var var) {
             return plan_.loops[var].kind == LoopKind::kRegister;
           });
  }

  Dimensions Add(const Value& value) {
    if (const auto found = seen_.find(value); found != seen_.end()) return found->second;
    Dimensions dimensions = value->kind == Kind::kAccumulator ? Results() : Of(value->index);
    for (const Value& operand : value->operands) dimensions |= Add(operand);
    for (const Condition& guard : value->conditions) dimensions |= Of(guard.slack);
    const double pieces = Pieces(dimensions);
    for (const Condition& guard : value->conditions) {
      if (!IsFree(guard)) uops_.scalar += 2 * Pieces(Of(guard.slack)) + pieces;
    }
    if (value->kind == Kind::kLoad) {
      const double before = uops_.loads;
      Access(value->index, dimensions, Direction::kLoad);
      if (MayStraddle(*value)) uops_.loads += kStraddlingLoad * pieces;
      const Overlap overlap = keeps_loads_ ? OverlapOf(value->index) : Overlap();
      uops_.loads = std::lerp(before, uops_.loads, overlap.loaded);
      kept_ += overlap.kept * pieces;
      reused_ += (1 - overlap.loaded) * pieces;
    } else if (IsChosenByPiece(*value)) {
      // The code of each piece has only its own branch.
    } else if (value->kind == Kind::kOperation && (dimensions != 0 || tile_.empty())) {
      const bool slow_multiply = value->Is(Op::kMul) && !IsFloat(value->type);
      uops_.vector += pieces * (slow_multiply ? 2 : OperationCost(value->op, value->type));
    } else if (value->kind == Kind::kOperation) {
      uops_.vector += 1;
    }
    return seen_[value] = dimensions;
  }

  const Plan& plan_;
  const Nest& nest_;
  std::span<const Var> tile_;
  std::span<const int64_t> extents_;
  const Instruction* instruction_;
  absl::flat_hash_map<Value, Dimensions> seen_;
  Uops uops_;
  bool keeps_loads_ = false;
  double kept_ = 0;    // This many registers hold loaded values for later steps.
  double reused_ = 0;  // A step takes this many values from earlier ones, and does not load them.
};

}  // namespace

IssueCost EstimateIssue(const Plan& plan, const NestWork& work, const Target& target) {
  const Nest& nest = *work.nest;
  const int tile_depth = work.depth + plan.TileDepth(nest);
  const int accumulation_depth = work.depth + plan.AccumulationDepth(nest);
  IssueCost cost;

  double unrolled = 1;
  // This is the innermost rolled loop's overhead, in micro-operations for each step.
  double iteration_uops = 0;
  for (int position = tile_depth; position-- > work.depth;) {
    const Loop& loop = plan.loops[work.loops[position]];
    if (iteration_uops == 0 && loop.extent > 1 && loop.kind != LoopKind::kUnrolled) {
      iteration_uops = 3 / (unrolled * loop.unroll);
    }
    unrolled *= static_cast<double>(loop.kind == LoopKind::kUnrolled ? loop.extent : loop.unroll);
    if (loop.peeled) cost.versions *= static_cast<double>(std::min<int64_t>(loop.extent, 3));
    if (loop.extent == 1 || loop.kind == LoopKind::kUnrolled) continue;
    cost.loop_cycles += kLoopEntryCycles * work.Entries(position);
    if (loop.IsConcurrent()) cost.loop_cycles += 2 * work.Entries(position + 1);
    cost.loop_cycles +=
        0.1 * static_cast<double>(loop.prefetches.size()) * work.Entries(position + 1);
  }

  // Each tile is visited this many times, and all passes but the last store a partial result.
  double passes = 1;
  for (int position = work.depth; position < accumulation_depth; ++position) {
    if (plan.loops[work.loops[position]].reduces) passes *= work.trips[position];
  }
  const double tiles = work.Entries(accumulation_depth);
  const std::vector<TileShape> depths = TileShapesOf(plan, work, /*reduced=*/true);
  double steps = 0;
  for (const TileShape& depth : depths) steps += depth.share * work.Entries(tile_depth);
  steps *= work.kept;

  for (const TileShape& shape : TileShapesOf(plan, work, /*reduced=*/false)) {
    Counter counter(plan, nest, shape.extents);
    Uops finish = counter.Stores(nest.stores);
    if (!nest.reduction) {
      finish.scalar += iteration_uops;
      cost.tile_cycles += shape.share * tiles * finish.Cycles();
      cost.code_size = std::max(cost.code_size, finish.total() * unrolled);
      continue;
    }
    const double accumulators = counter.Accumulators();
    Uops step = Counter(plan, nest, shape.extents).Step(target);
    step.scalar += iteration_uops;
    // A step takes at least the latency of an accumulator's dependency chain, and one that only
    // just covers that latency still stalls now and then.
    const double chain = nest.reduction->instruction ? nest.reduction->instruction->latency
                         : IsFloat(nest.reduction->term->type) ? kFloatLatency
                                                               : 1;
    cost.step_cycles += shape.share * steps * (std::max(step.Cycles(), chain) + 0.08 * chain);
    const double start = kDrainCycles + (accumulators + counter.Folding()) / kVectorPorts;
    cost.tile_cycles += shape.share * tiles *
                        (start + (finish.Cycles() + 1.5 * accumulators * (passes - 1)) / passes);
    if (accumulators >= cost.accumulators) {
      cost.accumulators = accumulators;
      cost.loads_per_operation = step.loads / std::max(step.vector, 1.0);
      cost.code_size = step.total() * unrolled + finish.total();
    }
  }
  if (nest.sort) {
    const double count = static_cast<double>(Facts().RangeOf(nest.sort->count).high);
    cost.tile_cycles +=
        tiles * (plan.loops[nest.sort->position].Trips() + kSortedKeyCycles * count);
  }
  const double decoding = 1 + 0.1 * std::max(0.0, std::log2(cost.code_size / kDecodedCache * 4));
  cost.step_cycles *= decoding;
  cost.tile_cycles *= decoding;
  return cost;
}

}  // namespace hone::estimate
