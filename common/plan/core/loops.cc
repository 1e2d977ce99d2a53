#include "common/plan/core/loops.h"

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/arithmetic.h"
#include "common/base/status.h"
#include "common/plan/core/illegal.h"

namespace hone {
namespace {

std::optional<LoopKind> KindOf(Verb verb) {
  switch (verb) {
    case Verb::kParallel:
      return LoopKind::kParallel;
    case Verb::kUnroll:
      return LoopKind::kUnrolled;
    case Verb::kRegisters:
      return LoopKind::kRegister;
    case Verb::kVector:
      return LoopKind::kVector;
    case Verb::kBlocks:
      return LoopKind::kBlock;
    case Verb::kWarps:
      return LoopKind::kWarp;
    case Verb::kThreads:
      return LoopKind::kThread;
    default:
      return std::nullopt;
  }
}

// Implements BuildLoops. It fuses, splits, annotates and orders, however the steps are written.
class LoopBuilder {
 public:
  LoopBuilder(IterationSpace space, std::span<const Step> steps, const LoopRounding& rounding,
              Plan& plan)
      : nest_{.space = std::move(space)}, steps_(steps), rounding_(rounding), plan_(plan) {}

  absl::StatusOr<LoopNest> Build() {
    const int count = static_cast<int>(nest_.space.axes.size());
    fused_.resize(count);
    for (int axis = 0; axis < count; ++axis) fused_[axis] = {axis};
    splits_.resize(count);
    nest_.parts.resize(count);
    nest_.axes.resize(count);
    for (const Step& step : steps_) {
      if (step.verb == Verb::kFuse) HONE_RETURN_IF_ERROR(Fuse(step));
    }
    for (const Step& step : steps_) {
      if (step.verb == Verb::kSplit) HONE_RETURN_IF_ERROR(Split(step));
    }
    for (int axis = 0; axis < count; ++axis) {
      if (fused_[axis].empty()) continue;
      const Index position = AddLoops(axis);
      LimitBySizes(axis, position);
    }
    for (const Step& step : steps_) HONE_RETURN_IF_ERROR(Annotate(step));
    HONE_RETURN_IF_ERROR(Order());
    HONE_RETURN_IF_ERROR(CheckOrder());
    HONE_RETURN_IF_ERROR(CheckShares());
    return std::move(nest_);
  }

 private:
  const Axis& AxisAt(int axis) const { return nest_.space.axes[axis]; }
  bool IsReduced(int axis) const { return axis >= nest_.space.rank; }

  absl::Status CheckWholeAxis(const Step& step, const LoopRef& loop) const {
    if (loop.stage != nest_.space.stage || loop.part != LoopRef::kWhole) {
      return Illegal(step, "only a whole axis of '%s' can be fused or split here",
                     nest_.space.name);
    }
    if (fused_[loop.axis].empty()) {
      return Illegal(step, "'%s' is fused into another axis", AxisAt(loop.axis).name);
    }
    return absl::OkStatus();
  }

  absl::Status Fuse(const Step& step) {
    const int into = step.loops.back().axis;
    std::vector<int> all;
    for (const LoopRef& loop : step.loops) {
      if (std::ranges::count(step.loops, loop) > 1) {
        return Illegal(step, "this step names an axis twice; 'fuse i into j' fuses i and j");
      }
      HONE_RETURN_IF_ERROR(CheckWholeAxis(step, loop));
      if (IsReduced(loop.axis) != IsReduced(step.loops[0].axis)) {
        return Illegal(step, "a reduced axis cannot be fused with one that is not");
      }
      for (const int axis : std::exchange(fused_[loop.axis], {})) all.push_back(axis);
    }
    for (const int axis : std::span(all).subspan(1)) {
      if (!IsReduced(axis) || !AxisAt(axis).length) continue;
      return Illegal(step,
                     "'%s' is reduced and has a size, so it must be the first of the fused axes",
                     AxisAt(axis).name);
    }
    fused_[into] = std::move(all);
    return absl::OkStatus();
  }

  absl::Status Split(const Step& step) {
    const LoopRef& loop = step.loops[0];
    HONE_RETURN_IF_ERROR(CheckWholeAxis(step, loop));
    if (const Step* earlier = std::exchange(splits_[loop.axis], &step)) {
      return Illegal(step, "'%s' was already split on line %d; give all its factors in one step",
                     AxisAt(loop.axis).name, earlier->line);
    }
    return absl::OkStatus();
  }

