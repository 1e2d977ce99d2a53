// This file has the CPU's rules for what is not a dense nest of independent elements: sorts,
// scatters, reductions between bounds from data, and the chains of recurrences.

#include <algorithm>
#include <ranges>

#include "common/base/arithmetic.h"
#include "coordinator/space/cpu/sketches.h"

namespace hone::space {
namespace {

constexpr double kFewestVectorTerms = 12;

// The vectors along the last axis of a result, if data chooses the same terms all along that.
struct Columns {
  int axis = -1;
  Loops outer;
  Loops tile;

  static Columns Of(Sketch& sketch, const std::vector<int>& spatial) {
    if (spatial.empty() || sketch.traits().ChoosesTermsAlong(spatial.back())) return {};
    const int axis = spatial.back();
    const int64_t vectors = CeilDiv(sketch.Extent(axis), sketch.lanes());
    const Formula width = sketch.knob("NV", 8, NotAbove({1, 2, 3, 4, 6, 8}, vectors));
    const Loops loops = sketch.Split(axis, {width * sketch.lanes()});
    sketch.Apply(Verb::kVector, {{loops[1]}});
    return {axis, {loops[0]}, {loops[1]}};
  }
};

// Returns the `chains` steps that give the outer chain axes `tasks` blocks or more between them.
std::vector<Step> CutForTasks(const GroupTraits& first, std::span<const int> axes, int64_t tasks,
                              int64_t lanes) {
  std::vector<Step> steps;
  for (const int axis : axes) {
    if (tasks <= 1) break;
    int64_t size = CeilDiv(first.Extent(axis), tasks);
    if (axis == first.rank() - 1) size = RoundUp(size, lanes);
    steps.push_back({.verb = Verb::kChains, .loops = {first.Loop(axis)}, .numbers = {size}});
    tasks = CeilDiv(tasks, CeilDiv(first.Extent(axis), size));
  }
  return steps;
}

}  // namespace

void SketchSort(Sketch& sketch) {
  std::vector<int> rows = sketch.spatial();
  std::erase(rows, sketch.traits().rank() - 1);
  if (!rows.empty()) Parallelize(sketch, sketch.Split(sketch.Fuse(rows)));
}

void SketchScatter(Sketch& sketch) {
  const GroupTraits& traits = sketch.traits();
  const std::map<int, Value>& targets = traits.group.scatter->positions;
  std::vector<int> spatial = sketch.spatial();
  std::erase_if(spatial, [&](int axis) { return targets.contains(axis); });
  const bool last_is_free = !spatial.empty() && spatial.back() > targets.rbegin()->first;
  const Columns columns = last_is_free ? Columns::Of(sketch, spatial) : Columns();
  // The axes keep the order that they have in the result, with the terms in the targets' place.
  Loops outer;
  Loops inner;
  for (const int axis : spatial) {
    if (axis == columns.axis) continue;
    (axis < targets.begin()->first ? outer : inner).push_back(sketch.Split(axis)[0]);
  }
  // Each share of the terms has its own copy of the result, which pays if the terms outnumber that.
  const bool shares =
      outer.empty() && !sketch.reduced().empty() && sketch.threads() > 1 &&
      traits.work > 2.0 * sketch.threads() * static_cast<double>(traits.leader.elements());
  Loops terms;
  for (const int axis : sketch.reduced()) {
    std::vector<Formula> factors;
    if (shares && terms.empty()) factors = {CeilDiv(sketch.Extent(axis), sketch.threads())};
    std::ranges::copy(sketch.Split(axis, factors), std::back_inserter(terms));
  }
  sketch.Order({outer, terms, inner, columns.outer, columns.tile});
  Parallelize(sketch, outer, shares ? std::optional(terms[0]) : std::nullopt);
}

void SketchBounded(Sketch& sketch) {
  const int axis = sketch.traits().group.bounded->axis;
  const Columns columns = Columns::Of(sketch, sketch.spatial());
  const Loops rows = WholeLoops(sketch, sketch.spatial(), {columns.axis});
  Loops terms = WholeLoops(sketch, sketch.reduced(), {axis});
  Loops tile = columns.tile;
  if (sketch.Extent(axis) > 1 && tile.empty()) {
    // Several terms at a time each have an accumulator, in registers or in the lanes of vectors.
    // A vector's tail and its final sum pay only over many terms.
    const GroupTraits& traits = sketch.traits();
    const bool many =
        traits.work >= kFewestVectorTerms * static_cast<double>(traits.leader.elements());
    const Formula together = sketch.knob("KV", many ? 8 : 1, {1, 2, 4, 8, 16, 32});
    const Formula in_lanes = sketch.knob("VEC", many, {0, 1});
    sketch.Require(AtMost(together, Choose(in_lanes, 32, 8)));
    const Loops loops = sketch.Split(axis, {together});
    terms.push_back(loops[0]);
    tile = {loops[1]};
    sketch.Apply(Verb::kRegisters, {tile});
    sketch.Apply(Verb::kVector, {tile}, in_lanes);
    sketch.Apply(Verb::kPeel, {{loops[0]}}, sketch.knob("PEEL", 1, {0, 1}));
  } else if (sketch.Extent(axis) > 1) {
    terms.insert(terms.begin(), sketch.Split(axis)[0]);
  }
  sketch.Order({rows, columns.outer, terms, tile});
  Parallelize(sketch, rows);
}

std::vector<std::vector<Step>> CpuChains(const GroupTraits& first, const Target& target) {
  const std::vector<int> axes = ChainAxesIn(first);
  const int64_t lanes = HardwareOf(target).vector_bytes / first.element_bytes;
  std::vector<std::vector<Step>> choices = {CutForTasks(first, axes, target.threads, lanes)};
  // Chains that lie far apart in memory are best taken a few at a time, since each is a stream.
  constexpr int64_t kStreams = 4;
  std::vector<Step> few;
  for (const int axis : std::views::reverse(axes)) {
    if (axis > first.leader.stage->step->axis) continue;
    const bool innermost = few.empty() && axes.back() == axis;
    few.push_back({.verb = Verb::kChains,
                   .loops = {first.Loop(axis)},
                   .numbers = {innermost ? kStreams : 1}});
  }
  if (!few.empty()) choices.push_back(std::move(few));
  choices.emplace_back();
  return choices;
}

}  // namespace hone::space
