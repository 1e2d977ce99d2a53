#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "common/index/index.h"
#include "common/plan/instruction.h"

namespace hone::cuda {

struct Cell {
  Index row;
  Index column;
};

// The cells of a matrix that one lane of a warp holds, in the order of its registers.
using Fragment = std::vector<Cell> (*)(const Index& lane);

// How a row of Instructions() is written in CUDA.
struct Spelling {
  std::string_view name;
  Fragment accumulators;            // Of rows by columns.
  std::array<Fragment, 2> factors;  // Of rows by depth, and of depth by columns.
  // Of a device function `name`, which takes references to a lane's accumulators and then an array
  // of each factor's cells.
  std::string_view definition;
};

const Spelling& SpellingOf(const Instruction& instruction);

}  // namespace hone::cuda
