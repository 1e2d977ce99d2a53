#include <algorithm>
#include <functional>
#include <iterator>
#include <map>
#include <ranges>
#include <set>
#include <utility>

#include "builder_worker/tile/bounds.h"
#include "builder_worker/tile/lower.h"
#include "common/base/arithmetic.h"
#include "common/index/products.h"
#include "common/plan/core/summation.h"

namespace hone::tile {
namespace {

void Append(Block& block, Block more) { std::ranges::move(more, std::back_inserter(block)); }

Block Single(Statement statement) {
  Block block;
  block.push_back(std::move(statement));
  return block;
}

// What is known, and what is still to be enforced, at one point of a nest.
struct Context {
  Facts facts;
  std::vector<Condition> domain;
  // The reduction's support. It is empty outside the accumulating loops.
  std::vector<Condition> support;
  // These are the conditions of the domain that no loop bound or tile size could enforce.
  std::vector<Condition> mask;
  // These sum, over the reduced loops outside the accumulating ones, the iterations before and
  // after the current one. So `done` is 0 in the first pass over a tile, and `left` is 0 in the
  // last.
  Index done;
  Index left;
  // Inside parallel loops, these are the variables of the current task and the worker's previous
  // one.
  std::optional<std::pair<Var, Var>> shared;
  // This has the trips that a call makes of each of those parallel loops.
  std::map<Var, Index> trips;
  bool accumulating = false;
};

using Continuation = std::function<Block(Context)>;

// Returns code that runs `then` where the condition holds and `otherwise` where it does not. Each
// arm is formed with that fact known, and no branch is made if the facts decide the condition.
Block Branch(
    const Condition& condition, Context context, const Continuation& then,
    const Continuation& otherwise = [](const Context&) { return Block(); }) {
  if (const std::optional<bool> holds = context.facts.Decide(condition)) {
    return (*holds ? then : otherwise)(std::move(context));
  }
  If branch{{context.facts.Simplify(condition.slack)}};
  Context failing = context;
  context.facts.Assume(branch.condition);
  failing.facts.Assume(branch.condition.Negated());
  branch.then = then(std::move(context));
  branch.otherwise = otherwise(std::move(failing));
  if (branch.then.empty() && branch.otherwise.empty()) return {};
  return Single(std::move(branch));
}

Block Guard(std::span<const Condition> conditions, Context context, const Continuation& then) {
  if (conditions.empty()) return then(std::move(context));
  return Branch(conditions[0], std::move(context), [&](Context inside) {
    return Guard(conditions.subspan(1), std::move(inside), then);
  });
}

// Turns one nest of a Plan, and the nests placed inside it, into statements of the tile IR.
class NestFormer {
 public:
  NestFormer(const Plan& plan, const Nest& nest, const Target& target, TileProgram& program)
      : plan_(plan),
        nest_(nest),
        target_(target),
        program_(program),
        tile_depth_(plan.TileDepth(nest)),
        accumulation_depth_(plan.AccumulationDepth(nest)),
        on_gpu_(target.device == Device::kCuda) {}

  Block Form(Facts facts) const {
    for (const Var var : nest_.loops) facts.SetRange(var, {0, plan_.loops[var].extent - 1});
    Context context{.facts = std::move(facts), .domain = nest_.domain};
    for (const Var var : nest_.loops) {
      if (plan_.loops[var].kind == LoopKind::kBlock)
        program_.block_trips[var] = Trips(var, context);
    }
    const std::vector<Condition> due = TakeDue(0, context);
    return Guard(due, std::move(context),
                 [&](Context inside) { return From(0, std::move(inside)); });
  }

 private:
  std::span<const Var> LoopsFrom(int depth) const { return std::span(nest_.loops).subspan(depth); }

  // Returns what the context's conditions require of the loops before `depth`. A condition that
  // requires nothing more of the loops from `depth` on is removed from the context.
  std::vector<Condition> TakeDue(int depth, Context& context) const {
    std::vector<Condition> due;
    const auto take = [&](const Condition& condition) {
      const Condition open{context.facts.Simplify(condition.slack)};
      if (context.facts.Decide(open) == true) return true;
      const std::optional<Condition> relaxed = context.facts.Relaxed(open, LoopsFrom(depth));
      if (relaxed && context.facts.Decide(*relaxed) != true) due.push_back(*relaxed);
      return relaxed == open;
    };
    std::erase_if(context.domain, take);
    std::erase_if(context.support, take);
    return due;
  }

