#pragma once

#include <map>
#include <span>
#include <vector>

#include "coordinator/space/core/group_traits.h"

namespace hone::space {

// For each axis of a fusion's consumer that reaches a group, the group's axis that follows it.
using Following = std::map<int, int>;

// Groups that run inside the outer loops of one of their readers, a block of rows at a time, so
// that what they compute is read while it is still in cache. Groups are positions in the list
// given.
struct TileFusion {
  int consumer;
  std::vector<int> producers;
  std::vector<int> outer_axes;  // Of the consumer: looped over whole, outside the blocks.
  int block_axis;
  std::map<int, Following> following;  // For the consumer and each producer.
};

// Along which of the axes that allow it blocks are cut.
enum class Cut : uint8_t {
  kCoarse,    // The first that gives `threads` enough of them.
  kFine,      // The last, unless that is the consumer's last and there is another.
  kLastAxis,  // The last.
};

// Clusters in which no producer computes an element twice, but for the overlap of a cheap stage's
// windows. Groups that are not `free` take no part.
std::vector<TileFusion> FindTileFusions(std::span<const GroupTraits> groups,
                                        const std::vector<bool>& free, Cut cut, int threads);

}  // namespace hone::space
