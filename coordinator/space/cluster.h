#pragma once

#include <map>
#include <span>
#include <vector>

#include "coordinator/space/anatomy.h"

namespace hone::space {

// For each axis of a cluster's host that reaches a group, the group's axis that follows it.
using Following = std::map<int, int>;

// Groups that run inside the outer loops of one of their readers, a block of rows at a time, so
// that what they compute is read while it is still in cache. Groups are positions in the list
// given.
struct Cluster {
  int host;
  std::vector<int> guests;
  std::vector<int> outer_axes;  // Of the host: looped over whole, outside the blocks.
  int block_axis;
  std::map<int, Following> following;  // For the host and each guest.
};

// Along which of the axes that allow it blocks are cut.
enum class Cut : uint8_t {
  kCoarse,    // The first that gives `threads` enough of them.
  kFine,      // The last, unless that is the host's last and there is another.
  kLastAxis,  // The last.
};

// Clusters in which no guest computes an element twice, but for the overlap of a cheap stage's
// windows. Groups that are not `free` take no part.
std::vector<Cluster> FindClusters(std::span<const Anatomy> groups, const std::vector<bool>& free,
                                  Cut cut, int threads);

}  // namespace hone::space
