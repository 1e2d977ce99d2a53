#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "common/index/facts.h"

// The iterations of a loop, from `begin` up to but not including `end`. The functions in this file
// turn conditions on the points of a nest into such bounds and into tile sizes.
namespace hone::tile {

struct Bounds {
  Index begin;
  Index end;
};

// Narrows `bounds` to the values of `var` that meet the condition. Returns false, with `bounds`
// unchanged, if the condition does not use `var` or is not linear in it.
bool Narrow(Bounds& bounds, Var var, const Condition& condition);

// Returns the sizes, largest first, to which `condition` can cut the tile dimension `var`: 4 and 2
// for an axis of 10 in tiles of 4. The condition must hold where `var` is 0. Returns nothing unless
// it is an upper bound on `var` that leaves only a few sizes.
std::optional<std::vector<int64_t>> TileSizes(const Condition& condition, Var var,
                                              const Facts& facts);

// Cuts the range of `var` into runs for peeling, and returns them in order. One is the run in which
// the `guards` always hold. The borders before and after it are cut into single values if they are
// short, and otherwise wherever a guard changes between true and false.
std::vector<Range> PeeledRuns(Var var, std::span<const Condition> guards, const Facts& facts);

}  // namespace hone::tile
