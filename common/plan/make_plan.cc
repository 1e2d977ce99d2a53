// MakePlan: stages become groups, groups are placed, and each placed group becomes a nest.

#include <algorithm>
#include <bit>
#include <utility>

#include "common/base/arithmetic.h"
#include "common/base/interruption.h"
#include "common/base/status.h"
#include "common/plan/grid.h"
#include "common/plan/illegal.h"
#include "common/plan/placement.h"
#include "common/plan/plan.h"
#include "common/plan/prefetch.h"
#include "common/plan/storage.h"
#include "common/plan/summation.h"
#include "common/plan/tile_rules.h"

namespace hone {
namespace {

using Kind = ValueNode::Kind;

// A GPU counts the groups of copies that are under way in a few bits.
constexpr int64_t kMostCopiesAhead = 7;

// Whether the expression's value is always a constant or a product that is written in it. A product
// that it reads is an element of another stage, and so is rounded.
bool IsOwnProduct(const ExprNode& node) {
  if (!node.Is(Op::kSelect)) return node.Is(Op::kMul) || node.kind == ExprNode::Kind::kConstant;
  return IsOwnProduct(*node.operands[1]) && IsOwnProduct(*node.operands[2]);
}

// The type in which to combine so many partial results of a reduction.
Type CombiningType(const Reduction& reduction, double parts) {
  const Type type = reduction.term->type;
  return reduction.op == Op::kAdd ? TypeForParts(type, parts) : type;
}

Step FirstStep(std::span<const Step> steps, Verb verb) {
  const auto found = std::ranges::find(steps, verb, &Step::verb);
  return found == steps.end() ? Step{.verb = verb} : *found;
}

bool HasStep(const Placement& placement, Verb verb) {
  return std::ranges::count(placement.group->steps, verb, &Step::verb) > 0;
}

// The threads that a block has at least, where this group runs.
int64_t ThreadsAt(const Placement& placement, const Plan& plan) {
  const Team team = TeamOf(placement.nest.loops, HasStep(placement, Verb::kInstruction), plan);
  return std::max(RoundUp(team.threads, kWarpSize),
                  placement.host ? ThreadsAt(*placement.host, plan) : 0);
}

// The loops of a nest that reduces the last axis of `space`, which is short.
std::vector<Step> CombiningSteps(const IterationSpace& space, Type type, const Target& target) {
  const auto loop = [&](int axis, int part = LoopRef::kWhole) {
    return LoopRef{space.stage, axis, part};
  };
  const int last = space.rank - 1;
  const int64_t lanes = HardwareOf(target).vector_bytes / SizeOf(type);
  if (target.device == Device::kCpu) {
    if (space.rank == 0) return {};
    return {{.verb = Verb::kSplit, .loops = {loop(last)}, .numbers = {lanes}},
            {.verb = Verb::kVector, .loops = {loop(last, 1)}}};
  }
  // A thread loads a few shares at once. Where there are more, several threads take part.
  constexpr int64_t kThreads = 128;
  constexpr int64_t kAtOnce = 8;
  Step fuse{.verb = Verb::kFuse};
  int64_t results = 1;
  for (int axis = 0; axis <= last; ++axis) {
    fuse.loops.push_back(loop(axis));
    results *= space.axes[axis].extent;
  }
  const auto wanted = std::bit_ceil<uint64_t>(CeilDiv(space.axes.back().extent, kAtOnce));
  const int64_t sharing = std::min<int64_t>(static_cast<int64_t>(wanted), kWarpSize);
  std::vector<Step> steps = {
      {.verb = Verb::kSplit, .loops = {loop(space.rank)}, .numbers = {kAtOnce * sharing, sharing}},
      {.verb = Verb::kRegisters, .loops = {loop(space.rank, 1)}},
      {.verb = Verb::kThreads, .loops = {loop(space.rank, 2)}}};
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

class NestMaker {
 public:
  NestMaker(const Workload& workload, const Target& target, Plan& plan)
      : workload_(workload), target_(target), plan_(plan), storage_(workload, target, plan) {}

  // Groups come in order, so what a nest reads is in the plan before the nest is.
  absl::Status Add(const Placement& placement) {
    const Group& group = *placement.group;
    const Site site = SiteAt(placement, placement.depth);
    storage_.AddStages(placement);
    Nest nest{.name = placement.nest.space.name,
              .loops = placement.nest.loops,
              .domain = placement.domain};
    if (group.term) {
      HONE_ASSIGN_OR_RETURN(nest.reduction, MakeReduction(placement));
    }
    if (!placement.nest.shares.empty()) return AddSharedReduction(placement, std::move(nest));
    HONE_ASSIGN_OR_RETURN(nest.stores, MakeStores(placement));
    return Finish(std::move(nest), group.steps, site);
  }

 private:
  bool on_gpu() const { return target_.device == Device::kCuda; }

  absl::Status Finish(Nest nest, std::span<const Step> steps, const Site& site) {
    if (on_gpu() && nest.reduction) DropNeedlessMasks(nest);
    HONE_RETURN_IF_ERROR(FinishTile(nest, steps, site.around, plan_, target_));
    if (on_gpu()) HONE_RETURN_IF_ERROR(FitToGpu(nest, steps, site));
    AddNest(std::move(nest), site, plan_);
    return absl::OkStatus();
  }

  // A product of two copies is 0 past the end of a reduced axis, so its tiles can be whole. The
  // loops that something is placed at still keep to the axis.
  void DropNeedlessMasks(Nest& nest) const {
    const Value& term = nest.reduction->term;
    if (nest.reduction->op != Op::kAdd || !term->Is(Op::kMul)) return;
    const auto placed = std::find_if(nest.loops.rbegin(), nest.loops.rend(),
                                     [&](Var var) { return !plan_.loops[var].nests.empty(); });
    const std::span<const Var> inner(placed.base(), nest.loops.end());
    for (Condition& condition : nest.domain) {
      const auto is_zero = [&](Value factor) {
        while (factor->Is(Op::kCast)) factor = factor->operands[0];
        return storage_.IsZeroUnless(factor, condition);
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

  absl::Status FitToGpu(Nest& nest, std::span<const Step> steps, const Site& site) {
    if (const Team team = TeamOf(nest, plan_); team.reduced_bits >= kWarpSize) {
      // Lanes fold theirs first.
      const int64_t holders = team.threads >> std::popcount(team.reduced_bits % kWarpSize);
      const auto cause = std::ranges::find_if(steps, [](const Step& step) {
        return step.verb == Verb::kWarps || step.verb == Verb::kThreads;
      });
      nest.reduction->exchange =
          storage_.AddShared(*cause, nest.name + ".exchange", nest.reduction->term->type,
                             holders * TileVectors(nest, plan_, /*results_only=*/true));
    }
    if (!site.around.empty()) return absl::OkStatus();
    const LaunchGrid grid = GridOf(nest, plan_);
    if (grid.blocks > kMaxBlocks) {
      return Illegal(FirstStep(steps, Verb::kBlocks),
                     "'%s' asks for %.0f blocks, and a GPU allows %d", nest.name, grid.blocks,
                     kMaxBlocks);
    }
    return storage_.CheckSharedMemory(grid);
  }

  static Site SiteAt(const Placement& placement, size_t depth) {
    return {std::span(placement.loops).first(depth), placement.prepared};
  }

  absl::StatusOr<Reduction> MakeReduction(const Placement& placement) {
    const Group& group = *placement.group;
    const Stage& stage = *workload_.tensors[group.leader()].stage;
    Reduction reduction{.op = *stage.reduction};
    reduction.fuses_product =
        reduction.op == Op::kAdd && IsFloat(stage.body->type) && IsOwnProduct(*stage.body);
    HONE_ASSIGN_OR_RETURN(const std::vector<Value> term, Resolve({group.term}, placement));
    reduction.term = term[0];
    for (const Condition& condition : group.support) {
      const Condition in_loops{placement.InLoops(condition.slack)};
      if (placement.facts.Decide(in_loops) != true) reduction.support.push_back(in_loops);
    }

    const auto loops = placement.loops.begin();
    const auto accumulating =
        loops + placement.depth + plan_.AccumulationDepth({.loops = placement.nest.loops});
    const auto outermost = std::find_if(loops + placement.depth, accumulating, [&](Var var) {
      return plan_.loops[var].reduces && plan_.loops[var].extent > 1;
    });
    if (outermost == accumulating) return reduction;
    if (on_gpu()) {
      return Illegal(FirstStep(group.steps, Verb::kOrder),
                     "on a GPU the reduced loops must be just around the tile, and '%s' is not",
                     plan_.loops[*outermost].name);
    }
    // Partial results keep the order of the loops, like a packed operand. Reduced loops of the tile
    // are folded before they are put aside.
    std::vector<Var> inner;
    std::copy_if(outermost, placement.loops.end(), std::back_inserter(inner),
                 [&](Var var) { return !plan_.loops[var].reduces; });
    std::vector<Var> passes;
    std::copy_if(outermost, accumulating, std::back_inserter(passes),
                 [&](Var var) { return plan_.loops[var].reduces; });
    HONE_ASSIGN_OR_RETURN(
        const BufferId buffer,
        storage_.AddWorkspace(FirstStep(group.steps, Verb::kOrder),
                              placement.nest.space.name + ".partial",
                              CombiningType(reduction, DenseSize(plan_, passes)),
                              DenseSize(plan_, inner), SiteAt(placement, outermost - loops)));
    reduction.partial = {buffer, placement.facts.Simplify(DenseOffset(plan_, inner))};
    return reduction;
  }

  absl::StatusOr<std::vector<Assignment>> MakeStores(const Placement& placement) {
    std::vector<Value> values;
    std::vector<Assignment> stores;
    for (const Member& member : placement.group->members) {
      if (!member.stored) continue;
      ValueNode element{.kind = Kind::kRead, .type = member.value->type, .id = member.tensor};
      for (const Index& index : member.position) {
        element.operands.push_back(MakeIndex(placement.InLoops(index)));
      }
      const Value place = storage_.Load(std::move(element), placement.facts);
      stores.push_back({.address = {place->id, place->index}});
      values.push_back(member.value);
    }
    HONE_ASSIGN_OR_RETURN(values, Resolve(values, placement));
    for (size_t i = 0; i < stores.size(); ++i) stores[i].value = values[i];
    return stores;
  }

  // Each share of the reduction stores its own result. A second nest combines those and does what
  // the first would have done with the whole.
  absl::Status AddSharedReduction(const Placement& placement, Nest nest) {
    const Group& group = *placement.group;
    const Tensor& leader = workload_.tensors[group.leader()];
    const Site site = SiteAt(placement, 0);
    const Type type = nest.reduction->term->type;
    const Op op = nest.reduction->op;
    const double shares = DenseSize(plan_, placement.nest.shares);
    const Type combined = CombiningType(*nest.reduction, shares);
    HONE_ASSIGN_OR_RETURN(
        const BufferId buffer,
        storage_.AddWorkspace(FirstStep(group.steps, on_gpu() ? Verb::kBlocks : Verb::kParallel),
                              leader.name + ".shares", type,
                              shares * static_cast<double>(leader.elements()), site));
    const auto offset = [&](Index share, const Placement& at) {
      for (int axis = 0; axis < leader.rank(); ++axis) {
        share = share * leader.shape[axis] + at.axes[axis];
      }
      return at.facts.Simplify(share);
    };
    nest.stores = {{{buffer, offset(DenseOffset(plan_, placement.nest.shares), placement)},
                    MakeAccumulator(type)}};
    HONE_RETURN_IF_ERROR(Finish(std::move(nest), group.steps, site));

    IterationSpace space = placement.nest.space;
    space.axes.resize(space.rank);
    space.axes.push_back({"share", static_cast<int64_t>(shares)});
    const std::vector<Step> steps = CombiningSteps(space, type, target_);
    Placement combining{.group = &group, .prepared = placement.prepared};
    HONE_ASSIGN_OR_RETURN(combining.nest, BuildLoops(space, steps, target_.device, plan_));
    combining.axes = combining.nest.axes;
    combining.facts = plan_.FactsOf(combining.nest.loops);
    const Value share = MakeLoad(type, buffer, offset(combining.axes.back(), combining));
    Nest second{.name = leader.name,
                .loops = combining.nest.loops,
                .domain = combining.nest.tails,
                .reduction = Reduction{op, MakeCast(combined, share)}};
    HONE_ASSIGN_OR_RETURN(second.stores, MakeStores(combining));
    second.stores = WithResult(std::move(second.stores), MakeCast(type, MakeAccumulator(combined)));
    second.lanes = LanesOf(second, plan_, target_);
    AddNest(std::move(second), site, plan_);
    return absl::OkStatus();
  }

  // A group's values in terms of loops and buffers. Makes the packs that they read.
  absl::StatusOr<std::vector<Value>> Resolve(std::vector<Value> values,
                                             const Placement& placement) {
    absl::Status status;
    values = Rewrite(values, [&](ValueNode node) {
      Substitute(node, [&](Var axis) { return placement.axes[axis]; });
      if (node.kind == Kind::kRead) return storage_.Load(std::move(node), placement.facts);
      if (node.kind == Kind::kMarked) {
        const absl::StatusOr<Value> marked = ApplyMark(node, placement);
        status.Update(marked.status());
        return marked.value_or(node.operands[0]);
      }
      return Simplified(std::move(node), placement.facts);
    });
    HONE_RETURN_IF_ERROR(status);
    return storage_.Reachable(std::move(values), SiteAt(placement, 0));
  }

  Copy CopyAt(int depth, const Step& pack, const Value& value, const Placement& placement) const {
    std::vector<Condition> domain = placement.domain;
    domain.insert(domain.end(), placement.around.begin(), placement.around.end());
    const char* suffix = on_gpu() && depth > 0 ? ".shared" : ".packed";
    return CopyFor(workload_.tensors[pack.read.tensor].name + suffix, value,
                   std::span(placement.loops).subspan(depth), domain);
  }

  // A copy outside all loops is laid out box by box, for the one in shared memory to take whole.
  absl::StatusOr<Value> PackOnGpu(const Mark& mark, Value value, const Placement& placement) {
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
      CopyReader reader{.loops = loops, .outer = static_cast<size_t>(box)};
      if (step == shared) {
        reader = {.loops = loops.subspan(box),
                  .threads = ThreadsAt(placement, plan_),
                  .by_instruction = HasStep(placement, Verb::kInstruction),
                  .ahead = ahead};
      }
      const int depth = step == shared ? box : 0;
      const Site site{loops.first(depth), placement.prepared || step->once};
      HONE_ASSIGN_OR_RETURN(
          value, storage_.Pack(*step, CopyAt(depth, *step, value, placement), site, reader));
    }
    return value;
  }

  absl::StatusOr<Value> ApplyMark(const ValueNode& marked, const Placement& placement) {
    const Mark& mark = placement.group->marks[marked.id];
    const std::span<const Var> loops = placement.loops;
    Value value = marked.operands[0];
    if (on_gpu()) return PackOnGpu(mark, value, placement);
    if (mark.packs.size() > 1) {
      const auto [first, second] = std::minmax(mark.packs[0]->line, mark.packs[1]->line);
      return Illegal({.line = second}, "this read was already packed on line %d", first);
    }
    if (!mark.packs.empty()) {
      const Step& step = *mark.packs[0];
      HONE_ASSIGN_OR_RETURN(const int depth, placement.DepthOf(step, plan_));
      const auto parallel = [&](Var var) { return plan_.loops[var].kind == LoopKind::kParallel; };
      const Site site{loops.first(depth), placement.prepared || step.once};
      const bool shared =
          std::ranges::any_of(loops, parallel) && std::ranges::none_of(site.around, parallel);
      const CopySpeed speed = site.prepared ? CopySpeed::kOnce
                              : shared      ? CopySpeed::kParallel
                                            : CopySpeed::kSerial;
      HONE_ASSIGN_OR_RETURN(
          value, storage_.Pack(step, CopyAt(depth, step, value, placement), site, speed));
    }
    for (const Step* step : mark.prefetches) {
      HONE_ASSIGN_OR_RETURN(const int depth, placement.DepthOf(*step, plan_));
      const Value reachable = storage_.Reachable({value}, SiteAt(placement, 0))[0];
      HONE_RETURN_IF_ERROR(AddPrefetches(*step, reachable, loops, depth, plan_));
    }
    return value;
  }

  const Workload& workload_;
  const Target& target_;
  Plan& plan_;
  Storage storage_;
};

}  // namespace

absl::StatusOr<Plan> MakePlan(const Workload& workload, const Schedule& schedule,
                              const Target& target) {
  HONE_RETURN_IF_ERROR(CheckInterruption());
  Plan plan;
  HONE_ASSIGN_OR_RETURN(const std::vector<Group> groups, FormGroups(workload, schedule));
  HONE_ASSIGN_OR_RETURN(const std::vector<Placement> placements,
                        PlaceGroups(workload, groups, target.device, plan));
  NestMaker maker(workload, target, plan);
  for (const Placement& placement : placements) {
    HONE_RETURN_IF_ERROR(CheckInterruption());
    HONE_RETURN_IF_ERROR(maker.Add(placement));
  }
  return plan;
}

}  // namespace hone
