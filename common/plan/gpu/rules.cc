#include "common/plan/gpu/rules.h"

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "absl/strings/str_join.h"
#include "common/base/arithmetic.h"
#include "common/base/status.h"
#include "common/plan/core/illegal.h"
#include "common/plan/core/storage.h"
#include "common/plan/core/tile_rules.h"
#include "common/plan/gpu/banks.h"
#include "common/plan/gpu/coalescing.h"
#include "common/plan/gpu/grid.h"
#include "common/plan/gpu/resident.h"
#include "common/plan/gpu/staging.h"
#include "common/plan/gpu/warp_tile.h"

namespace hone {
namespace {

using Kind = ValueNode::Kind;

constexpr int64_t kMaxThreadAccumulators = 128;
// The limit is low because a GPU counts the groups of copies in flight in only a few bits.
constexpr int64_t kMostCopiesAhead = 7;

bool HasInstruction(std::span<const Step> steps) {
  return std::ranges::count(steps, Verb::kInstruction, &Step::verb) > 0;
}

bool SpreadsOverThreads(const Step& step) {
  return step.verb == Verb::kWarps || step.verb == Verb::kThreads;
}

// Returns a lower bound on the threads of the block in which this group runs.
int64_t ThreadsAt(const Placement& placement, const Plan& plan) {
  const Team team = TeamOf(placement.nest.loops, HasInstruction(placement.group->steps), plan);
  return std::max(RoundUp(team.threads, kWarpSize),
                  placement.parent ? ThreadsAt(*placement.parent, plan) : 0);
}

// Returns where a tile must be larger than what is left of its axis. An instruction has only one
// shape, so its splits are kept. Threads that share a reduction combine their results in pairs, so
// their loops are rounded up to powers of two.
LoopRounding RoundingFor(const IterationSpace& space, std::span<const Step> steps) {
  LoopRounding rounding{.keeps_innermost = HasInstruction(steps)};
  bool reduced = false;
  for (const Step& step : steps) {
    if (!SpreadsOverThreads(step)) continue;
    for (const LoopRef& loop : step.loops) {
      rounding.powers_of_two.emplace_back(loop.axis, std::max(loop.part, 0));
      reduced |= loop.axis >= space.rank;
    }
  }
  if (!reduced) rounding.powers_of_two.clear();
  return rounding;
}

absl::Status CheckThreads(const LoopNest& nest, std::span<const Step> steps, const Plan& plan) {
  double lanes = 1;
  double warps = 1;
  bool by_warps = HasInstruction(steps);
  for (const Var var : nest.loops) {
    const Loop& loop = plan.loops[var];
    if (loop.kind == LoopKind::kWarp) warps *= static_cast<double>(loop.extent);
    if (loop.kind == LoopKind::kThread) lanes *= static_cast<double>(loop.extent);
    by_warps |= loop.kind == LoopKind::kWarp;
  }
  if (HasInstruction(steps) && lanes > 1) {
    const Step step = FirstStep(steps, {Verb::kInstruction});
    return Illegal(step, "%s takes a whole warp, so its stage can have 'warps' but no 'threads'",
                   step.name);
  }
  const auto last = std::find_if(steps.rbegin(), steps.rend(), SpreadsOverThreads);
  if (by_warps && lanes > kWarpSize) {
    return Illegal(*last, "'%s' asks for %.0f threads in a warp, which has %d", nest.space.name,
                   lanes, kWarpSize);
  }
  if (const double threads = by_warps ? warps * kWarpSize : lanes; threads > kMaxBlockThreads) {
    return Illegal(*last, "'%s' asks for %.0f threads in a block, and a GPU allows %d",
                   nest.space.name, threads, kMaxBlockThreads);
  }
  return absl::OkStatus();
}

class GpuRules final : public DeviceRules {
 public:
  GpuRules(const Workload& workload, const Target& target, Plan& plan)
      : workload_(workload), target_(target), plan_(plan) {}

  absl::StatusOr<LoopNest> MakeLoops(IterationSpace space, std::span<const Step> steps) override {
    for (const Step& step : steps) {
      if (step.verb != Verb::kParallel && step.verb != Verb::kVector) continue;
      return Illegal(step, "this step is for a CPU target");
    }
    const LoopRounding rounding = RoundingFor(space, steps);
    HONE_ASSIGN_OR_RETURN(LoopNest nest, BuildLoops(std::move(space), steps, plan_, rounding));
    HONE_RETURN_IF_ERROR(CheckThreads(nest, steps, plan_));
    return nest;
  }

