#include "builder_worker/tile/lower.h"

namespace hone::tile {

Program Lower(const Plan& plan, const Target& target) {
  Program program = FormTiles(plan, target);
  for (const auto pass : {PeelTails, AssignBuffers}) pass(program, target);
  return program;
}

}  // namespace hone::tile