  // Returns the code of the nest's loops from `depth` inwards.
  Block From(int depth, Context context) const {
    if (depth == tile_depth_ && nest_.IsRecurrence()) return {};
    if (depth == accumulation_depth_ && !context.accumulating) {
      return InteriorApart(std::move(context), [&](Context part) {
        return Versions(/*reduced=*/false, std::move(part),
                        [&](Context sized) { return Bound(0, std::move(sized)); });
      });
    }
    if (depth == tile_depth_) {
      return Versions(/*reduced=*/true, std::move(context),
                      [&](const Context& sized) { return Step(sized); });
    }
    const Var var = nest_.loops[depth];
    const Loop& loop = plan_.loops[var];
    if (loop.kind == LoopKind::kParallel && !context.shared) {
      if (std::optional<Block> shared = FormParallel(depth, context)) return *std::move(shared);
    }
    if (loop.kind == LoopKind::kParallel && context.shared) {
      return Chosen(depth, Runs(var, context), context);
    }
    if (loop.kind == LoopKind::kBlock) {
      return Single(For{var,
                        0,
                        loop.extent,
                        {0, loop.extent - 1},
                        loop.kind,
                        1,
                        Chosen(depth, Runs(var, context), context)});
    }
    return Serial(depth, std::move(context));
  }

  // Returns the parts of a loop's range that each get a copy of the body, by unrolling or peeling.
  std::vector<Range> Runs(Var var, const Context& context) const {
    const Loop& loop = plan_.loops[var];
    std::vector<Range> runs;
    if (loop.kind == LoopKind::kUnrolled) {
      for (int64_t value = 0; value < loop.extent; ++value) runs.push_back({value, value});
      return runs;
    }
    if (!loop.peeled) return {{0, loop.extent - 1}};
    if (!nest_.IsRecurrence()) return PeeledRuns(var, Guards(context), context.facts);
    // Each run of steps is a copy of all the members, so only a first and a last one are peeled.
    std::vector<Condition> guards;
    AddGuards(nest_, /*nested=*/true, guards);
    std::erase_if(guards, [&](const Condition& guard) {
      const Index step = Index::Of(var);
      return guard != Condition::Below(0, step) && guard != Condition::AtMost(step, 0) &&
             guard != Condition::Below(step, loop.extent - 1);
    });
    return PeeledRuns(var, guards, context.facts);
  }

  void AddGuards(const Nest& nest, bool nested, std::vector<Condition>& guards) const {
    if (nest.reduction) {
      guards.insert(guards.end(), nest.reduction->support.begin(), nest.reduction->support.end());
    }
    Visit(nest.Values(), [&](const ValueNode& node) {
      guards.insert(guards.end(), node.conditions.begin(), node.conditions.end());
    });
    if (!nested) return;
    for (const Var var : nest.loops) {
      for (const NestId id : plan_.loops[var].nests) AddGuards(plan_.nests[id], nested, guards);
    }
  }

  std::vector<Condition> Guards(const Context& context) const {
    std::vector<Condition> guards = context.domain;
    AddGuards(nest_, /*nested=*/false, guards);
    // A guard that uses a binding cannot be settled before that has its value.
    std::erase_if(guards, [&](const Condition& guard) { return UsesBinding(guard); });
    return guards;
  }

  bool UsesBinding(const Condition& condition) const {
    return std::ranges::any_of(nest_.bindings,
                               [&](const DataVar& each) { return condition.slack.Uses(each.var); });
  }

  // Peeling cannot place a border that depends on a size. So a nest that is peeled tests once, for
  // each tile, whether it meets any such border, and has a version that then tests nothing more.
  Block InteriorApart(Context context, const Continuation& then) const {
    if (on_gpu_ ||
        std::ranges::none_of(nest_.loops, [&](Var v) { return plan_.loops[v].peeled; })) {
      return then(std::move(context));
    }
    std::optional<Index> margin;
    Context interior = context;
    for (const Condition& guard : Guards(context)) {
      if (!guard.HasSizes() || interior.facts.Decide(guard) == true) continue;
      const std::optional<Condition> met =
          context.facts.Relaxed(guard.Negated(), LoopsFrom(accumulation_depth_));
      if (!met || interior.facts.Decide(*met)) continue;
      interior.facts.Assume(met->Negated());
      margin = Min(margin.value_or(met->Negated().slack), met->Negated().slack);
    }
    if (!margin) return then(std::move(context));
    const std::vector<Condition> guards = Guards(context);
    return Single(
        If{{*margin}, then(std::move(interior)), ExteriorApart(guards, std::move(context), then)});
  }

