#pragma once

#include <map>
#include <span>
#include <vector>

#include "coordinator/space/core/group_traits.h"

namespace hone::space {

// Maps each axis of a fusion's consumer that reaches a group to the group's own axis that follows
// it.
using Following = std::map<int, int>;

// A tile fusion runs producers inside the outer loops of a consumer, a block of rows at a time, so
// that what they compute is read while it is still in cache. Groups are identified by their
// positions in the list given to FindTileFusions.
struct TileFusion {
  int consumer;
  std::vector<int> producers;
  // These axes of the consumer are looped over whole, outside the blocks.
  std::vector<int> outer_axes;

  int block_axis;
  std::map<int, Following> following;  // There is an entry for the consumer and for each producer.
  // If this is set, there are no blocks. The one producer has the consumer's partial sums, and runs
  // inside its register tile's reduced loops.
  bool nested = false;
  bool has_recurrences = false;  // If this is set, whole recurrences are among the producers.
};

// Chooses which axis is cut into blocks, among the consumer's axes that all producers follow.
enum class Cut : uint8_t {
  kCoarse,    // Cut the first axis that gives the threads enough blocks.
  kFine,      // Cut the last, unless it is the consumer's last axis and there is another.
  kLastAxis,  // Always cut the last.
};

// Returns tile fusions in which no producer computes an element twice, except where windows overlap
// in a producer that reduces nothing. Groups that are not `free` take no part.
std::vector<TileFusion> FindTileFusions(std::span<const GroupTraits> groups,
                                        const std::vector<bool>& free, Cut cut, int threads);

// Returns the tile fusions in which recurrences run inside the loops of the elementwise stages that
// read their last steps. It takes the groups of those out of `free`.
std::vector<TileFusion> FindStepFusions(std::span<const GroupTraits> groups,
                                        std::vector<bool>& free);

}  // namespace hone::space
