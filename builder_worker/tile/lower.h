#pragma once

#include <span>
#include <string>

#include "builder_worker/tile/tile.h"
#include "common/plan/core/plan.h"
#include "common/target/target.h"

namespace hone::tile {

struct Pass {
  const char* name;
  void (*run)(TileProgram& program, const Target& target);
};

// Returns the passes that follow FormTiles on a device, in order.
std::span<const Pass> PassesFor(Device device);

// Runs FormTiles, and then each pass.
TileProgram Lower(const Plan& plan, const Target& target);

// Gives every loop its bounds and every tile a constant shape. A tail that has few possible sizes
// gets a version of the tile for each; any other gets a mask.
TileProgram FormTiles(const Plan& plan, const Target& target);

// Splits a loop that chooses between whole tiles and tails into a loop for each.
void PeelTails(TileProgram& program, const Target& target);

// Issues each copy to shared memory as many iterations early as its buffer's staging asks, and
// waits for it in the iteration that reads it.
void PipelineCopies(TileProgram& program, const Target& target);

// Puts a barrier between each write to memory that a block's threads share and the reads before and
// after it.
void PlaceBarriers(TileProgram& program, const Target& target);

// Rearranges each pipelined loop of products on tensor cores, so that they have their factors in
// registers when its barrier opens, and its copies are spread among them.
void RotateLoops(TileProgram& program, const Target& target);

// Sums each long run of f32 terms in blocks, so that its error does not grow with its length.
void BlockLongSums(TileProgram& program, const Target& target);

// Lays out the constants and the scratch, in which buffers that are never live together overlap.
void AssignBuffers(TileProgram& program, const Target& target);

std::string ProgramText(const TileProgram& program);

}  // namespace hone::tile