  // A guard that relates two axes, as a causal mask does, fails all through many tiles. Those have
  // a version too, which computes nothing that the guard would discard.
  Block ExteriorApart(std::span<const Condition> guards, Context context,
                      const Continuation& then) const {
    if (guards.empty() || nest_.reduction) return then(std::move(context));
    const auto next = [&](Context rest) {
      return ExteriorApart(guards.subspan(1), std::move(rest), then);
    };
    std::set<Var> axes;
    for (const Var var : guards[0].slack.Vars()) {
      if (std::ranges::count(nest_.loops, var) > 0) axes.insert(plan_.loops[var].axis);
    }
    const std::optional<Condition> met = context.facts.Relaxed(guards[0], LoopsFrom(tile_depth_));
    if (axes.size() < 2 || !met || std::ranges::count(context.domain, guards[0]) > 0) {
      return next(std::move(context));
    }
    return Branch(*met, std::move(context), next, then);
  }

  Block Serial(int depth, Context context) const {
    const Var var = nest_.loops[depth];
    const Loop& loop = plan_.loops[var];
    const std::vector<Range> runs = Runs(var, context);
    const std::vector<Condition> due = TakeDue(depth + 1, context);
    const auto bounds_within = [&](Range run, std::vector<Condition>& rest) {
      Bounds bounds{run.low, run.high + 1};
      for (const Condition& condition : due) {
        if (run.size() == 1 || !Narrow(bounds, var, condition)) rest.push_back(condition);
      }
      return Bounds{context.facts.Simplify(bounds.begin), context.facts.Simplify(bounds.end)};
    };
    if (loop.reduces && !context.accumulating) {
      std::vector<Condition> unused;
      context.done = context.done + Index::Of(var);
      context.left =
          context.left + bounds_within({0, loop.extent - 1}, unused).end - 1 - Index::Of(var);
    }
    Block block;
    for (const Range& run : runs) {
      std::vector<Condition> rest;
      const Bounds bounds = bounds_within(run, rest);
      const Range range{std::max(run.low, context.facts.RangeOf(bounds.begin).low),
                        std::min(run.high, context.facts.RangeOf(bounds.end).high - 1)};
      if (range.size() <= 0) continue;
      Context inside = context;
      inside.facts.SetRange(var, range);
      if (range.size() == 1) {
        Append(block, Body(depth, due, std::move(inside)));
        continue;
      }
      for (const Condition& condition : due) {
        if (std::ranges::count(rest, condition) == 0) inside.facts.Assume(condition);
      }
      block.push_back(For{var, bounds.begin, bounds.end, range, LoopKind::kSerial, loop.unroll,
                          Body(depth, rest, std::move(inside))});
    }
    return block;
  }

  // Returns the body of a loop whose variable is set by a task or a GPU's block, with a branch for
  // each run.
  Block Chosen(int depth, std::span<const Range> runs, Context context) const {
    const auto first = [&](Context inside) {
      const std::vector<Condition> due = TakeDue(depth + 1, inside);
      return Body(depth, due, std::move(inside));
    };
    if (runs.size() == 1) return first(std::move(context));
    return Branch(Condition::AtMost(Index::Of(nest_.loops[depth]), runs[0].high),
                  std::move(context), first,
                  [&](Context rest) { return Chosen(depth, runs.subspan(1), std::move(rest)); });
  }

  // Returns the consecutive parallel loops that start at `depth`.
  std::span<const Var> ParallelFrom(int depth) const {
    const std::span<const Var> loops = LoopsFrom(depth);
    const auto end = std::ranges::find_if(
        loops, [&](Var var) { return plan_.loops[var].kind != LoopKind::kParallel; });
    return loops.first(end - loops.begin());
  }

  static Index Iterations(std::span<const Var> loops, const Context& context) {
    Index iterations = 1;
    for (const Var var : loops) iterations = Product(iterations, context.trips.at(var));
    return iterations;
  }

