#include "common/plan/cpu/copy_nest.h"

#include <algorithm>
#include <cstdlib>
#include <set>
#include <utility>

#include "common/base/arithmetic.h"
#include "common/plan/core/loops.h"
#include "common/plan/cpu/vectors.h"

namespace hone {
namespace {

// Loops are made parallel until each thread has this many tasks, which evens out their shares.
constexpr int64_t kTasksPerThread = 8;
constexpr int64_t kVectorsPerTile = 4;
constexpr int64_t kMostCases = 256;

// Returns how far the source address moves for one step of each loop, judging by the value's last
// load. A loop with no constant, nonzero stride gets a huge one, so that it goes outermost.
std::vector<int64_t> SourceStrides(const Copy& copy) {
  constexpr int64_t kIrregular = int64_t{1} << 50;
  std::vector<int64_t> strides(copy.loops.size(), kIrregular);
  Visit({&copy.value, 1}, [&](const ValueNode& node) {
    if (node.kind != ValueNode::Kind::kLoad) return;
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      const int64_t stride = std::abs(node.index.Stride(copy.loops[axis]).value_or(0));
      strides[axis] = stride == 0 ? kIrregular : stride;
    }
  });
  return strides;
}

// Returns which loops only choose among formulas of the same loads, as a transform's cases do. They
// belong in the tile, where each choice is made at compile time and the loads are shared.
std::vector<bool> CaseLoops(const Copy& copy, const Plan& plan) {
  std::set<Var> tested;
  std::set<Var> moving;
  Visit({&copy.value, 1}, [&](const ValueNode& node) {
    for (const Var var : node.index.Vars()) moving.insert(var);
    for (const Condition& condition : node.conditions) {
      const std::vector<Var> vars = condition.slack.Vars();
      const bool chooses = node.kind == ValueNode::Kind::kTest && vars.size() == 1;
      (chooses ? tested : moving).insert(vars.begin(), vars.end());
    }
  });
  std::vector<bool> cases;
  int64_t count = 1;
  for (const Var var : copy.loops) {
    const int64_t extent = plan.loops[var].extent;
    cases.push_back(tested.contains(var) && !moving.contains(var) && extent <= kMostCases / count);
    if (cases.back()) count *= extent;
  }
  return cases;
}

std::vector<Step> CopySteps(const IterationSpace& space, std::span<const int64_t> strides,
                            const std::vector<bool>& cases, CopyMode mode, int64_t lanes,
                            const Target& target) {
  if (space.rank == 0) return {};
  const int last = space.rank - 1;
  const int contiguous = static_cast<int>(std::ranges::find(strides, 1) - strides.begin());
  const bool transposes = strides[last] != 1 && contiguous < last;
  const bool has_cases = std::ranges::count(cases, true) > 0;
  std::vector<Step> steps;
  std::vector<LoopRef> tile;
  struct Outer {
    LoopRef loop;
    int64_t stride;
    int64_t extent;
  };
  std::vector<Outer> outer;
  for (int axis = 0; axis <= last; ++axis) {
    int64_t factor = 1;
    if (has_cases) {
      factor = axis == last ? lanes : cases[axis] ? space.axes[axis].extent : 1;
    } else if (mode == CopyMode::kOnce) {
      if (axis == last && strides[last] == 1) factor = lanes;
    } else if (axis == last) {
      factor = transposes ? lanes : lanes * kVectorsPerTile;
    } else if (transposes && axis == contiguous) {
      factor = lanes;
    }
    const int64_t extent = space.axes[axis].extent;
    steps.push_back({.verb = Verb::kSplit, .loops = {{0, axis}}, .numbers = {factor}});
    outer.push_back({{0, axis, 0}, strides[axis], CeilDiv(extent, factor)});
    tile.push_back({0, axis, 1});
  }
  std::ranges::stable_sort(outer, std::greater(), &Outer::stride);

  Step order{.verb = Verb::kOrder};
  Step parallel{.verb = Verb::kParallel};
  int64_t tasks = 1;
  for (const Outer& loop : outer) {
    order.loops.push_back(loop.loop);
    if (mode != CopyMode::kParallel || tasks >= kTasksPerThread * target.threads) continue;
    parallel.loops.push_back(loop.loop);
    tasks *= loop.extent;
  }
  order.loops.insert(order.loops.end(), tile.begin(), tile.end());
  steps.push_back(std::move(order));
  steps.push_back(std::move(parallel));
  steps.push_back({.verb = Verb::kVector, .loops = {tile.back()}});
  steps.push_back({.verb = Verb::kRegisters, .loops = std::move(tile)});
  return steps;
}

}  // namespace

Nest MakeCopyNest(const Copy& copy, BufferId buffer, CopyMode mode, const Target& target,
                  Plan& plan) {
  IterationSpace space{.name = copy.name, .rank = static_cast<int>(copy.loops.size())};
  for (const Var var : copy.loops) {
    space.axes.push_back({plan.loops[var].name, plan.loops[var].extent});
  }
  const int64_t lanes = HardwareOf(target).vector_bytes / SizeOf(ComputeType(copy.value->type));
  const std::vector<Step> steps = CopySteps(space, SourceStrides(copy), CaseLoops(copy, plan), mode,
                                            std::min<int64_t>(lanes, 16), target);
  const LoopNest loops = *BuildLoops(std::move(space), steps, plan);

  const auto own = [&](Var var) -> std::optional<Index> {
    const auto found = std::ranges::find(copy.loops, var);
    if (found == copy.loops.end()) return std::nullopt;
    return loops.axes[found - copy.loops.begin()];
  };
  Nest nest{.name = copy.name, .loops = loops.loops, .domain = loops.tails};
  for (const Condition& condition : copy.domain) {
    nest.domain.push_back({condition.slack.Substitute(own)});
  }
  const Value value = Rewrite({&copy.value, 1}, [&](ValueNode node) {
    Substitute(node, own);
    return MakeValue(std::move(node));
  })[0];
  nest.stores.push_back({{buffer, DenseOffset(plan, copy.loops).Substitute(own)}, value});
  nest.lanes = LanesOf(nest, plan, target);
  return nest;
}

}  // namespace hone
