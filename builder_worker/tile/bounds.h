#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "common/index/facts.h"

// What conditions on the points of a nest mean for its loops.
namespace hone::tile {

struct Bounds {
  Index begin;
  Index end;
};

// Narrows `bounds` to the values of `var` that meet the condition. False if it is not linear in it.
bool Narrow(Bounds& bounds, Var var, const Condition& condition);

// The sizes, largest first, to which `condition` can cut the tile dimension `var`. It is known to
// hold where `var` is 0. Nothing unless it is an upper bound that leaves only a few.
std::optional<std::vector<int64_t>> TileSizes(const Condition& condition, Var var,
                                              const Facts& facts);

// Cuts the range of `var` into the run in which the `guards` hold throughout, and what lies before
// and after it. Those are cut into single values if they are short, and else where a guard turns.
std::vector<Range> PeeledRuns(Var var, std::span<const Condition> guards, const Facts& facts);

}  // namespace hone::tile
