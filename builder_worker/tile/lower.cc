#include "builder_worker/tile/lower.h"

namespace hone::tile {

Program Lower(const Plan& plan, const Target& target) {
  Program program = FormTiles(plan, target);
  if (target.device == Device::kCpu) {
    PeelTails(program, target);
  } else {
    PipelineCopies(program, target);
    PlaceBarriers(program, target);  // After pipelining, whose own barriers serve for others too.
  }
  BlockLongSums(program, target);  // After the passes that look for particular forms of loop.
  AssignBuffers(program, target);
  return program;
}

}  // namespace hone::tile