  // Returns how many iterations of the parallel or `blocks` loop `var` have work at the call's
  // sizes, or 1 if none has.
  Index Trips(Var var, const Context& context) const {
    Bounds bounds{0, plan_.loops[var].extent};
    for (const Condition& condition : context.domain) {
      std::vector<Var> others = condition.slack.Vars();
      if (!condition.HasSizes() || std::erase(others, var) == 0) continue;
      if (const auto own = context.facts.Relaxed(condition, others)) Narrow(bounds, var, *own);
    }
    return context.facts.Simplify(Max(bounds.end, 1));
  }

  Var NewVar(std::string name) const {
    program_.var_names.push_back(std::move(name));
    return static_cast<Var>(program_.var_names.size()) - 1;
  }

  // Returns a Parallel statement that gives each worker one run of the parallel loops' iterations,
  // or nothing if one worker is enough.
  std::optional<Block> FormParallel(int depth, Context context) const {
    const std::span<const Var> loops = ParallelFrom(depth);
    int64_t most = 1;
    for (const Var var : loops) {
      context.trips[var] = Trips(var, context);
      most *= plan_.loops[var].extent;
    }
    const Index tasks = Iterations(loops, context);
    int64_t grain = 0;
    for (const Var var : loops) grain = std::max(grain, plan_.loops[var].grain);
    const auto workers = static_cast<int>(std::min<int64_t>(most, target_.threads));
    if (workers == 1) return std::nullopt;
    const Var task = NewVar("task");
    const Var previous = NewVar("previous");
    context.facts.SetRange(task, {0, most - 1});
    context.facts.SetRange(previous, {-1, most - 1});
    if (tasks.HasSizes()) context.facts.Assume(Condition::Below(Index::Of(task), tasks));
    context.shared = {task, previous};
    Block body = From(depth, context);
    for (Index weight = 1; const Var var : std::ranges::reverse_view(loops)) {
      const int64_t extent = plan_.loops[var].extent;
      if (extent == 1) continue;
      const Index digit = Remainder(Quotient(Index::Of(task), weight), context.trips[var]);
      body = Single(Let{var, context.facts.Simplify(digit), {0, extent - 1}, std::move(body)});
      weight = Product(weight, context.trips[var]);
    }
    return Single(
        Parallel{task, previous, tasks, workers, most > workers ? grain : 0, std::move(body)});
  }

  // Returns the condition under which the nests placed at the loop at `depth` must run again. What
  // a worker computed at an outer parallel loop stays valid while its tasks move only the inner
  // ones.
  Condition IsNewIteration(int depth, const Context& context) const {
    if (ParallelFrom(depth).empty() || !context.shared) return {0};
    const Index inner = Iterations(ParallelFrom(depth + 1), context);
    if (inner == 1) return {0};
    const Index moved = Quotient(Index::Of(context.shared->first), inner) -
                        Quotient(Index::Of(context.shared->second), inner);
    return Condition::Below(0, Max(moved, moved * -1));
  }

  Block Body(int depth, std::span<const Condition> guards, Context context) const {
    return Guard(guards, std::move(context), [&](Context inside) {
      const Loop& loop = plan_.loops[nest_.loops[depth]];
      Block block = Branch(IsNewIteration(depth, inside), inside, [&](const Context& /*changed*/) {
        Block placed;
        for (const NestId id : loop.nests) {
          Append(placed, NestFormer(plan_, plan_.nests[id], target_, program_).Form(inside.facts));
        }
        for (const auto& [address, distant] : loop.prefetches) {
          placed.push_back(
              Prefetch{{address.buffer, inside.facts.Simplify(address.offset)}, distant});
        }
        return placed;
      });
      Append(block, From(depth + 1, std::move(inside)));
      return block;
    });
  }

  bool InvolvesReduced(const Condition& condition) const {
    return std::ranges::any_of(nest_.loops, [&](Var var) {
      return plan_.loops[var].reduces && condition.slack.Uses(var);
    });
  }

