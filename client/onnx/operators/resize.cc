// Resize works on one axis at a time. Import works out which elements each result is made from, and
// their weights.

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/onnx/node.h"
#include "client/onnx/stages.h"

namespace hone::importer {
namespace {

constexpr int64_t kMostTaps = 1024;
constexpr double kWidestRegion = 1e6;

struct ResizedAxis {
  int axis;
  int64_t input;
  int64_t output = 0;
  double exact_output = 0;  // This is the input's extent times the scale, before it is rounded.
  double crop_begin = 0;
  double crop_end = 1;
};

// An axis whose extent depends on sizes. A step along the result is `step / per` along the input.
struct SizedAxis {
  int axis;
  Dim input;
  Dim output;
  Dim step;
  Dim per;
};

class Resizer {
 public:
  // Before opset 11, there was one way to place the samples.
  explicit Resizer(Node& node)
      : node_(node),
        legacy_(node.opset() < 11),
        mode_(node.Text("mode", "nearest")),
        placing_(
            node.Text("coordinate_transformation_mode", legacy_ ? "asymmetric" : "half_pixel")),
        rounding_(node.Text("nearest_mode", legacy_ ? "floor" : "round_prefer_floor")),
        crops_(placing_ == "tf_crop_and_resize"),
        antialias_(node.Int("antialias", 0) != 0),
        exclude_outside_(node.Int("exclude_outside", 0) != 0),
        cubic_(node.Real("cubic_coeff_a", -0.75)),
        outside_(node.Real("extrapolation_value", 0)) {
    Support(mode_ == "nearest" || mode_ == "linear" || mode_ == "cubic", "hone lacks mode='$0'",
            mode_);
    Support(!legacy_ || node.Has(1), "hone lacks scales as an attribute");
  }

  void Run() {
    const Value* x = &node_.In(0);
    Support(mode_ == "nearest" || IsFloat(x->type), "hone interpolates only floats");
    for (const ResizedAxis& axis : ReadAxes()) {
      if (const std::optional<SizedAxis> sized = WithSizes(axis)) {
        if (sized->step == sized->per) continue;
        Shape shape = x->shape;
        shape[axis.axis] = sized->output;
        x = &node_.writer.Compute(shape, Sampled(*x, *sized));
        continue;
      }
      const bool whole = axis.crop_begin == 0 && axis.crop_end == 1;
      if (whole && axis.output == axis.input &&
          axis.exact_output == static_cast<double>(axis.input))
        continue;
      Require(axis.input > 0, "it resizes an empty axis");
      node_.writer.CountEntries(axis.output);
      Shape shape = x->shape;
      shape[axis.axis] = axis.output;
      const std::string text = mode_ == "nearest" ? Nearest(*x, axis) : Interpolated(*x, axis);
      x = &node_.writer.Compute(shape, crops_ ? Extrapolated(text, axis, x->type) : text);
    }
    node_.Set(*x);
  }

 private:
  std::vector<ResizedAxis> ReadAxes() {
    const Value& x = node_.In(0);
    const std::optional<Numbers> listed = node_.Ints("axes");
    std::vector<ResizedAxis> axes;
    for (const int axis : listed ? NormalAxes(*listed, x.rank()) : AxisRun(0, x.rank())) {
      // An axis with sizes is first resized as if it had its greatest extent.
      axes.push_back({axis, x.shape[axis].range().high});
    }
    const std::string policy = node_.Text("keep_aspect_ratio_policy", "stretch");
    if (node_.Has(3) && node_.In(3).elements() != 0) {
      Shape sizes = node_.Extents(3);
      for (size_t i = 0; i < std::min(sizes.size(), axes.size()); ++i) {
        const Dim& input = x.shape[axes[i].axis];
        if (sizes[i].fixed() && input.fixed()) continue;
        if (policy != "stretch") (input.fixed() ? sizes[i] : input).Refuse();
        wanted_[axes[i].axis] = std::exchange(sizes[i], sizes[i].range().high);
      }
      SetSizes(sizes, policy, axes);
    } else {
      SetScales(node_.Reals(legacy_ ? 1 : 2), axes);
    }
    if (crops_) {
      const std::vector<double> region = node_.Reals(1);
      Require(region.size() == 2 * axes.size(), "its region needs $0 numbers", 2 * axes.size());
      for (size_t i = 0; i < axes.size(); ++i) {
        axes[i].crop_begin = region[i];
        axes[i].crop_end = region[axes.size() + i];
        Require(std::abs(region[i]) + std::abs(axes[i].crop_end) < kWidestRegion,
                "its region is too large");
      }
    }
    return axes;
  }

  static void SetScales(const std::vector<double>& scales, std::vector<ResizedAxis>& axes) {
    Require(scales.size() == axes.size(), "it has $0 scales for $1 axes", scales.size(),
            axes.size());
    for (size_t i = 0; i < axes.size(); ++i) {
      const double extent = static_cast<double>(axes[i].input) * scales[i];
      Require(scales[i] > 0 && extent <= kMaxElements, "it has a scale of $0", scales[i]);
      axes[i].exact_output = extent;
      // ONNX's shape inference rounds in the same way.
      axes[i].output = static_cast<int64_t>(static_cast<float>(extent));
    }
  }

