#include "common/rewrite/polyphase.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "common/base/arithmetic.h"
#include "common/base/status.h"
#include "common/rewrite/overlapping.h"
#include "common/rewrite/reads.h"
#include "common/rewrite/splice.h"
#include "common/value/inliner.h"
#include "common/workload/nodes.h"

namespace hone::rewrite {
namespace {

// Every phase must have as many taps as the others, since a tap of zero that filled a gap would
// make a NaN of an infinite input. So each period is cut down to a divisor of the taps.
absl::StatusOr<Overlapping> FindPhases(const Workload& workload, TensorId stage) {
  HONE_ASSIGN_OR_RETURN(Overlapping found, FindOverlapping(workload, stage));
  for (Inputs& window : found.windows) {
    window.period = std::gcd(window.period, found.Extent(window.tap));
  }
  if (std::ranges::max(found.windows, {}, &Inputs::period).period == 1) {
    return absl::InvalidArgumentError(
        "it has no window whose inputs are spread out by a factor of its taps");
  }
  return found;
}

}  // namespace

// Along a window, output `period*block + phase` meets an input at every `period`th tap, from a
// first one that depends on the phase.
absl::StatusOr<Workload> Polyphase(const Workload& workload, TensorId stage,
                                   std::span<const int64_t> numbers) {
  if (!numbers.empty()) return absl::InvalidArgumentError("it takes no numbers");
  HONE_ASSIGN_OR_RETURN(const Overlapping found, FindPhases(workload, stage));
  const Convolution& convolution = found.convolution;
  std::vector<Axis> axes;
  std::vector<Index> values(convolution.axes.size());
  std::vector<Index> element;  // This is where one of the stage's own elements is among the sums.
  const auto add = [&](Axis axis) {
    axes.push_back(std::move(axis));
    return Index::Of(static_cast<Var>(axes.size()) - 1);
  };
  for (const Var axis : found.Order()) {
    const Axis& old = convolution.axes[axis];
    const Inputs* window = found.WindowOf(axis);
    if (!window) {
      values[axis] = add(old);
      element.push_back(convolution.position[axis]);
      continue;
    }
    const int64_t period = window->period;
    const Index& own = convolution.position[window->output];
    Index& output = values[window->output];
    if (axis == window->tap) {
      const Index phase = add({old.name, period});
      output = output + phase;
      // This is `(first - phase) % period`, in a form whose phase cancels that of the output.
      const int64_t first = FloorMod(window->first, period);
      values[axis] = FloorDiv(phase + (period - 1 - first), period) * period + first - phase;
      element.push_back(FloorMod(own, period));
    } else {
      const Index blocks = FloorDiv(old.Length() + (period - 1), period);
      output = output + add(Axis::Of(old.name, blocks)) * period;
      element.push_back(FloorDiv(own, period));
    }
  }

  const auto rank = static_cast<int>(axes.size());
  std::vector<Condition> in_range;  // These fail only for phases that lie beyond the outputs.
  for (const Inputs& window : found.windows) {
    const int64_t taps = found.Extent(window.tap);
    values[window.tap] = values[window.tap] + add({"q", taps / window.period}) * window.period;
    const Index position = values[window.output] + values[window.tap];
    in_range.push_back(
        Condition::Below(position, convolution.axes[window.output].Length() + (taps - 1)));
  }
  for (const Var axis : found.terms) values[axis] = add(convolution.axes[axis]);
  const Facts facts = AxisFacts(axes);
  std::erase_if(in_range, [&](const Condition& c) { return facts.Decide(c) == true; });

  Convolution phases = convolution;
  for (Expr* part : {&phases.data, &phases.filter, &phases.guard}) {
    if (*part) *part = SubstituteAxes(*part, values, axes);
  }
  Splice splice(workload, stage);
  const Expr product = MakeOperation(Op::kMul, {ZeroUnless(in_range, phases.data), phases.filter});
  const TensorId sums = splice.Add("phases", axes, rank, phases.Guarded(product));
  return std::move(splice).FinishAsCopy(sums, element);
}

std::vector<std::vector<int64_t>> OfferPolyphase(const Workload& workload, TensorId stage,
                                                 const Target& target) {
  if (target.device == Device::kCpu || !FindPhases(workload, stage).ok()) return {};
  return {{}};
}

}  // namespace hone::rewrite
