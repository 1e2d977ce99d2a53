#pragma once

#include <span>
#include <vector>

#include "common/reference/bounds.h"

namespace hone {

// Returns the first `count` results of an `argsort` of these keys. Where the bounds of some keys
// leave their order open, each of their places admits the position of any of them.
std::vector<ValueBounds> RankBounds(std::span<const ValueBounds> keys, Type type, int64_t count);

}  // namespace hone