  static void SetSizes(const Shape& sizes, const std::string& policy,
                       std::vector<ResizedAxis>& axes) {
    Require(sizes.size() == axes.size(), "it has $0 sizes for $1 axes", sizes.size(), axes.size());
    Elements(sizes);
    std::vector<double> scales;
    for (size_t i = 0; i < axes.size(); ++i) {
      axes[i].output = sizes[i];
      axes[i].exact_output = static_cast<double>(axes[i].output);
      scales.push_back(axes[i].exact_output /
                       static_cast<double>(std::max<int64_t>(axes[i].input, 1)));
    }
    if (policy == "stretch" || axes.empty()) return;
    Support(policy == "not_larger" || policy == "not_smaller", "hone lacks the policy '$0'",
            policy);
    const double scale =
        policy == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales);
    for (ResizedAxis& axis : axes) {
      axis.exact_output = scale * static_cast<double>(axis.input);
      Require(axis.exact_output <= kMaxElements, "it has a scale of $0", scale);
      axis.output = std::llround(axis.exact_output);
    }
  }

  std::optional<SizedAxis> WithSizes(const ResizedAxis& axis) const {
    const Dim& input = node_.In(0).shape[axis.axis];
    if (const auto wanted = wanted_.find(axis.axis); wanted != wanted_.end()) {
      const Dim& output = wanted->second;
      const int64_t times = axis.output / std::max<int64_t>(axis.input, 1);
      if (output == input * times) return SizedAxis{axis.axis, input, output, 1, times};
      return SizedAxis{axis.axis, input, output, input, output};
    }
    if (input.fixed()) return std::nullopt;
    const std::optional<SizeFormula> scale =
        FormulaOf(FromReal(axis.exact_output / static_cast<double>(axis.input), Type::kF64));
    if (!scale) input.Refuse();
    const int64_t per = scale->dividend.constant();
    return SizedAxis{axis.axis, input, input * per / scale->divisor, scale->divisor, per};
  }

  // With sizes no table can be made on import, so each position is worked out as a fraction.
  std::string Sampled(const Value& x, const SizedAxis& axis) const {
    const std::string own = OwnAxes(x.rank())[axis.axis];
    const Dim& sized = axis.input.fixed() ? axis.output : axis.input;
    std::string position = Times(own, axis.step);
    Dim unit = axis.per;
    if (placing_ == "half_pixel" || placing_ == "pytorch_half_pixel") {
      position = Plus(Times(own, 2 * axis.step), axis.step - axis.per);
      unit = 2 * axis.per;
      if (placing_ != "half_pixel" && !NeverAbove(2, axis.output)) {
        position = Format("$0 if $1 > 1 else 0", position, axis.output);
      }
    } else if (placing_ == "align_corners") {
      position = Times(own, axis.input - 1);
      unit = Greatest(axis.output - 1, 1);
    } else if (placing_ != "asymmetric") {
      sized.Refuse();
    }
    const auto read = [&](const std::string& index) {
      Indices at = OwnAxes(x.rank());
      at[axis.axis] = Format("min(max($0, 0), $1)", index, axis.input - 1);
      return x(at);
    };
    if (mode_ == "linear" && !antialias_ && !exclude_outside_) {
      const std::string below = Quotient(position, unit);
      return Format("$0 * (1 - $2) + $1 * $2", read(below), read(Plus(below, 1)),
                    Format("($0 / $1)", Cast(x.type, Remainder(position, unit)), unit));
    }
    if (mode_ != "nearest") sized.Refuse();
    if (rounding_ == "ceil" || (legacy_ && axis.per < axis.step))
      return read(Quotient(Plus("(" + position + ")", unit - 1), unit));
    if (rounding_ == "floor") return read(Quotient(position, unit));
    const int lean = rounding_ == "round_prefer_floor" ? 1 : 0;
    return read(Quotient(Plus(Times(position, 2), unit - lean), 2 * unit));
  }

  // Returns the position in the input at which a result is sampled.
  double Position(const ResizedAxis& axis, int64_t result) const {
    const auto x = static_cast<double>(result);
    const auto input = static_cast<double>(axis.input);
    const double output = axis.exact_output;
    const double centre = (x + 0.5) * input / output;
    if (placing_ == "asymmetric") return x * input / output;
    if (placing_ == "half_pixel") return centre - 0.5;
    if (placing_ == "tf_half_pixel_for_nn") return centre;
    if (placing_ == "half_pixel_symmetric") {
      return centre - 0.5 + input / 2 * (1 - static_cast<double>(axis.output) / output);
    }
    if (placing_ == "pytorch_half_pixel") return axis.output > 1 ? centre - 0.5 : 0;
    const auto last = static_cast<double>(axis.output - 1);
    if (placing_ == "align_corners") return last > 0 ? x * (input - 1) / last : 0;
    Support(crops_, "hone lacks coordinate_transformation_mode='$0'", placing_);
    const double along = last > 0 ? x / last : 0.5;
    return (axis.crop_begin + along * (axis.crop_end - axis.crop_begin)) * (input - 1);
  }

