// These operators cut regions of interest into a fixed number of bins, and pool each bin.

#include <array>

#include "client/onnx/interpolation.h"
#include "client/onnx/node.h"
#include "client/onnx/stages.h"

namespace hone::importer {
namespace {

// Returns the text of the image that a stage's own region, which is its first axis, lies in.
std::string ImageOfRegion(WorkloadWriter& writer, const Value& x, const Value& numbers) {
  writer.CheckIndices(numbers, 0, x.shape[0]);
  return x.shape[0] == 1 ? "0" : numbers(OwnAxes(1));
}

// Describes the bins along one axis of the image. `start` and `size` have an element for each
// region, and `size` is that of one bin.
struct Bins {
  const Value* start;
  const Value* size;
  int64_t count;
  Dim extent;  // This is the image's.

  // Returns the position of a sample, where each bin is cut into `samples` equal parts.
  std::string Position(const std::string& region, const std::string& bin, const std::string& sample,
                       const std::string& samples) const {
    return Format("($0 + $2 * $1 + ($3 + 0.5) * $1 / $4)", (*start)({region}), (*size)({region}),
                  bin, sample, samples);
  }
  // A sample that is more than a pixel outside the image counts as 0. Any other is moved into it.
  std::string Counts(const std::string& position) const {
    return Format("-1 <= $0 <= $1", position, extent);
  }
  std::string Inside(const std::string& position) const {
    return Format("min(max($0, 0), $1)", position, extent - 1);
  }
};

// Returns the bins along the height (axis 0) or the width (axis 1).
Bins AlignedBins(Node& node, int axis) {
  const std::string mode = node.Text("coordinate_transformation_mode",
                                     node.opset() < 16 ? "output_half_pixel" : "half_pixel");
  Require(mode == "half_pixel" || mode == "output_half_pixel",
          "coordinate_transformation_mode is '$0'", mode);
  const bool centred = mode == "half_pixel";
  const int64_t count = node.Int(axis == 0 ? "output_height" : "output_width", 1);
  Require(count > 0, "it has $0 bins along an axis", count);
  const Value& boxes = node.In(1);
  const auto corner = [&](int column) {
    return Format("($0 * $1 - $2)", boxes({OwnAxes(1)[0], Cat(column)}),
                  Number(node.Real("spatial_scale", 1)), centred ? "0.5" : "0");
  };
  const Shape regions = {Least(boxes.shape[0], node.In(2).shape[0])};
  const std::string size = Format(centred ? "($0 - $1) / $2" : "max($0 - $1, 1) / $2",
                                  corner(3 - axis), corner(1 - axis), count);
  return {&node.writer.Compute(regions, corner(1 - axis)), &node.writer.Compute(regions, size),
          count, node.In(0).shape[2 + axis]};
}

// Returns the taps of each sample of each region's bins.
Taps TapsOfBins(WorkloadWriter& writer, const Bins& bins, int64_t samples, bool averages) {
  const Shape shape = {samples, bins.start->shape[0], bins.count};
  const Indices own = OwnAxes(3);
  const Value& position =
      writer.Compute(shape, bins.Position(own[1], own[2], own[0], Cat(samples)));
  const Value& share = writer.Compute(
      shape, Cat(Cast(position.type, bins.Counts(position())), " / ", averages ? samples : 1));
  return TapsAt(writer, writer.Compute(shape, bins.Inside(position())), bins.extent,
                Interpolation::kLinear, Border::kNearestPixel, &share);
}

// Returns the weight of each pixel in the mean of each region's bins, where a bin has as many
// samples as its size, rounded up. Samples are then more than half a pixel apart, so however large
// a bin is, only a few of them are near any one pixel.
const Value& WeightsOfPixels(WorkloadWriter& writer, const Bins& bins) {
  constexpr int64_t kNearSamples = 6;
  const Shape shape = {bins.start->shape[0], bins.count, bins.extent};
  const Indices own = OwnAxes(3);
  const std::string size = (*bins.size)({own[0]});
  const std::string samples = "ceil(" + size + ")";
  const Value& first =
      writer.Compute(shape, Format("min(max(floor(($0 - 1 - $1) * $2 / $3), 0), $2 - 1)", own[2],
                                   bins.Position(own[0], own[1], "0", samples), samples, size));
  Terms terms;
  const std::string sample = Format("($0 + $1)", first(), terms.Add(kNearSamples));
  const std::string position = bins.Position(own[0], own[1], sample, samples);
  return writer.Reduce(
      Op::kAdd, shape, terms,
      Format("max(1 - abs($0 - $1), 0) / $2 if 0 <= $3 < $2 and $4 else 0", bins.Inside(position),
             own[2], samples, sample, bins.Counts(position)));
}

// Gives the first pixel of each region's bins along one axis and the number of their pixels, as
// i32.
struct PixelRuns {
  const Value* begin;
  const Value* length;

