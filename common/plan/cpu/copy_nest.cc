#include "common/plan/cpu/copy_nest.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "common/base/arithmetic.h"
#include "common/plan/core/loops.h"
#include "common/plan/cpu/vectors.h"

namespace hone {
namespace {

// Loops are made parallel until each thread has this many tasks, which evens out their shares.
constexpr int64_t kTasksPerThread = 8;
constexpr int64_t kVectorsPerTile = 4;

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

std::vector<Step> CopySteps(const IterationSpace& space, std::span<const int64_t> strides,
                            CopyMode mode, int64_t lanes, const Target& target) {
  if (space.rank == 0) return {};
  const int last = space.rank - 1;
  const int contiguous = static_cast<int>(std::ranges::find(strides, 1) - strides.begin());
  const bool transposes = strides[last] != 1 && contiguous < last;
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
    if (mode == CopyMode::kOnce) {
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
  const std::vector<Step> steps =
      CopySteps(space, SourceStrides(copy), mode, std::min<int64_t>(lanes, 16), target);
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
