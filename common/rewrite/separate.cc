#include "common/rewrite/separate.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/rewrite/convolution.h"
#include "common/rewrite/reads.h"
#include "common/rewrite/splice.h"

namespace hone::rewrite {
namespace {

// A float sum of this many terms is within the language's bound in whatever order they are added.
// The arithmetic is in common/plan/core/summation.h.
constexpr double kMostTermsOfSum = 1280;
// Storing and loading the partial results costs about what a tenth of the terms do.
constexpr double kWorthwhileShare = 0.9;

// A reduction whose term depends on each window only through the position that it has reached.
struct Pooling {
  // In these and in `term`, a window's output axis stands for that position, and its tap is unused.
  std::vector<Axis> axes;
  Expr term;
  std::vector<Window> windows;
};

// Adds the window to `found`, if the term slides with it and it leaves out no position. One that
// is left out need not be safe to read.
void TryPoolingWindow(Pooling& found, const Window& window) {
  const auto shares_an_axis = [&](const Window& w) {
    return w.output == window.output || w.tap == window.tap;
  };
  const int64_t outputs = found.axes[window.output].extent;
  const int64_t taps = found.axes[window.tap].extent;
  const bool by_taps = window.dilation == 1 && window.stride >= 1 && window.stride <= taps;
  const bool by_outputs = window.stride == 1 && window.dilation >= 1 && window.dilation <= outputs;
  if (!(by_taps || by_outputs) || std::max(window.stride, window.dilation) > kLongestStep ||
      std::ranges::any_of(found.windows, shares_an_axis) ||
      !Slides(found.term, found.axes, window)) {
    return;
  }
  std::vector<Index> values = AxisIndices(static_cast<int>(found.axes.size()));
  values[window.tap] = 0;
  if (by_taps) std::swap(values[window.output], values[window.tap]);
  found.axes[window.output].extent =
      (window.stride * (outputs - 1)) + (window.dilation * (taps - 1)) + 1;
  found.term = SubstituteAxes(found.term, values, found.axes);
  found.windows.push_back(window);
}

absl::StatusOr<Pooling> FindPooling(const Tensor& tensor) {
  const Stage& stage = *tensor.stage;
  if (!stage.reduction) return absl::InvalidArgumentError("it is not a reduction");
  if (stage.reduction == Op::kAdd && IsFloat(stage.body->type) &&
      PointsOf(std::span(stage.axes).subspan(tensor.rank())) > kMostTermsOfSum) {
    return absl::InvalidArgumentError(
        absl::StrCat("it is a sum of more than ", kMostTermsOfSum, " floats"));
  }
  Pooling found{stage.axes, stage.body};
  for (const Read& read : ReadsOf(stage)) {
    for (const std::optional<Index>& index : read.indices) {
      const std::vector<Var> vars = index ? index->Vars() : std::vector<Var>();
      if (vars.size() != 2 || vars[0] >= tensor.rank() || vars[1] < tensor.rank()) continue;
      TryPoolingWindow(found, {vars[0], vars[1], index->Stride(vars[0]).value_or(0),
                               index->Stride(vars[1]).value_or(0)});
    }
  }
  if (found.windows.size() < 2) {
    return absl::InvalidArgumentError(
        "its terms do not come from a window that slides, with no gaps, along two axes or more");
  }
  std::ranges::sort(found.windows, {}, &Window::output);
  return found;
}

// Returns the pass along one window, whose terms are `found.term`, and leaves in `found.axes` those
// of its result. The first pass also takes the reduced axes that are in no window.
Stage PassAlong(const Window& window, const Tensor& tensor, bool first, Pooling& found) {
  found.axes[window.output].extent = tensor.shape[window.output];
  std::vector<Axis> axes(found.axes.begin(), found.axes.begin() + tensor.rank());
  std::vector<Index> values = AxisIndices(tensor.rank());
  for (Var axis = tensor.rank(); axis < std::ssize(found.axes); ++axis) {
    const bool reduces =
        axis == window.tap || (first && std::ranges::count(found.windows, axis, &Window::tap) == 0);
    values.push_back(reduces ? Index::Of(static_cast<Var>(axes.size())) : Index());
    if (reduces) axes.push_back(found.axes[axis]);
  }
  values[window.output] =
      values[window.output] * window.stride + values[window.tap] * window.dilation;
  return {axes, tensor.stage->reduction, SubstituteAxes(found.term, values, axes)};
}

}  // namespace

absl::StatusOr<Workload> Separate(const Workload& workload, TensorId stage,
                                  std::span<const int64_t> numbers) {
  if (numbers.size() != 1 || (numbers[0] != 0 && numbers[0] != 1)) {
    return absl::InvalidArgumentError(
        "it takes one number: 0 to begin with the last axis, or 1 to begin with the first");
  }
  const Tensor& tensor = workload.tensors[stage];
  HONE_ASSIGN_OR_RETURN(Pooling found, FindPooling(tensor));
  if (numbers[0] == 0) std::ranges::reverse(found.windows);
  Splice splice(workload, stage);
  Stage pass = PassAlong(found.windows[0], tensor, /*first=*/true, found);
  for (const Window& window : std::span(found.windows).subspan(1)) {
    const TensorId partial =
        splice.Add("pass", pass.axes, tensor.rank(), pass.body, *pass.reduction);
    found.term = splice.Read(partial, AxisIndices(tensor.rank()));
    pass = PassAlong(window, tensor, /*first=*/false, found);
  }
  return std::move(splice).Finish(std::move(pass));
}

std::vector<std::vector<int64_t>> OfferSeparate(const Workload& workload, TensorId stage,
                                                const Target& target) {
  if (target.device != Device::kCpu || !FindPooling(workload.tensors[stage]).ok()) return {};
  std::vector<std::vector<int64_t>> offers;
  for (const int64_t order : {0, 1}) {
    const Workload variant = *Separate(workload, stage, {&order, 1});
    const size_t passes = variant.tensors.size() - workload.tensors.size() + 1;
    double terms = 0;
    for (const Tensor& pass : std::span(variant.tensors).subspan(stage, passes)) {
      terms += PointsOf(pass.stage->axes);
    }
    if (terms <= kWorthwhileShare * PointsOf(workload.tensors[stage].stage->axes)) {
      offers.push_back({order});
    }
  }
  return offers;
}

}  // namespace hone::rewrite
