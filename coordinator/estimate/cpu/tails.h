#pragma once

#include <vector>

#include "coordinator/estimate/cpu/nest_work.h"

namespace hone::estimate {

// The tiles of one shape that a nest goes through.
struct TileShape {
  std::vector<int64_t> extents;  // Of the tile's loops.
  double share;                  // Of the iterations of all other loops, were there no tails.
};

// The whole tile and its tails, over the loops that reduce or over those that do not. Where blocks
// of unequal size go to different threads, the shares are scaled up to the largest block's.
std::vector<TileShape> TileShapesOf(const Plan& plan, const NestWork& work, bool reduced);

}  // namespace hone::estimate