  // Enforces the remaining conditions of the domain, each by a branch, by a version of the tile for
  // each size, or by a mask. Unless `reduced` is set, it leaves those that involve reduced loops.
  Block Versions(bool reduced, Context context, const Continuation& then) const {
    // Limits by sizes go first, since their versions leave few for the fixed tails to add.
    std::ranges::stable_partition(context.domain, &Condition::HasSizes);
    const auto open = std::ranges::find_if(context.domain, [&](const Condition& condition) {
      return reduced || !InvolvesReduced(condition);
    });
    if (open == context.domain.end()) return then(std::move(context));
    const Condition condition{context.facts.Simplify(open->slack)};
    context.domain.erase(open);
    const auto next = [&](Context inside) { return Versions(reduced, std::move(inside), then); };
    std::vector<Var> cut;
    std::ranges::copy_if(LoopsFrom(tile_depth_), std::back_inserter(cut),
                         [&](Var var) { return condition.slack.Uses(var); });
    if (cut.empty() || context.facts.Decide(condition)) {
      return Branch(condition, std::move(context), next);
    }
    const bool known_late = condition.HasSizes() || UsesBinding(condition);
    // A branch on a bound from data is often mispredicted, so it is made only for a peeled loop.
    const auto peels = [&](Var var) {
      return plan_.loops[var].peeled && condition.slack.Uses(var);
    };
    const bool branches = !UsesBinding(condition) || std::ranges::any_of(nest_.loops, peels);
    if (cut.size() == 1 && !on_gpu_ && known_late && branches &&
        condition.slack.Stride(cut[0]).value_or(0) < 0) {
      return Branch(
          {condition.slack.Substitute(cut[0], 0)}, std::move(context), [&](Context inside) {
            const int64_t extent = inside.facts.RangeOf(Index::Of(cut[0])).high + 1;
            return Branch({condition.slack.Substitute(cut[0], extent - 1)}, std::move(inside), next,
                          [&](Context tail) {
                            return Tail(condition, cut[0], extent - 1, std::move(tail), next);
                          });
          });
    }
    if (cut.size() == 1 && !on_gpu_ && !known_late) {
      if (const auto sizes = TileSizes(condition, cut[0], context.facts)) {
        // A condition that became linear only in this version may leave the tile empty, so its
        // first element is tested.
        return Branch({condition.slack.Substitute(cut[0], 0)}, std::move(context),
                      [&](Context inside) {
                        return Sized(condition, cut[0], *sizes, std::move(inside), next);
                      });
      }
    }
    context.mask.push_back(condition);
    return next(std::move(context));
  }

  // Returns the versions for a tail of 1 to `most` elements along `var`, whose length only the call
  // knows. A reduction has one for each number of rows or vectors, so that it wastes no work. What
  // a version does not settle is left to a mask.
  Block Tail(const Condition& condition, Var var, int64_t most, Context context,
             const Continuation& then) const {
    const Loop& loop = plan_.loops[var];
    const int64_t unit = loop.kind == LoopKind::kVector ? nest_.lanes : 1;
    const bool masked_only =
        !nest_.reduction || (loop.reduces && unit == 1 && nest_.reduction->instruction);
    const int64_t shorter = masked_only ? 0 : RoundUp(most, unit) - unit;
    const auto longest = [&](Context inside) {
      const int64_t extent = inside.facts.RangeOf(Index::Of(var)).high + 1;
      inside.facts.SetRange(var, {0, std::min(RoundUp(most, unit), extent) - 1});
      if (most > shorter + 1 || unit > 1) inside.mask.push_back(condition);
      return then(std::move(inside));
    };
    if (shorter == 0) return longest(std::move(context));
    return Branch(
        {condition.slack.Substitute(var, shorter)}, std::move(context), longest,
        [&](Context rest) { return Tail(condition, var, shorter, std::move(rest), then); });
  }

  static Block Sized(const Condition& condition, Var var, std::span<const int64_t> sizes,
                     Context context, const Continuation& then) {
    if (sizes.empty()) return {};
    const auto largest = [&](Context inside) {
      inside.facts.SetRange(var, {0, sizes[0] - 1});
      return then(std::move(inside));
    };
    if (sizes.size() == 1) return largest(std::move(context));
    return Branch({condition.slack.Substitute(var, sizes[0] - 1)}, std::move(context), largest,
                  [&](Context rest) {
                    return Sized(condition, var, sizes.subspan(1), std::move(rest), then);
                  });
  }

  enum class Reduced : uint8_t { kKept, kFirstOnly, kDropped };

