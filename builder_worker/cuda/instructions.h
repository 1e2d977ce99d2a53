#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "builder_worker/cuda/elements.h"

// This file emits products on tensor cores. The operands of every mma.sync here are made of squares
// of 8 rows by 16 bytes, in which four neighbouring lanes share a row and hold one word of it each.
// Results come in squares of 8 by 8 elements, two to a lane. Because that layout is fixed, an entry
// of Instructions() says all that is needed to emit an instruction.
namespace hone::cuda {

// Returns the source of a device function named after the instruction. It takes references to a
// lane's accumulators, and then the lane's words of each factor.
std::string Definition(const Instruction& instruction);

// Returns the points of a warp's tile whose results one lane holds, and adds the lane's position in
// the tile to `origin`.
std::vector<Point> ResultPoints(const tile::Shape& shape, const Index& lane, Origin& origin);

// Loads both factors of a tile of products, one instruction deep from `depth` on, and returns the
// lane's words. `origin` is the warp's.
std::vector<std::string> LoadFactors(const tile::Accumulate& accumulate, int64_t depth,
                                     const Origin& origin, Body& body);

// Writes the instructions that add the products of such words to the accumulators.
void AddProducts(const tile::Accumulate& accumulate, std::span<const std::string> words,
                 const std::function<std::string(const Point&)>& accumulator, Body& body);

}  // namespace hone::cuda