  int64_t NearestElement(const ResizedAxis& axis, int64_t result) const {
    // A scale is an f32, and so is just off the fraction that was meant.
    const double position = static_cast<float>(Position(axis, result));
    double element = std::floor(position);
    if (rounding_ == "ceil" || (legacy_ && axis.output < axis.input)) {
      element = std::ceil(position);
    } else if (rounding_ == "round_prefer_floor") {
      element = std::ceil(position - 0.5);
    } else if (rounding_ == "round_prefer_ceil") {
      element = std::floor(position + 0.5);
    } else {
      Support(rounding_ == "floor", "hone lacks nearest_mode='$0'", rounding_);
    }
    return Clamped(element, axis);
  }

  static int64_t Clamped(double element, const ResizedAxis& axis) {
    return static_cast<int64_t>(std::clamp(element, 0.0, static_cast<double>(axis.input - 1)));
  }

  std::string Nearest(const Value& x, const ResizedAxis& axis) const {
    Numbers elements(axis.output);
    const int64_t repeats = std::max<int64_t>(axis.output / axis.input, 1);
    bool regular = true;
    for (int64_t i = 0; i < axis.output; ++i) {
      elements[i] = NearestElement(axis, i);
      regular &= elements[i] == i / repeats;
    }
    Indices at = OwnAxes(x.rank());
    std::string& index = at[axis.axis];
    index = regular ? Quotient(index, repeats)
                    : node_.writer.Integers({axis.output}, elements)({index});
    return x(at);
  }

  double Weight(double distance) const {
    const double d = std::abs(distance);
    if (mode_ == "linear") return std::max(1 - d, 0.0);
    if (d <= 1) return ((cubic_ + 2) * d - (cubic_ + 3)) * d * d + 1;
    return d < 2 ? cubic_ * (((d - 5) * d + 8) * d - 4) : 0;
  }

  std::string Interpolated(const Value& x, const ResizedAxis& axis) const {
    const double shrink = antialias_ && axis.output > 0
                              ? std::min(axis.exact_output / static_cast<double>(axis.input), 1.0)
                              : 1;
    const auto reach = static_cast<int64_t>(std::ceil((mode_ == "linear" ? 1 : 2) / shrink));
    const int64_t taps = 2 * reach;
    Support(taps <= kMostTaps, "its filter has $0 taps, and the limit is $1", taps, kMostTaps);
    node_.writer.CountEntries(taps * axis.output);
    Numbers elements;
    std::vector<Scalar> weights;
    for (int64_t i = 0; i < axis.output; ++i) {
      const double position = Position(axis, i);
      double total = 0;
      for (int64_t tap = 1 - reach; tap <= reach; ++tap) {
        const double element = std::floor(position) + static_cast<double>(tap);
        elements.push_back(Clamped(element, axis));
        const bool counts = !exclude_outside_ || static_cast<double>(elements.back()) == element;
        weights.push_back({Type::kF64, 0, counts ? Weight((element - position) * shrink) : 0});
        total += weights.back().real;
      }
      for (int64_t tap = 0; tap < taps; ++tap) weights[i * taps + tap].real /= total;
    }
    const Value& element = node_.writer.Integers({axis.output, taps}, elements);
    const Value& weight = node_.writer.Constant({axis.output, taps}, weights, x.type);
    std::vector<std::string> terms;
    for (int64_t tap = 0; tap < taps; ++tap) {
      Indices at = OwnAxes(x.rank());
      const Indices entry = {at[axis.axis], Cat(tap)};
      at[axis.axis] = element(entry);
      terms.push_back(x(at) + " * " + weight(entry));
    }
    return absl::StrJoin(terms, " + ");
  }

  std::string Extrapolated(const std::string& text, const ResizedAxis& axis, Type type) const {
    int64_t first = axis.output;
    int64_t last = -1;
    for (int64_t i = 0; i < axis.output; ++i) {
      const double position = Position(axis, i);
      if (position < 0 || position > static_cast<double>(axis.input - 1)) continue;
      first = std::min(first, i);
      last = i;
    }
    return Format("$0 if $1 <= $2 <= $3 else $4", text, first, OwnAxes(axis.axis + 1).back(), last,
                  Literal(FromReal(outside_, type)));
  }

  Node& node_;
  std::map<int, Dim> wanted_;  // These are the given extents of the axes that depend on sizes.
  const bool legacy_;
  const std::string mode_;
  const std::string placing_;
  const std::string rounding_;
  const bool crops_;
  const bool antialias_;
  const bool exclude_outside_;
  const double cubic_;
  const double outside_;
};

void Resize(Node& node) { Resizer(node).Run(); }

}  // namespace

OperatorTable ResizeOperators() { return {{"Resize", Resize}, {"Upsample", Resize}}; }

}  // namespace hone::importer
