// MakePlan: stages become groups, groups are placed, and each placed group becomes a nest.

#include <algorithm>
#include <utility>

#include "common/base/status.h"
#include "common/plan/illegal.h"
#include "common/plan/placement.h"
#include "common/plan/plan.h"
#include "common/plan/prefetch.h"
#include "common/plan/storage.h"
#include "common/plan/tile_rules.h"

namespace hone {
namespace {

using Kind = ValueNode::Kind;

// Whether one more rounding error could move a result by a whole step.
bool HasSteps(std::span<const Value> values) {
  bool found = false;
  Visit(values, [&](const ValueNode& node) {
    found |=
        node.Is(Op::kFloor) || node.Is(Op::kCeil) || node.Is(Op::kRound) ||
        (node.kind == Kind::kOperation && IsFloat(node.operands[0]->type) && !IsFloat(node.type));
  });
  return found;
}

// A division whose divisor changes less often than its dividend, as a product. Otherwise null.
Value ByReciprocal(const ValueNode& division) {
  const std::vector<Var> dividend = VarsOf(division.operands[0]);
  const std::vector<Var> divisor = VarsOf(division.operands[1]);
  bool accumulates = false;
  Visit({&division.operands[0], 1},
        [&](const ValueNode& node) { accumulates |= node.kind == Kind::kAccumulator; });
  const bool rarer = divisor.size() < dividend.size() && std::ranges::includes(dividend, divisor);
  if (!rarer && !accumulates) return nullptr;
  const Value one = MakeConstant(division.type, 1);
  return MakeOperation(
      Op::kMul, {division.operands[0], MakeOperation(Op::kDiv, {one, division.operands[1]})});
}

Step FirstStep(std::span<const Step> steps, Verb verb) {
  const auto found = std::ranges::find(steps, verb, &Step::verb);
  return found == steps.end() ? Step{.verb = verb} : *found;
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
    HONE_RETURN_IF_ERROR(FinishTile(nest, group.steps, site.around, plan_, target_));
    AddNest(std::move(nest), site, plan_);
    return absl::OkStatus();
  }

 private:
  static Site SiteAt(const Placement& placement, size_t depth) {
    return {std::span(placement.loops).first(depth), placement.prepared};
  }

