#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/workload/workload.h"
#include "runner_agent/backend.h"
#include "runner_agent/check/random_bits.h"

namespace hone {

// How to draw a workload's inputs and consts. A tensor's own range comes before the ranges here.
struct Recipe {
  DataRange reals;
  DataRange integers;
  bool whole = false;  // Floats too are drawn as `integers` are, and zeros are avoided,
  double zeros = 0;    // apart from this share of the elements.
  // The share of elements that are NaN, infinite or an integer type's end. If it is above 0, each
  // tensor has at least one.
  double extremes = 0;
};

// The recipes to try in turn until the outputs are finite and varied. The later ones of
// DataSet::kRandom and kWhole are positive or smaller. Those of kExtreme add ever fewer extremes to
// `random`, the recipe that kRandom settled on.
std::vector<Recipe> RecipesFor(const Workload& workload, DataSet set, const Recipe& random);

void DrawTensor(const Tensor& tensor, const Recipe& recipe, RandomBits& random, void* data);

}  // namespace hone
