#pragma once

#include <functional>
#include <string>
#include <vector>

#include "builder_worker/cuda/elements.h"

// Products on tensor cores. Every mma.sync here has operands made of squares: 8 rows of 16 bytes,
// in which four neighbouring lanes share a row and each has one word of it. So a row of
// Instructions() says all that is needed. Results come in squares of 8 by 8, two cells to a lane.
namespace hone::cuda {

// A device function of the instruction's name, which takes references to a lane's accumulators and
// then its words of each factor.
std::string Definition(const Instruction& instruction);

// A lane's results of a warp's tile. Adds the lane's part to `origin`.
std::vector<Point> ResultPoints(const tile::Shape& shape, const Index& lane, Origin& origin);

// Adds the products to the accumulators. `origin` is that of the warp.
void AddProducts(const tile::Accumulate& accumulate, const Origin& origin,
                 const std::function<std::string(const Point&)>& accumulator, Body& body);

}  // namespace hone::cuda