  absl::StatusOr<Reduction> MakeReduction(const Placement& placement) {
    const Group& group = *placement.group;
    Reduction reduction{.op = *workload_.tensors[group.leader()].stage->reduction};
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
    // Partial results keep the order of the loops, like a packed operand. Reduced loops of the tile
    // are folded before they are put aside.
    std::vector<Var> inner;
    std::copy_if(outermost, placement.loops.end(), std::back_inserter(inner),
                 [&](Var var) { return !plan_.loops[var].reduces; });
    HONE_ASSIGN_OR_RETURN(
        const BufferId buffer,
        storage_.AddWorkspace(FirstStep(group.steps, Verb::kOrder),
                              placement.nest.space.name + ".partial", reduction.term->type,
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
    HONE_ASSIGN_OR_RETURN(
        const BufferId buffer,
        storage_.AddWorkspace(FirstStep(group.steps, Verb::kParallel), leader.name + ".shares",
                              type, shares * static_cast<double>(leader.elements()), site));
    const auto offset = [&](Index share, const Placement& at) {
      for (int axis = 0; axis < leader.rank(); ++axis) {
        share = share * leader.shape[axis] + at.axes[axis];
      }
      return at.facts.Simplify(share);
    };
    nest.stores = {{{buffer, offset(DenseOffset(plan_, placement.nest.shares), placement)},
                    MakeValue({.kind = Kind::kAccumulator, .type = type})}};
    HONE_RETURN_IF_ERROR(FinishTile(nest, group.steps, {}, plan_, target_));
    AddNest(std::move(nest), site, plan_);

    IterationSpace space = placement.nest.space;
    space.axes.resize(space.rank);
    space.axes.push_back({"share", static_cast<int64_t>(shares)});
    std::vector<Step> steps;
    if (space.rank > 0) {
      const LoopRef last{space.stage, space.rank - 1};
      steps = {{.verb = Verb::kSplit,
                .loops = {last},
                .numbers = {HardwareOf(target_).vector_bytes / SizeOf(type)}},
               {.verb = Verb::kVector, .loops = {{last.stage, last.axis, 1}}}};
    }
    Placement combining{.group = &group, .prepared = placement.prepared};
    HONE_ASSIGN_OR_RETURN(combining.nest, BuildLoops(space, steps, target_.device, plan_));
    combining.axes = combining.nest.axes;
    combining.facts = plan_.FactsOf(combining.nest.loops);
    const Value share = MakeLoad(type, buffer, offset(combining.axes.back(), combining));
    Nest second{.name = leader.name,
                .loops = combining.nest.loops,
                .domain = combining.nest.tails,
                .reduction = Reduction{op, share}};
    HONE_ASSIGN_OR_RETURN(second.stores, MakeStores(combining));
    second.lanes = LanesOf(second, plan_, target_);
    AddNest(std::move(second), site, plan_);
    return absl::OkStatus();
  }

  // A group's values in terms of loops and buffers. Makes the packs that they read.
  absl::StatusOr<std::vector<Value>> Resolve(std::vector<Value> values,
                                             const Placement& placement) {
    const bool exact_division = HasSteps(values);
    absl::Status status;
    values = Rewrite(values, [&](ValueNode node) {
      Substitute(node, [&](Var axis) { return placement.axes[axis]; });
      if (node.kind == Kind::kRead) return storage_.Load(std::move(node), placement.facts);
      if (node.kind == Kind::kMarked) {
        const absl::StatusOr<Value> marked = ApplyMark(node, placement);
        status.Update(marked.status());
        return marked.value_or(node.operands[0]);
      }
      if (node.Is(Op::kDiv) && !exact_division) {
        if (Value product = ByReciprocal(node)) return product;
      }
      return Simplified(std::move(node), placement.facts);
    });
    HONE_RETURN_IF_ERROR(status);
    return storage_.Reachable(std::move(values), SiteAt(placement, 0));
  }

  absl::StatusOr<Value> ApplyMark(const ValueNode& marked, const Placement& placement) {
    const Mark& mark = placement.group->marks[marked.id];
    const std::span<const Var> loops = placement.loops;
    Value value = marked.operands[0];
    if (mark.pack) {
      const Step& step = *mark.pack;
      HONE_ASSIGN_OR_RETURN(const int depth, placement.DepthOf(step, plan_));
      std::vector<Condition> domain = placement.domain;
      domain.insert(domain.end(), placement.around.begin(), placement.around.end());
      const auto parallel = [&](Var var) { return plan_.loops[var].kind == LoopKind::kParallel; };
      const Site site{loops.first(depth), placement.prepared || step.once};
      const bool shared =
          std::ranges::any_of(loops, parallel) && std::ranges::none_of(site.around, parallel);
      const CopySpeed speed = site.prepared ? CopySpeed::kOnce
                              : shared      ? CopySpeed::kParallel
                                            : CopySpeed::kSerial;
      const Copy copy = CopyFor(workload_.tensors[step.read.tensor].name + ".packed", value,
                                loops.subspan(depth), domain);
      HONE_ASSIGN_OR_RETURN(value, storage_.Pack(step, copy, site, speed));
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
  Plan plan;
  HONE_ASSIGN_OR_RETURN(const std::vector<Group> groups, FormGroups(workload, schedule));
  HONE_ASSIGN_OR_RETURN(const std::vector<Placement> placements,
                        PlaceGroups(workload, groups, target.device, plan));
  NestMaker maker(workload, target, plan);
  for (const Placement& placement : placements) HONE_RETURN_IF_ERROR(maker.Add(placement));
  return plan;
}

}  // namespace hone