  bool IsPrivateInside(const Loop& /*loop*/) const override { return true; }

  // Where each pass of a warp's store covers short pieces of several rows, a sector's worth of
  // padding starts those rows in different banks.
  int64_t RowPadding(const Placement& placement, int64_t row, Type type) const override {
    constexpr int64_t kPieceBytes = 32;
    if (row * SizeOf(type) % (2 * kPieceBytes) != 0) return 0;
    const Index& column = placement.axes[placement.region.size() - 1];
    bool several_rows = HasInstruction(placement.group->steps);
    int64_t piece = several_rows ? kPieceBytes : 0;
    for (const Digit& digit : TeamOf(placement.nest.loops, several_rows, plan_).digits) {
      if (digit.weight >= kWarpSize || digit.extent == 1 || plan_.loops[digit.var].reduces)
        continue;
      const int64_t stride = column.Stride(digit.var).value_or(0);
      several_rows |= stride == 0;
      piece = std::max(piece, stride * digit.extent * SizeOf(type));
    }
    return several_rows && piece > 0 && piece < kBankRowBytes
               ? RoundUp(piece, kWidestAccessBytes) / SizeOf(type)
               : 0;
  }

  absl::Status CheckPartialResults(std::span<const Step> steps,
                                   const Loop& reduced) const override {
    return Illegal(FirstStep(steps, {Verb::kOrder}),
                   "on a GPU the reduced loops must be just around the tile, and '%s' is not",
                   reduced.name);
  }

  // A read may be packed twice. The copy outside all loops is laid out box by box, where a box is
  // what one copy to shared memory takes, so that each box is contiguous.
  absl::StatusOr<Value> ApplyMark(const Mark& mark, Value value, const Placement& placement,
                                  Storage& storage) override {
    const Step* shared =
        !mark.packs.empty() && !mark.packs.back()->loops.empty() ? mark.packs.back() : nullptr;
    int box = placement.depth + plan_.TileDepth({.loops = placement.nest.loops});
    if (shared) {
      HONE_ASSIGN_OR_RETURN(box, placement.DepthOf(*shared, plan_));
    }
    int ahead = 0;
    for (const Step* step : mark.prefetches) {
      if (!shared || step->loops != shared->loops ||
          plan_.loops[placement.loops[box - 1]].kind != LoopKind::kSerial) {
        return Illegal(*step,
                       "on a GPU a prefetch makes a copy run ahead, so the read must be packed at "
                       "the same loop, and that loop must be a plain one");
      }
      if (step->numbers[0] > kMostCopiesAhead) {
        return Illegal(*step, "a copy can run at most %d iterations ahead", kMostCopiesAhead);
      }
      ahead = std::max(ahead, static_cast<int>(step->numbers[0]));
    }
    const std::span<const Var> loops = placement.loops;
    for (const Step* step : mark.packs) {
      if (step->across) return Illegal(*step, "'across' is only for a CPU");
      CopyReader reader{.loops = loops, .outer = static_cast<size_t>(box)};
      if (step == shared) {
        reader = {.loops = loops.subspan(box),
                  .threads = ThreadsAt(placement, plan_),
                  .by_instruction = HasInstruction(placement.group->steps),
                  .ahead = ahead};
      }
      const int depth = step == shared ? box : 0;
      const Site site{loops.first(depth), placement.prepared || step->once};
      const std::string name =
          workload_.tensors[step->read.tensor].name + (depth > 0 ? ".shared" : ".packed");
      Copy copy = placement.CopyAt(depth, name, value);
      if (step->once) copy = ForAllSizes(std::move(copy), plan_);
      HONE_ASSIGN_OR_RETURN(value, Pack(*step, std::move(copy), site, reader, storage));
    }
    return value;
  }

  Nest CopyOnce(const Copy& copy, BufferId buffer) override {
    return GpuCopy(copy, {}, GpuOf(target_), plan_).MakeNest({buffer});
  }

