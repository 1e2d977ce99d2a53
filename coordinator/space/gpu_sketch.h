#pragma once

#include <functional>
#include <span>
#include <vector>

#include "common/target/gpu.h"
#include "coordinator/space/cluster.h"
#include "coordinator/space/sketch.h"

// The sketches for a GPU. In each, neighbouring threads take neighbouring vectors of memory.
namespace hone::space {

// The ways to spread a group over threads, the likeliest first. The last needs no shared memory to
// speak of, so it is legal at its initial values on any GPU.
std::vector<Approach> GpuApproaches(const Sketch& sketch, const Target& target);

// Gives each block of the launch some of the host's rows, and all members the same threads for
// them. Sets the members' `settings`, which are by group.
void ArrangeOnGpu(const Cluster& cluster, std::span<const Anatomy> groups, const Knobs& knob,
                  std::span<Setting> settings);

// A reduction's axes, by which of its operands vary along them.
struct ProductAxes {
  std::vector<int> batches;
  std::vector<int> rows;     // Empty unless some operand is used again along them.
  std::vector<int> columns;  // They end with the last axis.

  static ProductAxes Of(const Anatomy& anatomy, const std::vector<int>& spatial);
};

// Whether the group is a product or a convolution, with both rows and columns.
bool IsProduct(const Anatomy& anatomy);

// Whether the operand varies along the axis, and not only from one group of it to the next.
bool Follows(const Operand& operand, int axis, const Anatomy& anatomy);

// Tiles of blocks, warps and threads, with operands that go through shared memory.
void SketchGpuProduct(Sketch& sketch, const Instruction* instruction, const Gpu& gpu);

// 1, 2, 4 and so on from `least`, up to `most` or to the first that covers `extent`.
std::vector<int64_t> PowersOfTwo(int64_t least, int64_t most, int64_t extent);

}  // namespace hone::space
