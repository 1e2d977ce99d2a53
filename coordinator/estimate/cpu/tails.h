#pragma once

#include <vector>

#include "coordinator/estimate/cpu/nest_work.h"

namespace hone::estimate {

// One shape that a nest's tiles take, and how often they take it.
struct TileShape {
  std::vector<int64_t> extents;  // There is an extent for each of the tile's loops.
  // This is the number of such tiles over the nominal iterations of all the other loops.
  double share;
};

// Returns the shapes of the whole tile and its tails, along the loops that reduce if `reduced` is
// set and otherwise along the rest. Where blocks of unequal size go to different threads, the
// shares are those of the thread with the largest block.
std::vector<TileShape> TileShapesOf(const Plan& plan, const NestWork& work, bool reduced);

}  // namespace hone::estimate
