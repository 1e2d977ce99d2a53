#include "common/plan/core/nests.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "common/base/interruption.h"
#include "common/base/status.h"
#include "common/plan/core/illegal.h"
#include "common/plan/core/storage.h"
#include "common/plan/core/summation.h"

namespace hone {
namespace {

using Kind = ValueNode::Kind;

// Returns whether the expression's value is always a constant or a product that is written in the
// expression itself. A product that it reads from another stage has already been rounded.
bool IsOwnProduct(const ExprNode& node) {
  if (!node.Is(Op::kSelect)) return node.Is(Op::kMul) || node.kind == ExprNode::Kind::kConstant;
  return IsOwnProduct(*node.operands[1]) && IsOwnProduct(*node.operands[2]);
}

// Returns the type in which to combine `parts` partial results of the reduction.
Type CombiningType(const Reduction& reduction, double parts) {
  const Type type = reduction.term->type;
  return reduction.op == Op::kAdd ? TypeForParts(type, parts) : type;
}

class NestMaker {
 public:
  NestMaker(const Workload& workload, const Target& target, DeviceRules& rules, Plan& plan)
      : workload_(workload), rules_(rules), plan_(plan), storage_(workload, target, rules, plan) {}

  // Adds the nest of one group. Groups come in dependency order, so whatever a nest reads is
  // already in the plan.
  absl::Status Add(const Placement& placement) {
    const Group& group = *placement.group;
    const Site site = placement.SiteAt(placement.depth);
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
  absl::Status Finish(Nest nest, std::span<const Step> steps, const Site& site) {
    HONE_RETURN_IF_ERROR(rules_.FinishNest(nest, steps, site.around, storage_));
    AddNest(std::move(nest), site, plan_);
    return absl::OkStatus();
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
    HONE_RETURN_IF_ERROR(rules_.CheckPartialResults(group.steps, plan_.loops[*outermost]));
    // Partial results are laid out in the order of the loops, like a packed operand. The tile's
    // reduced loops are folded before the results are stored, so they take no room.
    std::vector<Var> inner;
    std::copy_if(outermost, placement.loops.end(), std::back_inserter(inner),
                 [&](Var var) { return !plan_.loops[var].reduces; });
    std::vector<Var> passes;
    std::copy_if(outermost, accumulating, std::back_inserter(passes),
                 [&](Var var) { return plan_.loops[var].reduces; });
    HONE_ASSIGN_OR_RETURN(
        const BufferId buffer,
        storage_.AddWorkspace(FirstStep(group.steps, {Verb::kOrder}),
                              placement.nest.space.name + ".partial",
                              CombiningType(reduction, DenseSize(plan_, passes)),
                              DenseSize(plan_, inner), placement.SiteAt(outermost - loops)));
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

  // Returns what a limit by sizes requires of the shares, in terms of a share's `number`. Returns
  // nothing if the condition is no such limit.
  std::optional<Condition> OnShares(const Condition& condition, const Placement& placement,
                                    Index number) const {
    const std::vector<Var>& shares = placement.nest.shares;
    const auto uses = [&](Var share) { return condition.slack.Uses(share); };
    if (!condition.HasSizes() || std::ranges::none_of(shares, uses)) return std::nullopt;
    std::map<Var, Index> digits;
    for (const Var share : std::views::reverse(shares)) {
      const int64_t extent = plan_.loops[share].extent;
      digits[share] = share == shares[0] ? number : FloorMod(number, extent);
      number = FloorDiv(number, extent);
    }
    return Condition{condition.slack.Substitute([&](Var var) { return digits[var]; })};
  }

  // Adds the two nests of a parallel reduction. In the first, each share stores its own partial
  // result. The second combines those, and then applies the epilogues and stores.
  absl::Status AddSharedReduction(const Placement& placement, Nest nest) {
    const Group& group = *placement.group;
    const Tensor& leader = workload_.tensors[group.leader()];
    const Site site = placement.SiteAt(0);
    const Type type = nest.reduction->term->type;
    const Op op = nest.reduction->op;
    const double shares = DenseSize(plan_, placement.nest.shares);
    const Type combined = CombiningType(*nest.reduction, shares);
    HONE_ASSIGN_OR_RETURN(
        const BufferId buffer,
        storage_.AddWorkspace(FirstStep(group.steps, {Verb::kBlocks, Verb::kParallel}),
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
    const std::vector<Step> steps = rules_.CombiningSteps(space, type);
    Placement combining{.group = &group, .prepared = placement.prepared};
    HONE_ASSIGN_OR_RETURN(combining.nest, rules_.MakeLoops(space, steps));
    combining.axes = combining.nest.axes;
    combining.facts = plan_.FactsOf(combining.nest.loops);
    const Value share = MakeLoad(type, buffer, offset(combining.axes.back(), combining));
    Nest second{.name = leader.name,
                .loops = combining.nest.loops,
                .domain = combining.nest.tails,
                .reduction = Reduction{op, MakeCast(combined, share)}};
    for (const Condition& condition : placement.domain) {
      // A share that lies past the call's sizes has stored nothing.
      if (const auto live = OnShares(condition, placement, combining.axes.back())) {
        second.domain.push_back(*live);
      }
    }
    for (const Condition& condition : group.domain) {
      second.domain.push_back({combining.InLoops(condition.slack)});
    }
    HONE_ASSIGN_OR_RETURN(second.stores, MakeStores(combining));
    second.stores = WithResult(std::move(second.stores), MakeCast(type, MakeAccumulator(combined)));
    return Finish(std::move(second), steps, site);
  }

  // Returns a group's values rewritten in terms of loops and buffers, and adds the packed copies
  // that they read.
  absl::StatusOr<std::vector<Value>> Resolve(std::vector<Value> values,
                                             const Placement& placement) {
    absl::Status status;
    values = Rewrite(values, [&](ValueNode node) {
      Substitute(node, [&](Var axis) { return placement.axes[axis]; });
      if (node.kind == Kind::kRead) return storage_.Load(std::move(node), placement.facts);
      if (node.kind == Kind::kMarked) {
        const absl::StatusOr<Value> marked = rules_.ApplyMark(
            placement.group->marks[node.id], node.operands[0], placement, storage_);
        status.Update(marked.status());
        return marked.value_or(node.operands[0]);
      }
      return Simplified(std::move(node), placement.facts);
    });
    HONE_RETURN_IF_ERROR(status);
    return storage_.RedirectConstLoads(std::move(values), placement.SiteAt(0));
  }

  const Workload& workload_;
  DeviceRules& rules_;
  Plan& plan_;
  Storage storage_;
};

}  // namespace

absl::Status AddNests(const Workload& workload, std::span<const Placement> placements,
                      const Target& target, DeviceRules& rules, Plan& plan) {
  NestMaker maker(workload, target, rules, plan);
  for (const Placement& placement : placements) {
    HONE_RETURN_IF_ERROR(CheckInterruption());
    HONE_RETURN_IF_ERROR(maker.Add(placement));
  }
  return absl::OkStatus();
}

}  // namespace hone
