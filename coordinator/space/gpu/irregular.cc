// This file has the GPU's rules for what is not a dense nest of independent elements: sorts,
// scatters, reductions between bounds from data, and the chains of recurrences.

#include <algorithm>
#include <ranges>

#include "common/base/arithmetic.h"
#include "coordinator/space/gpu/sketches.h"

namespace hone::space {
namespace {

constexpr int64_t kThreadsOfBlock = 128;

// Data chooses the same terms for all of a block's threads. So those take the last axis if the
// choice does not change along it, and blocks take the other axes.
struct Spread {
  Loops blocks;
  Loops threads;

  static Spread Of(Sketch& sketch, const std::vector<int>& spatial) {
    Spread spread;
    for (const int axis : spatial) {
      std::vector<Formula> factors;
      if (axis == spatial.back() && !sketch.traits().ChoosesTermsAlong(axis)) {
        factors = {
            sketch.knob("T", kThreadsOfBlock, PowersOfTwo(kWarpSize, 256, sketch.Extent(axis)))};
      }
      const Loops loops = sketch.Split(axis, factors);
      spread.blocks.push_back(loops[0]);
      spread.threads.assign(loops.begin() + 1, loops.end());
    }
    return spread;
  }

  void Apply(Sketch& sketch, const Loops& terms) const {
    sketch.Order({blocks, terms, threads});
    sketch.Apply(Verb::kBlocks, {blocks});
    sketch.Apply(Verb::kThreads, {threads});
  }
};

}  // namespace

void SketchGpuSort(Sketch& sketch) {
  std::vector<int> rows = sketch.spatial();
  std::erase(rows, sketch.traits().rank() - 1);
  if (rows.empty()) return;
  const Loops loops = sketch.Split(sketch.Fuse(rows), {sketch.knob("T", 1, {1, 8, kWarpSize})});
  sketch.Apply(Verb::kBlocks, {{loops[0]}});
  sketch.Apply(Verb::kThreads, {{loops[1]}});
}

void SketchGpuScatter(Sketch& sketch) {
  constexpr double kMostShares = 1024;
  constexpr double kMostPartialResults = 1 << 22;
  const GroupTraits& traits = sketch.traits();
  std::vector<int> spatial = sketch.spatial();
  std::erase_if(spatial, [&](int axis) { return traits.group.scatter->positions.contains(axis); });
  Spread spread = Spread::Of(sketch, spatial);
  Loops terms;
  for (const int axis : sketch.reduced()) {
    if (axis != sketch.reduced().front()) {
      terms.push_back(sketch.Split(axis)[0]);
      continue;
    }
    // Each share of the terms has its own copy of the result.
    const auto most = static_cast<int64_t>(std::clamp(
        std::min(traits.work, kMostPartialResults) / static_cast<double>(traits.leader.elements()),
        1.0, kMostShares));
    const Formula shares = sketch.knob("KB", most, GeometricSteps(most));
    const Loops loops = sketch.Split(axis, {PartSize(sketch.Extent(axis), shares, 1)});
    spread.blocks.push_back(loops[0]);
    terms.push_back(loops[1]);
  }
  spread.Apply(sketch, terms);
}

void SketchGpuBounded(Sketch& sketch) {
  Spread spread = Spread::Of(sketch, sketch.spatial());
  Loops terms;
  for (const int axis : sketch.reduced()) {
    if (axis != sketch.traits().group.bounded->axis || !spread.threads.empty()) {
      terms.push_back(sketch.Split(axis)[0]);
      continue;
    }
    const Loops loops = sketch.Split(axis, {sketch.knob("TK", kWarpSize, {kWarpSize, 64, 128})});
    terms.push_back(loops[0]);
    spread.threads = {loops[1]};
  }
  spread.Apply(sketch, terms);
}

std::vector<std::vector<Step>> GpuChains(const GroupTraits& first, const Target& /*target*/) {
  // A block takes enough chains to give each of its threads an element of the first group.
  const std::vector<int> axes = ChainAxesIn(first);
  int64_t elements = 1;
  for (int axis = 0; axis < first.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) elements *= first.Extent(axis);
  }
  std::vector<Step> steps;
  for (const int axis : std::views::reverse(axes)) {
    const int64_t size = std::min(CeilDiv(kThreadsOfBlock, elements), first.Extent(axis));
    steps.push_back({.verb = Verb::kChains, .loops = {first.Loop(axis)}, .numbers = {size}});
    elements *= size;
  }
  // Without chains, a recurrence may run inside the blocks of its reader.
  if (OnlyLastStepIsRead(first.workload, *first.group.recurrence)) return {steps, {}};
  return {steps};
}

}  // namespace hone::space
