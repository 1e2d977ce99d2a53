#include "builder_worker/tile/lower.h"

namespace hone::tile {

std::span<const Pass> PassesFor(Device device) {
  static constexpr Pass kCpuPasses[] = {
      {"peel-tails", PeelTails},
      {"block-long-sums",
       BlockLongSums},  // After peeling, which looks for a loop around one branch.
      {"assign-buffers", AssignBuffers},
  };
  static constexpr Pass kGpuPasses[] = {
      {"pipeline-copies", PipelineCopies},
      {"place-barriers", PlaceBarriers},   // After pipelining, whose barriers serve for others too.
      {"block-long-sums", BlockLongSums},  // After pipelining, which needs the loop in one piece.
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