  // Adds the loops of one axis. Each factor splits the tile of the factor before it, so a tile
  // never crosses a larger tile's edge: 100 split by 64, 24 gives tiles of 24, 24, 16, then 24, 12.
  // Returns the position along the axis, in terms of its loops.
  Index AddLoops(int axis) {
    int64_t extent = 1;
    for (const int member : fused_[axis]) extent *= AxisAt(member).extent;
    std::vector<int64_t> steps = splits_[axis] ? splits_[axis]->numbers : std::vector<int64_t>();
    steps.push_back(1);
    std::vector<int64_t> spans;
    std::vector<Var>& parts = nest_.parts[axis];
    for (int64_t span = extent; int64_t& step : steps) {
      if (!rounding_.keeps_innermost || parts.size() + 2 != steps.size())
        step = std::min(step, span);
      int64_t trips = CeilDiv(span, step);
      if (std::ranges::count(rounding_.powers_of_two, std::pair(axis, parts.size())) > 0) {
        trips = static_cast<int64_t>(std::bit_ceil<uint64_t>(trips));
      }
      std::string name = AxisAt(axis).name;
      if (splits_[axis]) absl::StrAppend(&name, ".", parts.size());
      parts.push_back(static_cast<Var>(plan_.loops.size()));
      plan_.loops.push_back(
          {.name = std::move(name), .extent = trips, .reduces = IsReduced(axis), .axis = parts[0]});
      spans.push_back(std::exchange(span, step));
    }
    nest_.loops.insert(nest_.loops.end(), parts.begin(), parts.end());

    Facts facts = plan_.FactsOf(parts);
    Index position;
    for (int part = static_cast<int>(parts.size()); part-- > 0;) {
      if (plan_.loops[parts[part]].extent > 1) {
        position = position + Index::Of(parts[part]) * steps[part];
      } else if (steps[part] <= spans[part]) {
        continue;
      }
      const Condition within = Condition::Below(position, spans[part]);
      if (facts.Decide(within) == true) continue;
      facts.Assume(within);
      nest_.tails.push_back(within);
    }
    for (int64_t weight = extent; const int member : fused_[axis]) {
      const bool outermost = weight == extent;
      weight /= AxisAt(member).extent;
      const Index digits = FloorDiv(position, weight);
      nest_.axes[member] = outermost ? digits : FloorMod(digits, AxisAt(member).extent);
    }
    return position;
  }

  // The loops are long enough for the greatest sizes, so a call's own sizes are further tails.
  void LimitBySizes(int axis, const Index& position) {
    int64_t inner = 1;
    for (const int member : std::span(fused_[axis]).subspan(1)) inner *= AxisAt(member).extent;
    for (const int member : fused_[axis]) {
      const std::optional<Index>& length = AxisAt(member).length;
      if (!length) continue;
      const Condition within = member == fused_[axis][0]
                                   ? Condition::Below(position, *length * inner)
                                   : Condition::Below(nest_.axes[member], *length);
      Facts facts = plan_.FactsOf(nest_.parts[axis]);
      facts.Assume(within);
      std::erase_if(nest_.tails, [&](const Condition& tail) { return facts.Decide(tail) == true; });
      nest_.tails.push_back(within);
    }
  }

  absl::Status Annotate(const Step& step) {
    const std::optional<LoopKind> kind = KindOf(step.verb);
    if (!kind && step.verb != Verb::kPeel) return absl::OkStatus();
    for (const LoopRef& reference : step.loops) {
      HONE_ASSIGN_OR_RETURN(const Var var, nest_.Find(step, reference));
      if (kind) {
        HONE_RETURN_IF_ERROR(SetKind(step, reference, var, *kind));
      } else {
        plan_.loops[var].peeled = true;
      }
    }
    return absl::OkStatus();
  }

  absl::Status SetKind(const Step& step, const LoopRef& reference, Var var, LoopKind kind) {
    Loop& loop = plan_.loops[var];
    const auto [earlier, first] = kinds_.try_emplace(var, &step);
    if (!first && loop.InRegisters() && kind >= LoopKind::kRegister) {
      kind = std::max(kind, loop.kind);
    } else if (!first) {
      return Illegal(step, "line %d already says how '%s' runs", earlier->second->line, loop.name);
    }
    if (kind == LoopKind::kUnrolled && !step.numbers.empty()) {
      loop.unroll = static_cast<int>(std::min({step.numbers[0], loop.extent, int64_t{1} << 20}));
      return absl::OkStatus();
    }
    loop.kind = kind;
    if (kind == LoopKind::kParallel && !step.numbers.empty()) loop.grain = step.numbers[0];
    if (!loop.IsConcurrent() || !loop.reduces) return absl::OkStatus();
    if (reference.part > 0) {
      return Illegal(step, "'%s' is reduced; only the outermost part of such an axis can be %s",
                     loop.name, kind == LoopKind::kBlock ? "shared among blocks" : "parallel");
    }
    loop.reduces = false;
    if (loop.extent > 1) nest_.shares.push_back(var);
    return absl::OkStatus();
  }

