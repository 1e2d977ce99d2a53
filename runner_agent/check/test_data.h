#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "common/workload/workload.h"
#include "runner_agent/check/random_bits.h"
#include "runner_agent/check/shaping.h"
#include "runner_agent/device/backend.h"

namespace hone {

// Floats can be drawn at these magnitudes. The figures are for f32; other types' are in proportion.
enum class Magnitude : uint8_t {
  kOrdinary,
  kHuge,          // They reach 2^127, so that a product of two overflows.
  kVeryLarge,     // They reach 2^51, so that a product of two is huge.
  kLarge,         // They reach 2^19, so that a product of several is huge.
  kSubnormal,     // They are below 2^-138, so that a reciprocal overflows.
  kExpUnderflow,  // They lie from -100 to -96, so that `exp` gives a subnormal number.
};

// Holds the elements that the user gave for some tensors, by name.
using RealData = std::map<std::string, std::string>;

// Describes the distribution of a workload's inputs and consts. A tensor's own range overrides the
// ranges here.
struct Recipe {
  DataRange reals;
  DataRange integers;
  // If this is set, floats are drawn from `integers` too, and zeros are avoided.
  bool whole = false;
  double zeros = 0;  // With `whole`, this share of the elements is zero all the same.
  // This share of the elements is NaN, infinite or an integer type's end. If it is above 0, each
  // tensor has at least one such element.
  double extremes = 0;
  // Floats without a range of their own are drawn at this magnitude, with the signs of `reals`.
  Magnitude magnitude = Magnitude::kOrdinary;
  double scaled_share = 1;    // The magnitude applies to this leading part of each tensor.
  bool scales_consts = true;  // Otherwise it applies only to inputs.
  Shapings shapings;
  std::shared_ptr<const RealData> real;  // These tensors are not drawn at all.
};

// Returns the recipes to try in turn until the outputs are finite and varied. The later ones of
// DataSet::kRandom and kWhole are positive or smaller. Those of kExtreme add ever fewer extremes to
// `random`, which is the recipe that kRandom settled on.
std::vector<Recipe> RecipesFor(const Workload& workload, DataSet set, const Recipe& random);

// Returns a list of recipes, to be tried in the same way, for each further set of huge or of tiny
// numbers that the workload should be checked on.
std::vector<std::vector<Recipe>> MagnitudeRecipesFor(const Workload& workload,
                                                     const Recipe& random);

void DrawTensor(const Tensor& tensor, const Recipe& recipe, RandomBits& random, void* data);

}  // namespace hone
