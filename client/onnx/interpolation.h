#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "client/onnx/workload_writer.h"

// These write the stages that read an image between its pixels, at positions that data gives.

namespace hone::importer {

// Each kind's number is how many pixels it reads along an axis.
enum class Interpolation : uint8_t { kNearest = 1, kLinear = 2, kCubic = 4 };

// Says what lies outside the image.
enum class Border : uint8_t {
  kZeros,
  kNearestPixel,
  kMirroredAtEdge,    // The outermost pixel is repeated.
  kMirroredAtCentre,  // The outermost pixel is not repeated.
};

// A tap is one of the pixels that a position reads along one axis. Both tensors have an axis of
// taps, followed by the axes of the positions.
struct Taps {
  const Value* pixels;
  const Value* weights;
};

// Returns the taps for an axis of this extent. A position is a float, in which the centre of the
// first pixel is 0. `scale`, if there is one, broadcasts to the positions and multiplies the
// weights.
Taps TapsAt(WorkloadWriter& writer, const Value& positions, const Dim& extent,
            Interpolation interpolation, Border border, const Value* scale = nullptr);

// Builds a stage that reduces the weighted pixels around each of its positions.
struct Sampling {
  Shape shape;
  Indices image_at;  // These start as the image's batch and channel, and AddAxis adds the rest.
  Terms terms;
  std::vector<std::string> weights;

  // Samples the image's next axis with the taps of the position at `position_at`.
  void AddAxis(const Taps& taps, const Indices& position_at);

  // A pixel whose weight is 0 counts as 0, even if it is not finite.
  const Value& Reduce(WorkloadWriter& writer, Op reduction, const Value& image) const;
};

}  // namespace hone::importer
