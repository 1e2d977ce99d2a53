#pragma once

#include <map>
#include <optional>
#include <string>

#include "common/workload/workload.h"

namespace hone {

// Says how a tensor's test data must differ from plain random numbers, because of how it is used.
struct Shaping {
  // The tensor holds the bounds or the targets of a sparse reduction, which lie in this range.
  std::optional<DataRange> range;
  bool ascends = false;  // Each row holds the starts of segments, and runs through the whole range.

  // A recurrence multiplies its errors by the tensor at each step. So its floats are made this much
  // smaller, or the interpreter's bounds would soon admit anything.
  double scale = 1;
  // Its last two axes have a diagonal from 1 to 2, as a factorisation or a triangular solve needs.
  bool has_diagonal = false;
};

using Shapings = std::map<std::string, Shaping>;  // The key is the tensor's name.

// With `diagonals`, it takes each square matrix that a recurrence reads for one that is solved.
Shapings ShapingsFor(const Workload& workload, bool diagonals = false);

}  // namespace hone
