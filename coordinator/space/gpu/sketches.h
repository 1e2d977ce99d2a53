#pragma once

#include <vector>

#include "common/target/gpu.h"
#include "coordinator/space/core/sketch.h"

// The sketches for a GPU. In each, neighbouring threads take neighbouring vectors of memory.
namespace hone::space {

extern const DeviceSpace kGpuSpace;

// A reduction's axes, by which of its operands vary along them.
struct ProductAxes {
  std::vector<int> batches;
  std::vector<int> rows;     // Empty unless some operand is used again along them.
  std::vector<int> columns;  // They end with the last axis.

  static ProductAxes Of(const GroupTraits& traits, const std::vector<int>& spatial);
};

// Whether the operand varies along the axis, and not only from one group of it to the next.
bool Follows(const Operand& operand, int axis, const GroupTraits& traits);

// Tiles of blocks, warps and threads, with operands that go through shared memory.
void SketchGpuProduct(Sketch& sketch, const Instruction* instruction, const Gpu& gpu);

// 1, 2, 4 and so on from `least`, up to `most` or to the first that covers `extent`.
std::vector<int64_t> PowersOfTwo(int64_t least, int64_t most, int64_t extent);

}  // namespace hone::space