  std::vector<Step> UsualSteps(const IterationSpace& space, Type type) const override {
    const auto loop = [&](int axis, int part = LoopRef::kWhole) {
      return LoopRef{space.stage, axis, part};
    };
    const int last = space.rank - 1;
    const int64_t lanes = HardwareOf(target_).vector_bytes / SizeOf(type);
    // A thread loads a few shares at once. Where there are more, several threads take part.
    constexpr int64_t kThreads = 128;
    constexpr int64_t kAtOnce = 8;
    Step fuse{.verb = Verb::kFuse};
    int64_t results = 1;
    for (int axis = 0; axis <= last; ++axis) {
      fuse.loops.push_back(loop(axis));
      results *= space.axes[axis].extent;
    }
    int64_t sharing = 1;
    std::vector<Step> steps;
    if (space.rank < std::ssize(space.axes)) {
      const auto wanted = std::bit_ceil<uint64_t>(CeilDiv(space.axes.back().extent, kAtOnce));
      sharing = std::min<int64_t>(static_cast<int64_t>(wanted), kWarpSize);
      steps = {{.verb = Verb::kSplit,
                .loops = {loop(space.rank)},
                .numbers = {kAtOnce * sharing, sharing}},
               {.verb = Verb::kRegisters, .loops = {loop(space.rank, 1)}},
               {.verb = Verb::kThreads, .loops = {loop(space.rank, 2)}}};
    }
    if (space.rank == 0) return steps;
    const int64_t width = results % lanes == 0 ? lanes : 1;
    steps.insert(steps.end(), {fuse,
                               {.verb = Verb::kSplit,
                                .loops = {loop(last)},
                                .numbers = {kThreads / sharing * width, width}},
                               {.verb = Verb::kBlocks, .loops = {loop(last, 0)}},
                               {.verb = Verb::kThreads, .loops = {loop(last, 1)}},
                               {.verb = Verb::kRegisters, .loops = {loop(last, 2)}}});
    return steps;
  }

  Verb OutermostVerb() const override { return Verb::kBlocks; }

  // A thread computes each key when it needs it, and keeps its heap in the result itself.
  void PrepareSort(Sort& /*sort*/, const Site& /*site*/, std::vector<Condition> /*domain*/,
                   Storage& /*storage*/) override {}

  absl::Status FinishNest(Nest& nest, std::span<const Step> steps, std::span<const Var> around,
                          Storage& storage) override {
    if (nest.reduction) DropNeedlessMasks(nest);
    HONE_ASSIGN_OR_RETURN(const Step* instruction, SelectInstruction(nest, steps, target_));
    if (instruction) HONE_RETURN_IF_ERROR(ArrangeWarpTile(*instruction, nest, plan_));
    const int64_t accumulators = TileVectors(nest, plan_, /*results_only=*/true);
    HONE_RETURN_IF_ERROR(
        CheckTileSize(nest, accumulators, kMaxThreadAccumulators, steps, around, plan_, target_));
    if (const Team team = TeamOf(nest, plan_); team.reduced_bits >= kWarpSize) {
      // The lanes of a warp combine their results first, so only one of them needs an exchange
      // slot.
      const int64_t holders = team.threads >> std::popcount(team.reduced_bits % kWarpSize);
      nest.reduction->exchange = storage.AddPrivate(
          FirstStep(steps, {Verb::kWarps, Verb::kThreads}), nest.name + ".exchange",
          nest.reduction->term->type, holders * accumulators);
    }
    if (!around.empty()) return absl::OkStatus();
    KeepInRegisters(nest, plan_);
    const LaunchGrid grid = GridOf(nest, plan_);
    if (grid.blocks > kMaxBlocks) {
      return Illegal(FirstStep(steps, {Verb::kBlocks}),
                     "'%s' asks for %.0f blocks, and a GPU allows %d", nest.name, grid.blocks,
                     kMaxBlocks);
    }
    HONE_RETURN_IF_ERROR(CheckSharedMemory(grid, storage));
    CoalesceStores(nest, GpuOf(target_), storage, plan_);
    return absl::OkStatus();
  }