  // If the lengths are constants, tuning draws them as short as they usually are.
  static PixelRuns Between(WorkloadWriter& writer, const Value& begin, const Value& end) {
    const Value& length = writer.Compute(begin.shape, Format("max($0 - $1, 0)", end(), begin()));
    return {&begin, &writer.AsWeights(length, "0..6")};
  }
};

// Returns the runs from the pixel before each bin's first sample to the pixel after its last.
PixelRuns RunsOfSamples(WorkloadWriter& writer, const Bins& bins) {
  const Shape shape = {bins.start->shape[0], bins.count};
  const Indices own = OwnAxes(2);
  const std::string samples = Format("max(ceil($0), 1)", (*bins.size)({own[0]}));
  const auto pixel = [&](const std::string& sample) {
    return Cast(Type::kI32, bins.Inside(bins.Position(own[0], own[1], sample, samples)));
  };
  return PixelRuns::Between(
      writer, writer.Compute(shape, pixel("0")),
      writer.Compute(shape, Format("min($0 + 2, $1)", pixel(samples + " - 1"), bins.extent)));
}

// Reduces the pixels of each bin. One axis goes through them row by row, and the data ends it, so
// the work follows the size of the regions. `term` gives the text of a term from a pixel's value,
// its row and its column.
using PixelTerm = absl::FunctionRef<std::string(const std::string&, const Indices&)>;
const Value& PoolBins(WorkloadWriter& writer, Op reduction, const Value& x,
                      const std::string& image, const Shape& shape,
                      const std::array<PixelRuns, 2>& runs, PixelTerm term) {
  const Indices own = OwnAxes(4);
  const auto begin = [&](int axis) { return (*runs[axis].begin)({own[0], own[2 + axis]}); };
  const auto length = [&](int axis) { return (*runs[axis].length)({own[0], own[2 + axis]}); };
  Terms terms;
  const std::string number = terms.Add(x.shape[2] * x.shape[3]);
  const std::string row = Format("($0 // max($1, 1))", number, length(1));
  // The language clamps only an index that reads a tensor, and the runs may be literals.
  const auto inside = [&](int axis, const std::string& offset) {
    return Format("min(max($0 + $1, 0), $2)", begin(axis), offset, x.shape[2 + axis] - 1);
  };
  const Indices pixel = {inside(0, row),
                         inside(1, Format("($0 - $1 * $2)", number, row, length(1)))};
  return writer.Reduce(
      reduction, shape, terms,
      Format("$0 if $1 < $2 * $3 else $4", term(x(Joined({image, own[1]}, pixel)), pixel), number,
             length(0), length(1), Literal(IdentityOf(reduction, x.type))));
}

void RoiAlign(Node& node) {
  WorkloadWriter& writer = node.writer;
  const Value& x = node.In(0);
  const Value& boxes = node.In(1);
  Require(x.rank() == 4 && boxes.rank() == 2 && boxes.shape[1] == 4 && node.In(2).rank() == 1 &&
              Agree(node.In(2).shape[0], boxes.shape[0]),
          "it needs images of rank 4, and four corners and an image's number for each region");
  const std::string mode = node.Text("mode", "avg");
  Require(mode == "avg" || mode == "max", "mode is '$0', and not avg or max", mode);
  const int64_t samples = node.Int("sampling_ratio", 0);
  Require(samples >= 0, "sampling_ratio is $0", samples);
  const std::array bins = {AlignedBins(node, 0), AlignedBins(node, 1)};
  const Shape shape = {bins[0].start->shape[0], x.shape[1], bins[0].count, bins[1].count};
  const std::string image = ImageOfRegion(writer, x, node.In(2));
  const Indices own = OwnAxes(4);
  if (samples == 0) {
    Support(mode == "avg", "hone lacks mode='max' with sampling_ratio=0; give it a fixed ratio");
    const std::array weights = {&WeightsOfPixels(writer, bins[0]),
                                &WeightsOfPixels(writer, bins[1])};
    const std::array runs = {RunsOfSamples(writer, bins[0]), RunsOfSamples(writer, bins[1])};
    const auto weighted = [&](const std::string& value, const Indices& pixel) {
      return Format("$0 * ($1 * $2)", value, (*weights[0])({own[0], own[2], pixel[0]}),
                    (*weights[1])({own[0], own[3], pixel[1]}));
    };
    return node.Set(PoolBins(writer, Op::kAdd, x, image, shape, runs, weighted));
  }
  Sampling sampling = {.shape = shape, .image_at = {image, own[1]}};
  for (int axis = 0; axis < 2; ++axis) {
    sampling.AddAxis(TapsOfBins(writer, bins[axis], samples, mode == "avg"),
                     {sampling.terms.Add(samples), own[0], own[2 + axis]});
  }
  // ONNX defines the maximum over the weighted pixels, and not over the samples that they make.
  node.Set(sampling.Reduce(writer, mode == "avg" ? Op::kAdd : Op::kMax, x));
}

// Returns the first pixel of each region's bins along an axis, or with `end` set the pixel after
// the last. A region's corners are rounded to whole pixels, with a tie going away from zero.
const Value& BinEdges(Node& node, int axis, int64_t count, bool end) {
  const Value& boxes = node.In(1);
  const Indices own = OwnAxes(2);
  const auto corner = [&](int column) {
    return Format("(floor(abs($0 * $1) + 0.5) * (-1 if $0 * $1 < 0 else 1))",
                  boxes({own[0], Cat(column)}), Number(node.Real("spatial_scale", 1)));
  };
  const std::string offset =
      Format("$0(($1) * (max($2 - $3 + 1, 1) / $4))", end ? "ceil" : "floor",
             Plus(own[1], end ? 1 : 0), corner(4 - axis), corner(2 - axis), count);
  return node.writer.Compute({boxes.shape[0], count},
                             Format("min(max(i32($0 + $1), 0), $2)", corner(2 - axis), offset,
                                    node.In(0).shape[2 + axis]));
}

void MaxRoiPool(Node& node) {
  WorkloadWriter& writer = node.writer;
  const Value& x = node.In(0);
  const Value& boxes = node.In(1);
  const Numbers counts = node.Ints("pooled_shape").value_or(Numbers());
  Require(x.rank() == 4 && boxes.rank() == 2 && boxes.shape[1] == 5 && counts.size() == 2,
          "it needs images of rank 4, five numbers for each region, and two in pooled_shape");
  const auto runs_along = [&](int axis) {
    const Value& begin = BinEdges(node, axis, counts[axis], false);
    return PixelRuns::Between(writer, begin, BinEdges(node, axis, counts[axis], true));
  };
  const std::array runs = {runs_along(0), runs_along(1)};
  const Indices own = OwnAxes(4);
  const Value& numbers = writer.Compute({boxes.shape[0]}, Cast(Type::kI64, boxes({own[0], "0"})));
  const Value& peaks = PoolBins(writer, Op::kMax, x, ImageOfRegion(writer, x, numbers),
                                {boxes.shape[0], x.shape[1], counts[0], counts[1]}, runs,
                                [](const std::string& value, const Indices&) { return value; });
  const auto has_pixels = [&](int axis) {
    return (*runs[axis].length)({own[0], own[2 + axis]}) + " > 0";
  };
  node.Set(writer.Compute(peaks.shape,
                          Format("$0 if $1 and $2 else 0", peaks(), has_pixels(0), has_pixels(1))));
}

}  // namespace

OperatorTable RegionOperators() { return {{"MaxRoiPool", MaxRoiPool}, {"RoiAlign", RoiAlign}}; }

}  // namespace hone::importer
