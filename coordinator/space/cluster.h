#pragma once

#include <span>
#include <vector>

#include "coordinator/space/anatomy.h"

namespace hone::space {

// Groups that run inside the outer loops of one of their readers, a block of rows at a time, so
// that what they compute is read while it is still in cache. Groups are positions in the list
// given.
struct Cluster {
  int host;
  std::vector<int> guests;
  std::vector<int> outer_axes;  // Of the host: looped over whole, outside the blocks.
  int block_axis;
};

// Clusters in which no guest computes an element twice, but for the overlap of a cheap stage's
// windows. With `fine`, blocks are cut along the last axis that allows that; otherwise along the
// first that gives `threads` enough of them. Groups that are not `free` take no part.
std::vector<Cluster> FindClusters(std::span<const Anatomy> groups, const std::vector<bool>& free,
                                  bool fine, int threads);

}  // namespace hone::space