  absl::Status Order() {
    const Step* order = nullptr;
    for (const Step& step : steps_) {
      if (step.verb != Verb::kOrder) continue;
      if (order) return Illegal(step, "the loops were already ordered on line %d", order->line);
      order = &step;
    }
    if (!order) {
      std::ranges::stable_sort(nest_.loops, {}, [&](Var var) {
        return plan_.loops[var].InTile() ? 1 : plan_.loops[var].IsConcurrent() ? -1 : 0;
      });
      return absl::OkStatus();
    }
    std::vector<Var> listed;
    for (const LoopRef& reference : order->loops) {
      HONE_ASSIGN_OR_RETURN(const Var var, nest_.Find(*order, reference));
      if (std::erase(nest_.loops, var) == 0) {
        return Illegal(*order, "the order names '%s' twice", plan_.loops[var].name);
      }
      listed.push_back(var);
    }
    // The order may omit loops of one iteration. They go outermost, or outermost in the register
    // tile if they belong to it.
    for (const Var var : nest_.loops) {
      if (plan_.loops[var].extent == 1) continue;
      return Illegal(*order, "the order leaves out '%s'", plan_.loops[var].name);
    }
    const auto outside = [&](Var var) { return !plan_.loops[var].InRegisters(); };
    const auto tile = std::ranges::find_if_not(listed, outside);
    const auto own_tile = std::ranges::stable_partition(nest_.loops, outside).begin();
    nest_.loops.insert(own_tile, listed.begin(), tile);
    nest_.loops.insert(nest_.loops.end(), tile, listed.end());
    // A block's threads go through the other loops together, so the warp and thread loops move
    // inward to join the tile.
    const auto registers = std::ranges::find_if_not(nest_.loops, outside);
    std::stable_partition(nest_.loops.begin(), registers,
                          [&](Var var) { return !plan_.loops[var].InTile(); });
    return absl::OkStatus();
  }

  // Checks that a parallel loop over a reduced axis is outside that axis's other loops. The last
  // share may be short, and would otherwise miss the last iteration of a loop around it.
  absl::Status CheckShares() const {
    for (const std::vector<Var>& parts : nest_.parts) {
      if (parts.empty() || std::ranges::count(nest_.shares, parts[0]) == 0) continue;
      const Var outermost = *std::ranges::find_if(nest_.loops, [&](Var var) {
        return plan_.loops[var].extent > 1 && std::ranges::count(parts, var) > 0;
      });
      if (outermost == parts[0]) continue;
      return Illegal(*kinds_.at(parts[0]), "'%s' shares out a reduction, so '%s' must be inside it",
                     plan_.loops[parts[0]].name, plan_.loops[outermost].name);
    }
    return absl::OkStatus();
  }

  absl::Status CheckOrder() const {
    const Loop* vector = nullptr;
    bool parallel_ended = false;
    for (size_t depth = 0; depth < nest_.loops.size(); ++depth) {
      const Var var = nest_.loops[depth];
      const Loop& loop = plan_.loops[var];
      if (loop.kind == LoopKind::kVector && std::exchange(vector, &loop)) {
        return Illegal(*kinds_.at(var), "'%s' has more than one vector loop", nest_.space.name);
      }
      if (depth == 0) continue;
      const Var outer_var = nest_.loops[depth - 1];
      const Loop& outer = plan_.loops[outer_var];
      if (outer.InTile() && !loop.InTile()) {
        return Illegal(*kinds_.at(outer_var),
                       "'%s' is inside '%s', but the loops of a register tile must be innermost",
                       loop.name, outer.name);
      }
      parallel_ended |= outer.IsConcurrent() && !loop.IsConcurrent();
      if (parallel_ended && loop.IsConcurrent()) {
        return Illegal(*kinds_.at(var), "'%s' comes between '%s' and the other parallel loops",
                       outer.name, loop.name);
      }
    }
    return absl::OkStatus();
  }

  LoopNest nest_;
  std::span<const Step> steps_;
  const LoopRounding& rounding_;
  Plan& plan_;
  // fused_[a] lists the axes that the loops of axis a count through, outermost first.
  std::vector<std::vector<int>> fused_;
  std::vector<const Step*> splits_;   // splits_[a] is the step that splits axis a, or null.
  std::map<Var, const Step*> kinds_;  // This maps a loop to the step that says how it runs.
};

}  // namespace

absl::StatusOr<Var> LoopNest::Find(const Step& step, const LoopRef& loop) const {
  if (loop.stage != space.stage) {
    return Illegal(step, "this step can only name loops of '%s'", space.name);
  }
  const std::string& name = space.axes[loop.axis].name;
  const std::vector<Var>& candidates = parts[loop.axis];
  const int count = static_cast<int>(candidates.size());
  if (count == 0) return Illegal(step, "'%s' is fused into another axis", name);
  if (count == 1) {
    if (loop.part == LoopRef::kWhole) return candidates[0];
    return Illegal(step, "there is no loop '%s.%d', because '%s' is not split", name, loop.part,
                   name);
  }
  if (loop.part != LoopRef::kWhole && loop.part < count) return candidates[loop.part];
  return Illegal(step, "'%s' is split, and its loops are '%s.0' to '%s.%d'", name, name, name,
                 count - 1);
}

absl::StatusOr<LoopNest> BuildLoops(IterationSpace space, std::span<const Step> steps, Plan& plan,
                                    const LoopRounding& rounding) {
  return LoopBuilder(std::move(space), steps, rounding, plan).Build();
}

}  // namespace hone