  Shape ShapeAt(const Facts& facts, Reduced reduced) const {
    Shape shape{.lanes = nest_.lanes};
    if (on_gpu_) {
      shape.team = TeamOf(nest_, plan_);
      if (nest_.reduction) shape.instruction = nest_.reduction->instruction;
    }
    for (const Var var : LoopsFrom(tile_depth_)) {
      const Loop& loop = plan_.loops[var];
      if (!loop.InRegisters() || (loop.reduces && reduced == Reduced::kDropped)) continue;
      const bool first_only = loop.reduces && reduced == Reduced::kFirstOnly;
      const int64_t extent = on_gpu_ ? loop.extent : facts.RangeOf(Index::Of(var)).high + 1;
      shape.dimensions.push_back({var, first_only ? 1 : extent,
                                  loop.kind == LoopKind::kVector && nest_.lanes > 1, loop.reduces});
    }
    return shape;
  }

  bool StaysInBuffer(const ValueNode& load, const Facts& facts) const {
    const Range range = facts.RangeOf(load.index);
    return load.operands.empty() && !plan_.buffers[load.id].sized && range.low >= 0 &&
           range.high < plan_.buffers[load.id].elements;
  }

  // Returns the values simplified, with the mask added as a guard to each load that it bears on, so
  // that no load leaves its buffer.
  std::vector<Value> Masked(std::span<const Value> values, const Context& context) const {
    return Rewrite(values, [&](ValueNode node) {
      if (node.kind == ValueNode::Kind::kLoad && !context.mask.empty() &&
          !(on_gpu_ && StaysInBuffer(node, context.facts))) {
        // The part of an offset that comes from data is clamped, and so in range in every lane.
        ValueNode fixed = node;
        fixed.operands.clear();
        const std::vector<Var> vars = VarsOf(MakeValue(std::move(fixed)));
        for (const Condition& condition : context.mask) {
          if (std::ranges::any_of(vars, [&](Var var) { return condition.slack.Uses(var); })) {
            node.conditions.push_back(condition);
          }
        }
      }
      return Simplified(std::move(node), context.facts);
    });
  }

  static std::vector<Condition> SimplifyAll(std::vector<Condition> conditions, const Facts& facts) {
    for (Condition& condition : conditions) condition.slack = facts.Simplify(condition.slack);
    return conditions;
  }

  Block Stores(std::vector<Assignment> stores, const Context& context) const {
    std::vector<Value> values;
    for (const Assignment& store : stores) values.push_back(store.value);
    values = Masked(values, context);
    for (size_t i = 0; i < stores.size(); ++i) {
      stores[i].address.offset = context.facts.Simplify(stores[i].address.offset);
      stores[i].value = values[i];
    }
    const bool whole = plan_.buffers[stores[0].address.buffer].staging.holds_results;
    return Single(
        Write{ShapeAt(context.facts, Reduced::kDropped), std::move(stores),
              whole ? std::vector<Condition>() : SimplifyAll(context.mask, context.facts)});
  }

  Block Add(const Value& term, Reduced reduced, const Instruction* instruction,
            const Context& context) const {
    std::vector<Condition> mask = context.mask;
    // Neither a GPU nor a tail's last vector loses by accumulating results that are never stored.
    std::erase_if(
        mask, [&](const Condition& c) { return (on_gpu_ || c.HasSizes()) && !InvolvesReduced(c); });
    return Single(Accumulate{ShapeAt(context.facts, reduced), Masked({&term, 1}, context)[0],
                             instruction, SimplifyAll(std::move(mask), context.facts),
                             SimplifyAll(context.support, context.facts),
                             nest_.reduction->fuses_product});
  }

  Block Step(const Context& context) const {
    return Add(nest_.reduction->term, Reduced::kKept, nest_.reduction->instruction, context);
  }

  // Returns the code for one tile, inside the nest's bindings from number `next` on.
  Block Bound(size_t next, Context context) const {
    if (next == nest_.bindings.size()) return ShortApart(std::move(context));
    DataVar binding = nest_.bindings[next];
    binding.value = Simplify({&binding.value, 1}, context.facts)[0];
    context.facts.SetRange(binding.var, binding.range);
    return Single(Bind{std::move(binding), Bound(next + 1, std::move(context))});
  }

