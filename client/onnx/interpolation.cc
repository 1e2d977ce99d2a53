#include "client/onnx/interpolation.h"

#include "absl/strings/str_join.h"
#include "client/onnx/refusal.h"

namespace hone::importer {
namespace {

// Returns the pixel that stands for the whole number `place`, which may lie outside the axis. The
// arithmetic is in floats, because vectors have no remainder of integers.
std::string PixelFor(const std::string& place, const Dim& extent, Border border) {
  std::string pixel = place;
  if (border == Border::kMirroredAtEdge || border == Border::kMirroredAtCentre) {
    const bool repeats = border == Border::kMirroredAtEdge;
    const Dim period = repeats ? 2 * extent : Greatest(2 * extent - 2, 1);
    const std::string phase = Format("($0 - floor($0 / $1) * $1)", place, period);
    pixel = Format("min($0, $1 - $0)", phase, repeats ? period - 1 : period);
  }
  return Format("min(max(i32($0), 0), $1)", pixel, extent - 1);
}

// Returns the weight of a tap, for a position that is `fraction` past the pixel before it.
std::string WeightOfTap(const std::string& tap, const std::string& fraction,
                        Interpolation interpolation) {
  if (interpolation == Interpolation::kNearest) return "1";
  if (interpolation == Interpolation::kLinear) {
    return Format("($1 if $0 == 1 else 1 - $1)", tap, fraction);
  }
  // This is Keys's kernel with a = -0.75, in terms of the distance to the pixel.
  return Format(
      "((1.25 * $1 - 2.25) * $1 * $1 + 1 if 1 <= $0 <= 2 else ((3.75 - 0.75 * $1) * $1 - 6) * $1 "
      "+ 3)",
      tap, Format("abs($1 - ($0 - 1))", tap, fraction));
}

}  // namespace

Taps TapsAt(WorkloadWriter& writer, const Value& positions, const Dim& extent,
            Interpolation interpolation, Border border, const Value* scale) {
  Require(IsFloat(positions.type), "its positions are not floats");
  Require(extent != 0, "it samples an image that has no pixels");
  const auto count = static_cast<int64_t>(interpolation);
  const Shape shape = Joined({count}, positions.shape);
  const std::string tap = OwnAxes(1)[0];
  const std::string position = positions.In(shape);
  const std::string place = interpolation == Interpolation::kNearest
                                ? Format("round($0)", position)
                                : Format("(floor($0) + ($1))", position, Plus(tap, 1 - count / 2));
  std::string weight = WeightOfTap(tap, Format("($0 - floor($0))", position), interpolation);
  if (scale != nullptr) weight += " * " + scale->In(shape);
  if (border == Border::kZeros) weight += Format(" if 0 <= $0 < $1 else 0", place, extent);
  return {&writer.Compute(shape, PixelFor(place, extent, border)),
          &writer.Compute(shape, Cast(positions.type, weight))};
}

void Sampling::AddAxis(const Taps& taps, const Indices& position_at) {
  const Indices at = Joined({terms.Add(taps.pixels->shape[0])}, position_at);
  image_at.push_back((*taps.pixels)(at));
  weights.push_back((*taps.weights)(at));
}

const Value& Sampling::Reduce(WorkloadWriter& writer, Op reduction, const Value& image) const {
  return writer.Reduce(reduction, shape, terms,
                       Format("$0 * $1 if $0 != 0 else 0",
                              Cast(image.type, absl::StrJoin(weights, " * ")), image(image_at)));
}

}  // namespace hone::importer
