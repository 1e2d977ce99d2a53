#pragma once

#include "coordinator/space/core/sketch.h"

// The sketch rules for a CPU. They differ in which axis runs across the lanes of a vector.
namespace hone::space {

extern const DeviceSpace kCpuSpace;

// Puts vectors along the last axis of a stage that reduces nothing.
void SketchElementwise(Sketch& sketch);

// Schedules a transform with all its cases in one register tile, one vector wide.
void SketchTransform(Sketch& sketch);

// Puts vectors along the reduced axis `axis`, and adds up their lanes at the end.
void SketchDot(Sketch& sketch, int axis);

// Puts vectors along the axis `column` of the result, in a register tile with cache blocks and
// packed operands.
struct Tiling {
  int column;
  // If this is set, the row axes are fused even where offsets then need divisions.
  bool fuse_rows = false;

  const Instruction* instruction = nullptr;
};
void SketchTiled(Sketch& sketch, const Tiling& tiling);

// Returns the rule that reads a cold input from start to end, if the group is bound by that.
std::optional<SketchRule> ColdStreamRule(const Sketch& sketch);

// These find, arrange and schedule sums in two stages. See PartialSums.
std::vector<TileFusion> FindNestedSums(std::span<const GroupTraits> groups,
                                       const std::vector<bool>& free);
void ArrangeNestedSums(const TileFusion& fusion, std::span<const GroupTraits> groups,
                       const Target& target, const KnobScope& knob, std::span<FusionRole> roles);
void SketchNestedTotal(Sketch& sketch);
void SketchNestedParts(Sketch& sketch, const Instruction* instruction);

// These schedule a sort, a scatter, and a reduction between bounds from data.
void SketchSort(Sketch& sketch);
void SketchScatter(Sketch& sketch);
void SketchBounded(Sketch& sketch);

// Threads share either the chains of a recurrence, or the work of each step.
std::vector<std::vector<Step>> CpuChains(const GroupTraits& first, const Target& target);

// Returns one unsplit loop for each of `axes` that is not in `except`.
Loops WholeLoops(Sketch& sketch, const std::vector<int>& axes, std::initializer_list<int> except);

std::vector<int64_t> NotAbove(std::vector<int64_t> values, int64_t limit);

// Runs `loops` in parallel where `condition` holds, with the choice of letting threads take over
// each other's tasks.
void AddParallel(const KnobScope& knob, const Loops& loops, const Formula& condition);

// Adds the choice of running `loops` in parallel, and with them the reduced loop `shared` if that
// is given. In a tile fusion it adds nothing, since the fusion's loops are the parallel ones.
void Parallelize(const Sketch& sketch, const Loops& loops, std::optional<LoopRef> shared = {});

}  // namespace hone::space
