#pragma once

#include <optional>
#include <vector>

#include "client/onnx/workload_writer.h"

// Exporters spell a slice out as a grid of all its indices, which they build from ranges or store
// as a constant. These functions find the slice again, without computing the grid.

namespace hone::importer {

// Says that an element is `start`, plus `step` times its index along `axis`.
struct Progression {
  Dim start;
  int64_t step = 0;
  int axis = -1;  // It is -1 if all elements are equal.
};

// Returns the progression that the elements of a tensor of integers form, if that follows from
// constants and sizes. If the last axis holds the coordinates of points, `coordinate` chooses one.
std::optional<Progression> FindProgression(const WorkloadWriter& writer, const Value& indices,
                                           std::optional<int64_t> coordinate);

// Takes a constant whose last axis holds the coordinates of points. Returns the only shape in which
// those points, in their order, could be an evenly spaced grid.
Shape GuessGridShape(const Value& points);

}  // namespace hone::importer
