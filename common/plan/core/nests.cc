#include "common/plan/core/nests.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "common/base/interruption.h"
#include "common/base/status.h"
#include "common/plan/core/illegal.h"
#include "common/plan/core/sparse_loops.h"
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

// Returns the type in which to combine `parts` partial results of a reduction by `op`.
Type CombiningType(Op op, Type type, double parts) {
  return op == Op::kAdd ? TypeForParts(type, parts) : type;
}

class NestMaker {
 public:
  NestMaker(const Workload& workload, const Target& target, DeviceRules& rules, Plan& plan)
      : workload_(workload), rules_(rules), plan_(plan), storage_(workload, target, rules, plan) {}

  // The members of a recurrence read each other, so they get their buffers before any nest is made.
  void AddMembers(std::span<const Placement> placements) {
    for (const Placement& placement : placements) {
      if (placement.step) storage_.AddStages(placement);
    }
  }

  // Adds the nest of one group. Groups come in dependency order, so whatever a nest reads is
  // already in the plan.
  absl::Status Add(const Placement& placement) {
    const Site site = placement.SiteAt(placement.depth);
    Nest nest{.name = placement.nest.space.name,
              .loops = placement.nest.loops,
              .domain = placement.domain,
              .bindings = placement.bindings,
              .bound_domain = placement.bound_domain};
    if (!placement.group) {
      storage_.EndRecurrence(placement.loops.back(), site);
      return Finish(std::move(nest), {}, site);
    }
    const Group& group = *placement.group;
    if (!placement.step) storage_.AddStages(placement);
    for (const auto& [member, start] : placement.carried) {
      HONE_RETURN_IF_ERROR(AddStart(member, start, placement.SiteAt(placement.depth - 1)));
    }
    for (DataVar& binding : nest.bindings) {
      HONE_ASSIGN_OR_RETURN(binding.value, Resolve(binding.value, placement));
    }
    if (workload_.tensors[group.leader()].stage->sorts())
      return AddSort(placement, std::move(nest));
    if (group.scatter) return AddScatter(placement, std::move(nest));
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

  // Adds the nest that fills the buffer of a carried member before the first step.
  absl::Status AddStart(TensorId member, const Value& start, const Site& site) {
    const BufferId buffer = storage_.BufferOf(member);
    const IterationSpace space{.name = workload_.tensors[member].name + ".start",
                               .axes = {{"n", plan_.buffers[buffer].elements}},
                               .rank = 1};
    std::vector<Step> steps = rules_.UsualSteps(space, start->type);
    std::erase_if(steps, [&](const Step& step) { return step.verb == rules_.OutermostVerb(); });
    HONE_ASSIGN_OR_RETURN(const LoopNest loops, rules_.MakeLoops(space, steps));
    return Finish({.name = space.name,
                   .loops = loops.loops,
                   .domain = loops.tails,
                   .stores = {{{buffer, loops.axes[0]}, start}}},
                  steps, site);
  }

  absl::StatusOr<Reduction> MakeReduction(const Placement& placement) {
    const Group& group = *placement.group;
    const Stage& stage = *workload_.tensors[group.leader()].stage;
    Reduction reduction{.op = *stage.reduction};
    reduction.fuses_product =
        reduction.op == Op::kAdd && IsFloat(stage.body->type) && IsOwnProduct(*stage.body);
    const bool bound = !placement.bindings.empty();
    HONE_ASSIGN_OR_RETURN(reduction.term,
                          Resolve(bound ? group.bounded->term : group.term, placement));
    for (const Condition& condition : bound ? group.bounded->support : group.support) {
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
        storage_.AddWorkspace(
            FirstStep(group.steps, {Verb::kOrder}), placement.nest.space.name + ".partial",
            CombiningType(reduction.op, reduction.term->type, DenseSize(plan_, passes)),
            DenseSize(plan_, inner), placement.SiteAt(outermost - loops)));
    reduction.partial = {buffer, placement.facts.Simplify(DenseOffset(plan_, inner))};
    return reduction;
  }

  Address AddressOf(const Member& member, const Placement& placement) const {
    ValueNode element{.kind = Kind::kRead, .type = member.value->type, .id = member.tensor};
    for (const Index& index : member.position) {
      element.operands.push_back(MakeIndex(placement.InLoops(index)));
    }
    const Value place = storage_.Load(std::move(element), placement.facts);
    return {place->id, place->index};
  }

  absl::StatusOr<std::vector<Assignment>> MakeStores(const Placement& placement) {
    std::vector<Value> values;
    std::vector<Assignment> stores;
    // Carried members are stored last, since the others may read their old values.
    for (const bool carried : {false, true}) {
      for (const Member& member : placement.group->members) {
        if (!member.stored || placement.carried.contains(member.tensor) != carried) continue;
        stores.push_back({.address = AddressOf(member, placement)});
        values.push_back(member.value);
      }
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

  // Returns where a share's partial result is kept, for the element at which `at` stands.
  Address PartialResult(BufferId buffer, Index share, const Placement& at) const {
    const Tensor& leader = workload_.tensors[at.group->leader()];
    for (int axis = 0; axis < leader.rank(); ++axis) {
      share = share * leader.shape[axis] + at.axes[axis];
    }
    return {buffer, at.facts.Simplify(share)};
  }

  absl::StatusOr<BufferId> AddPartialResults(const Placement& placement, Type type) {
    const Tensor& leader = workload_.tensors[placement.group->leader()];
    const std::string name = leader.name + ".shares";
    if (placement.nest.shares.empty()) {
      return storage_.AddBuffer(name, type, leader.elements(), placement.SiteAt(0));
    }
    return storage_.AddWorkspace(
        FirstStep(placement.group->steps, {Verb::kBlocks, Verb::kParallel}), name, type,
        DenseSize(plan_, placement.nest.shares) * static_cast<double>(leader.elements()),
        placement.SiteAt(0));
  }

  // Returns a placement at the root for a nest that no schedule names, and sets that nest's steps.
  absl::StatusOr<Placement> PlaceApart(const Placement& placement, const IterationSpace& space,
                                       Type type, std::vector<Step>& steps) {
    steps = rules_.UsualSteps(space, type);
    Placement apart{.group = placement.group, .prepared = placement.prepared};
    HONE_ASSIGN_OR_RETURN(apart.nest, rules_.MakeLoops(space, steps));
    apart.axes = apart.nest.axes;
    apart.facts = plan_.FactsOf(apart.nest.loops);
    return apart;
  }

  // Returns the leader's own axes, with an axis for the shares as the last one.
  IterationSpace SpaceOfShares(const Placement& placement) const {
    IterationSpace space = placement.nest.space;
    space.axes = placement.group->axes;
    space.axes.resize(space.rank);
    space.axes.push_back({"share", static_cast<int64_t>(DenseSize(plan_, placement.nest.shares))});
    return space;
  }

  // Adds the nest that combines the shares' partial results, and then applies the epilogues and
  // stores.
  absl::Status AddCombining(const Placement& placement, BufferId partial) {
    const Group& group = *placement.group;
    const Op op = *workload_.tensors[group.leader()].stage->reduction;
    const IterationSpace space = SpaceOfShares(placement);
    const Type type = plan_.buffers[partial].type;
    const Type combined = CombiningType(op, type, static_cast<double>(space.axes.back().extent));
    std::vector<Step> steps;
    HONE_ASSIGN_OR_RETURN(const Placement at,
                          PlaceApart(placement, space, group.term->type, steps));
    const Value share = MakeLoad(type, partial, PartialResult(partial, at.axes.back(), at).offset);
    Nest nest{.name = space.name,
              .loops = at.nest.loops,
              .domain = at.nest.tails,
              .reduction = Reduction{op, MakeCast(combined, share)}};
    for (const Condition& condition : placement.domain) {
      // A share that lies past the call's sizes has stored nothing.
      if (const auto live = OnShares(condition, placement, at.axes.back())) {
        nest.domain.push_back(*live);
      }
    }
    for (const Condition& condition : group.domain) {
      nest.domain.push_back({at.InLoops(condition.slack)});
    }
    HONE_ASSIGN_OR_RETURN(nest.stores, MakeStores(at));
    nest.stores =
        WithResult(std::move(nest.stores), MakeCast(group.term->type, MakeAccumulator(combined)));
    return Finish(std::move(nest), steps, placement.SiteAt(0));
  }

  // In a parallel reduction, each share first stores its own partial result.
  absl::Status AddSharedReduction(const Placement& placement, Nest nest) {
    const Type type = nest.reduction->term->type;
    HONE_ASSIGN_OR_RETURN(const BufferId partial, AddPartialResults(placement, type));
    nest.stores = {{PartialResult(partial, DenseOffset(plan_, placement.nest.shares), placement),
                    MakeAccumulator(type)}};
    HONE_RETURN_IF_ERROR(Finish(std::move(nest), placement.group->steps, placement.SiteAt(0)));
    return AddCombining(placement, partial);
  }

  // Adds the nest that gives a scatter's elements their first values. `stores_at` makes its stores.
  absl::Status AddFilling(
      const Placement& placement, Type type,
      absl::FunctionRef<absl::StatusOr<std::vector<Assignment>>(const Placement&)> stores_at) {
    IterationSpace space = SpaceOfShares(placement);
    std::rotate(space.axes.begin(), space.axes.end() - 1, space.axes.end());
    ++space.rank;
    std::vector<Step> steps;
    HONE_ASSIGN_OR_RETURN(Placement at, PlaceApart(placement, space, type, steps));
    std::rotate(at.axes.begin(), at.axes.begin() + 1, at.axes.end());
    Nest nest{.name = workload_.tensors[placement.group->leader()].name,
              .loops = at.nest.loops,
              .domain = at.nest.tails};
    HONE_ASSIGN_OR_RETURN(nest.stores, stores_at(at));
    return Finish(std::move(nest), steps, placement.SiteAt(0));
  }

  // A scatter fills a partial result for each share, which then takes its terms one by one. No two
  // threads touch one element, so every run gives the same result.
  absl::Status AddScatter(const Placement& placement, Nest nest) {
    const Group& group = *placement.group;
    const Tensor& leader = workload_.tensors[group.leader()];
    const Op op = *leader.stage->reduction;
    double terms = 1;
    for (const Axis& axis : std::span(group.axes).subspan(leader.rank())) {
      terms *= static_cast<double>(axis.extent);
    }
    const Type type = terms > kLongestAccumulation ? CombiningType(op, group.term->type, terms)
                                                   : group.term->type;
    HONE_ASSIGN_OR_RETURN(const Value term, Resolve(group.term, placement));
    const auto combined = [&](const Address& place) {
      const Value old = MakeLoad(type, place.buffer, place.offset);
      return std::vector<Assignment>{{place, MakeOperation(op, {old, MakeCast(type, term)})}};
    };

    const ScatterWay way = WayOfScatter(workload_, placement, type);
    if (way != ScatterWay::kPartialResults) {
      const auto fill = [&](const Placement& at) -> absl::StatusOr<std::vector<Assignment>> {
        HONE_ASSIGN_OR_RETURN(std::vector<Assignment> stores, MakeStores(at));
        return WithKnownResult(std::move(stores), group.scatter->start, at.facts);
      };
      HONE_RETURN_IF_ERROR(AddFilling(placement, type, fill));
      HONE_ASSIGN_OR_RETURN(nest.stores, MakeStores(placement));
      nest.stores = way == ScatterWay::kOverwrites
                        ? WithKnownResult(std::move(nest.stores), term, placement.facts)
                        : combined(nest.stores[0].address);
      return Finish(std::move(nest), group.steps, placement.SiteAt(0));
    }

    HONE_ASSIGN_OR_RETURN(const BufferId partial, AddPartialResults(placement, type));
    HONE_RETURN_IF_ERROR(AddFilling(placement, type, [&](const Placement& at) {
      return std::vector<Assignment>{
          {PartialResult(partial, at.axes.back(), at), MakeCast(type, group.scatter->start)}};
    }));
    nest.stores =
        combined(PartialResult(partial, DenseOffset(plan_, placement.nest.shares), placement));
    HONE_RETURN_IF_ERROR(Finish(std::move(nest), group.steps, placement.SiteAt(0)));
    return AddCombining(placement, partial);
  }

  absl::Status AddSort(const Placement& placement, Nest nest) {
    const Group& group = *placement.group;
    const Tensor& leader = workload_.tensors[group.leader()];
    const Var position = placement.nest.parts.back()[0];
    Sort sort{.position = position,
              .length = group.axes.back().Length(),
              .count = leader.Length(leader.rank() - 1),
              .order = AddressOf(group.members[0], placement)};
    HONE_ASSIGN_OR_RETURN(sort.key, Resolve(group.term, placement));
    const size_t rows = std::ranges::find(nest.loops, position) - nest.loops.begin();
    std::erase(nest.loops, position);
    std::erase_if(nest.domain, [&](const Condition& tail) { return tail.slack.Uses(position); });
    nest.domain.push_back(Condition::Below(0, sort.count));
    rules_.PrepareSort(sort, placement.SiteAt(rows),
                       {Condition::Below(Index::Of(position), sort.length)}, storage_);
    nest.sort = std::move(sort);
    return Finish(std::move(nest), group.steps, placement.SiteAt(0));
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
      return storage_.WithoutStartTest(Simplified(std::move(node), placement.facts));
    });
    HONE_RETURN_IF_ERROR(status);
    return storage_.RedirectConstLoads(std::move(values), placement.SiteAt(0));
  }

  absl::StatusOr<Value> Resolve(const Value& value, const Placement& placement) {
    HONE_ASSIGN_OR_RETURN(const std::vector<Value> values, Resolve(std::vector{value}, placement));
    return values[0];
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
  maker.AddMembers(placements);
  for (const Placement& placement : placements) {
    HONE_RETURN_IF_ERROR(CheckInterruption());
    HONE_RETURN_IF_ERROR(maker.Add(placement));
  }
  return absl::OkStatus();
}

}  // namespace hone