 private:
  // Adds the nest that makes a packed copy, and returns the load of that copy.
  absl::StatusOr<Value> Pack(const Step& step, Copy copy, const Site& site,
                             const CopyReader& reader, Storage& storage) {
    // A copy that runs ahead cannot wait for what its own loop computes.
    const size_t ready = site.around.size() - (reader.ahead > 0 ? 1 : 0);
    HONE_RETURN_IF_ERROR(
        storage.CheckReady(step, copy.value, {site.around.first(ready), site.prepared}));
    const Type type = copy.value->type;
    std::vector<Condition> zeroed = copy.domain;
    if (copy.value->kind == Kind::kLoad && zeroed_.contains(copy.value->id)) {
      // The source is itself a zero-filled copy, so this copy needs no masks of its own.
      zeroed = zeroed_[copy.value->id];
      copy.domain.clear();
    }
    copy.value = storage.RedirectConstLoads({copy.value}, site)[0];
    const GpuCopy laid_out(copy, reader, GpuOf(target_), plan_);
    const int parts = reader.ahead + 1;
    HONE_ASSIGN_OR_RETURN(
        const BufferId buffer,
        storage.AddWorkspace(step, copy.name, type, laid_out.elements() * parts, site));
    Address start{buffer};
    if (!site.around.empty()) {
      const Var loop = site.around.back();
      plan_.buffers[buffer].staging = {reader.ahead, loop, laid_out.swizzled_row_bytes(),
                                       laid_out.direct()};
      start.offset = FloorMod(Index::Of(loop), parts) * static_cast<int64_t>(laid_out.elements());
    }
    zeroed_[buffer] = std::move(zeroed);
    AddNest(laid_out.MakeNest(start), site, plan_);
    return MakeLoad(type, buffer, start.offset + laid_out.Offset());
  }

  // Returns whether the value is a load of a copy that holds zeros wherever the condition fails.
  bool IsZeroUnless(const Value& value, const Condition& condition) const {
    const auto found = value->kind == Kind::kLoad ? zeroed_.find(value->id) : zeroed_.end();
    return found != zeroed_.end() && std::ranges::count(found->second, condition) > 0;
  }

  // Relaxes the conditions that zero-filled copies make needless. A product of two such copies is 0
  // past the end of a reduced axis, so its tiles need no masks there. Loops that have a nest placed
  // at them still stop at the end of the axis.
  void DropNeedlessMasks(Nest& nest) const {
    const Value& term = nest.reduction->term;
    if (nest.reduction->op != Op::kAdd || !term->Is(Op::kMul)) return;
    const auto placed = std::find_if(nest.loops.rbegin(), nest.loops.rend(),
                                     [&](Var var) { return !plan_.loops[var].nests.empty(); });
    const std::span<const Var> inner(placed.base(), nest.loops.end());
    for (Condition& condition : nest.domain) {
      const auto is_zero = [&](Value factor) {
        while (factor->Is(Op::kCast)) factor = factor->operands[0];
        return IsZeroUnless(factor, condition);
      };
      const auto reduced = [&](Var var) {
        return plan_.loops[var].reduces && condition.slack.Uses(var);
      };
      if (std::ranges::any_of(nest.loops, reduced) &&
          std::ranges::all_of(term->operands, is_zero)) {
        condition = plan_.FactsOf(nest.loops).Relaxed(condition, inner).value_or(condition);
      }
    }
  }

  absl::Status CheckSharedMemory(const LaunchGrid& grid, const Storage& storage) const {
    const int64_t limit = int64_t{GpuOf(target_).block_shared_kib} << 10;
    if (grid.shared_bytes <= limit) return absl::OkStatus();
    BufferId largest = grid.shared_offsets.begin()->first;
    std::vector<std::string> sizes;
    for (const auto& [id, offset] : grid.shared_offsets) {
      const Buffer& buffer = plan_.buffers[id];
      sizes.push_back(absl::StrCat(buffer.name, " ", buffer.bytes()));
      if (buffer.bytes() > plan_.buffers[largest].bytes()) largest = id;
    }
    return Illegal(storage.CauseOf(largest),
                   "a block would need %d bytes of shared memory (%s), and %s allows %d",
                   grid.shared_bytes, absl::StrJoin(sizes, ", "), target_.model, limit);
  }

  const Workload& workload_;
  const Target& target_;
  Plan& plan_;
  // Each copy holds zeros wherever one of its conditions fails.
  std::map<BufferId, std::vector<Condition>> zeroed_;
};

}  // namespace

std::unique_ptr<DeviceRules> MakeGpuRules(const Workload& workload, const Target& target,
                                          Plan& plan) {
  return std::make_unique<GpuRules>(workload, target, plan);
}

}  // namespace hone
