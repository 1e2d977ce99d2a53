#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/workload/workload.h"
#include "runner_agent/backend.h"
#include "runner_agent/check/random_bits.h"

namespace hone {

// The sizes that floats can be drawn at. The examples are for f32, and other types are in
// proportion.
enum class Magnitude : uint8_t {
  kOrdinary,
  kHuge,          // Up to 2^127, so that a product of two overflows.
  kVeryLarge,     // Up to 2^51, so that a product of two is huge.
  kLarge,         // Up to 2^19, so that a product of several is huge.
  kSubnormal,     // Up to 2^-138, so that a reciprocal overflows.
  kExpUnderflow,  // From -100 to -96, so that `exp` gives a subnormal number.
};

// How to draw a workload's inputs and consts. A tensor's own range comes before the ranges here.
struct Recipe {
  DataRange reals;
  DataRange integers;
  bool whole = false;  // Floats too are drawn as `integers` are, and zeros are avoided,
  double zeros = 0;    // apart from this share of the elements.
  // The share of elements that are NaN, infinite or an integer type's end. If it is above 0, each
  // tensor has at least one.
  double extremes = 0;
  // Floats without a range of their own are drawn at this magnitude, with the signs of `reals`.
  Magnitude magnitude = Magnitude::kOrdinary;
  double scaled_share = 1;    // The magnitude applies to this leading part of each tensor.
  bool scales_consts = true;  // Otherwise it applies only to inputs.
};

// The recipes to try in turn until the outputs are finite and varied. The later ones of
// DataSet::kRandom and kWhole are positive or smaller. Those of kExtreme add ever fewer extremes to
// `random`, the recipe that kRandom settled on.
std::vector<Recipe> RecipesFor(const Workload& workload, DataSet set, const Recipe& random);

// Returns a list of recipes, to be tried in the same way, for each further set of huge or of tiny
// numbers that the workload should be checked on.
std::vector<std::vector<Recipe>> MagnitudeRecipesFor(const Workload& workload,
                                                     const Recipe& random);

void DrawTensor(const Tensor& tensor, const Recipe& recipe, RandomBits& random, void* data);

}  // namespace hone
