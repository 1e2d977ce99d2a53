#pragma once

#include <vector>

#include "common/target/gpu.h"
#include "coordinator/space/core/sketch.h"

// The sketch rules for a GPU. In each, neighbouring threads take neighbouring vectors of memory.
namespace hone::space {

extern const DeviceSpace kGpuSpace;

// The axes of a reduction's result, sorted by which of its operands vary along them.
struct ProductAxes {
  std::vector<int> batches;
  std::vector<int> rows;     // There are rows only if some operand is used again along them.
  std::vector<int> columns;  // The columns end with the result's last axis.

  static ProductAxes Of(const GroupTraits& traits, const std::vector<int>& spatial);
};

// Returns whether the operand varies along the axis. It does not count if the operand only jumps
// between runs of the axis, as a grouped convolution's input does along the output channels.
bool Follows(const Operand& operand, int axis, const GroupTraits& traits);

// Schedules a product in tiles of blocks, warps and threads, with operands that go through shared
// memory. It uses tensor cores unless `instruction` is null.
void SketchGpuProduct(Sketch& sketch, const Instruction* instruction, const Gpu& gpu);

// These serve a tile fusion that has recurrences. RoleInSteps returns what all its groups share,
// ChooseWidths completes their `roles`, and SketchGpuStep schedules one of them.
FusionRole RoleInSteps(const TileFusion& fusion, std::span<const GroupTraits> groups,
                       const Target& target, const KnobScope& knob);
void ChooseWidths(const TileFusion& fusion, std::span<const GroupTraits> groups,
                  std::span<FusionRole> roles);
void SketchGpuStep(Sketch& sketch, const Target& target);

// These schedule a sort, a scatter, and a reduction between bounds from data.
void SketchGpuSort(Sketch& sketch);
void SketchGpuScatter(Sketch& sketch);
void SketchGpuBounded(Sketch& sketch);

// Each block takes some chains of a recurrence through all the steps.
std::vector<std::vector<Step>> GpuChains(const GroupTraits& first, const Target& target);

// Returns `least` and its doublings, up to the first that reaches `most` or `extent`. For example,
// (1, 32, 5) gives 1, 2, 4 and 8.
std::vector<int64_t> PowersOfTwo(int64_t least, int64_t most, int64_t extent);

}  // namespace hone::space
