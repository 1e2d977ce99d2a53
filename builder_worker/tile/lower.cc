#include "builder_worker/tile/lower.h"

namespace hone::tile {

std::span<const Pass> PassesFor(Device device) {
  static constexpr Pass kCpuPasses[] = {
      {"peel-tails", PeelTails},
      // This comes after peeling, which looks for a loop whose whole body is one branch.
      {"block-long-sums", BlockLongSums},
      {"assign-buffers", AssignBuffers},
  };
  static constexpr Pass kGpuPasses[] = {
      {"pipeline-copies", PipelineCopies},
      // This comes after pipelining, whose barriers can protect other accesses too.
      {"place-barriers", PlaceBarriers},
      // This comes after the barriers are placed, which takes a buffer's parts for one.
      {"rotate-loops", RotateLoops},
      // This comes after pipelining, which needs the loop in one piece.
      {"block-long-sums", BlockLongSums},
      {"assign-buffers", AssignBuffers},
  };
  if (device == Device::kCpu) return kCpuPasses;
  return kGpuPasses;
}

TileProgram Lower(const Plan& plan, const Target& target) {
  TileProgram program = FormTiles(plan, target);
  for (const Pass& pass : PassesFor(target.device)) pass.run(program, target);
  return program;
}

}  // namespace hone::tile