  // Data usually leaves a long axis few terms, and such a sum has a version without subtotals.
  Block ShortApart(Context context) const {
    const auto tile = [&](Context inside) { return Tile(std::move(inside)); };
    if (nest_.bindings.empty() || !nest_.reduction || nest_.reduction->op != Op::kAdd ||
        nest_.reduction->term->type != Type::kF32) {
      return tile(std::move(context));
    }
    const Index count = Index::Of(nest_.bindings.back().var);
    return Branch(Condition::AtMost(count, kLongestAccumulation / 2), std::move(context), tile,
                  tile);
  }

  Block Sorted(const Context& context) const {
    Sort sort = *nest_.sort;
    sort.key = Simplify({&sort.key, 1}, context.facts)[0];
    sort.order.offset = context.facts.Simplify(sort.order.offset);
    return Single(SortRows{ShapeAt(context.facts, Reduced::kDropped), std::move(sort),
                           SimplifyAll(context.mask, context.facts)});
  }

  // Returns the code for one tile of results, from the accumulating loops to the stores.
  Block Tile(Context context) const {
    const auto finish = [&](const Context& last) { return Stores(nest_.stores, last); };
    if (nest_.sort) return Sorted(context);
    if (!nest_.reduction) return Guard(nest_.bound_domain, std::move(context), finish);
    const Reduction& reduction = *nest_.reduction;
    const Type type = reduction.term->type;
    Reduce reduce{
        reduction.op, type,
        ShapeAt(context.facts, reduction.instruction ? Reduced::kDropped : Reduced::kKept)};
    reduce.exchange = reduction.exchange;

    Context accumulating = context;
    accumulating.accumulating = true;
    accumulating.support = reduction.support;
    std::ranges::copy(nest_.bound_domain, std::back_inserter(accumulating.domain));
    const std::vector<Condition> due = TakeDue(accumulation_depth_, accumulating);
    reduce.body = Guard(due, std::move(accumulating), [&](Context inside) {
      return From(accumulation_depth_, std::move(inside));
    });

    Append(reduce.body, reduction.partial ? EndPass(std::move(context)) : finish(context));
    return Single(std::move(reduce));
  }

  // Ends one of several passes over a tile. It adds the earlier passes' partial results, and then
  // stores the sum for the next pass or, in the last one, makes the nest's own stores.
  Block EndPass(Context context) const {
    const Reduction& reduction = *nest_.reduction;
    const Address& partial = *reduction.partial;
    const Type type = reduction.term->type;
    const Value stored =
        MakeLoad(plan_.buffers[partial.buffer].type, partial.buffer, partial.offset);
    const Condition later = Condition::Below(0, context.done);
    Block block;
    Value sum = MakeAccumulator(type);
    if (stored->type == type) {
      block = Branch(later, context, [&](const Context& inside) {
        return Add(stored, reduction.instruction ? Reduced::kDropped : Reduced::kFirstOnly, nullptr,
                   inside);
      });
    } else {
      // The partial results are wider than the accumulators, so they are added on the way out.
      const Value earlier =
          MakeOperation(Op::kSelect, {MakeTest({later}), stored, MakeConstant(stored->type, 0)});
      sum = MakeOperation(Op::kAdd, {MakeCast(stored->type, sum), earlier});
    }
    const Condition last = Condition::AtMost(context.left, 0);
    Append(block, Branch(
                      last, std::move(context),
                      [&](const Context& inside) {
                        return Stores(WithResult(nest_.stores, MakeCast(type, sum)), inside);
                      },
                      [&](const Context& inside) { return Stores({{partial, sum}}, inside); }));
    return block;
  }

  const Plan& plan_;
  const Nest& nest_;
  const Target& target_;
  TileProgram& program_;
  int tile_depth_;
  int accumulation_depth_;
  bool on_gpu_;
};

}  // namespace

TileProgram FormTiles(const Plan& plan, const Target& target) {
  TileProgram program{.buffers = plan.buffers};
  for (const Loop& loop : plan.loops) program.var_names.push_back(loop.name);
  const auto form = [&](std::span<const NestId> nests) {
    std::vector<Block> blocks;
    for (const NestId id : nests) {
      blocks.push_back(NestFormer(plan, plan.nests[id], target, program).Form({}));
      if (target.device == Device::kCuda) program.grids.push_back(GridOf(plan.nests[id], plan));
    }
    return blocks;
  };
  program.prepare = form(plan.prepare);
  program.run = form(plan.run);
  return program;
}

}  // namespace hone::tile
