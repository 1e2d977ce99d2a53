#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/schedule/builder.h"

namespace hone::space {

// Declares the knobs of one part of a template: a group, or a tile fusion.
struct KnobScope {
  TemplateBuilder& builder;
  int rank;  // The rank is the part's place by amount of work, from 0 for the most.

  // Returns the formula for a new knob that starts at the value nearest to `initial`. The result is
  // a plain number if there is only one value, or if the part has too little work to be tuned.
  Formula operator()(const std::string& name, int64_t initial, std::vector<int64_t> values) const;
};

// Returns 1, 2, 3 and so on up to `last`.
std::vector<int64_t> UpTo(int64_t last);

// Returns 1, 2, 3, 4, 6, 8, 12 and so on below `last`, those numbers times `unit`, and `last`.
std::vector<int64_t> GeometricSteps(int64_t last, int64_t unit = 1);

// Returns the size of each of `parts` parts of `extent`, rounded up to a multiple of `unit`.
Formula PartSize(int64_t extent, const Formula& parts, const Formula& unit);

}  // namespace hone::space
