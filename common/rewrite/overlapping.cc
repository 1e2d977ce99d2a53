#include "common/rewrite/overlapping.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/arithmetic.h"
#include "common/rewrite/reads.h"
#include "common/value/inliner.h"
#include "common/value/support.h"
#include "common/workload/nodes.h"

namespace hone::rewrite {
namespace {

// A sum of this many sums is still within the language's bound for one sum. The arithmetic is in
// common/plan/core/summation.h.
constexpr int64_t kMostOverlaps = 27;

Inputs FindInputs(const Window& window, const std::vector<Axis>& axes,
                  std::span<const Condition> support) {
  const Index position = Index::Of(window.output) + Index::Of(window.tap);
  int64_t first = 0;
  int64_t last = axes[window.output].extent + axes[window.tap].extent - 2;
  int64_t period = 1;
  int64_t phase = 0;
  for (const auto& [slack] : support) {
    if (const auto low = (position - slack).AsConstant()) first = std::max(first, *low);
    if (const auto high = (position + slack).AsConstant()) last = std::min(last, *high);
    if (slack.terms().size() != 1) continue;
    const Index::Atom& atom = slack.terms()[0].atom;
    if (atom.kind != Index::Atom::Kind::kMod || slack != Index::Of({atom, -1})) continue;
    if (const std::optional<int64_t> shift = (position - *atom.left).AsConstant()) {
      period = atom.divisor;
      phase = *shift;
    }
  }
  first += FloorMod(phase - first, period);
  return {window, first, period, FloorDiv(last - first, period) + 1};
}

}  // namespace

absl::StatusOr<Overlapping> FindOverlapping(const Workload& workload, TensorId stage) {
  std::optional<Convolution> convolution = FindConvolution(workload, stage);
  if (!convolution) {
    return absl::InvalidArgumentError("it is not a sum of float products over a sliding window");
  }
  Overlapping found{*std::move(convolution)};
  const std::vector<Axis>& axes = found.convolution.axes;
  const Expr data = found.convolution.Guarded(found.convolution.data);
  const Facts facts = AxisFacts(axes);
  const std::vector<bool> none(workload.tensors.size());
  const Value value =
      Inliner(workload, none, facts).Part(data, AxisValues(facts, static_cast<int>(axes.size())));
  const std::vector<Condition> support = SupportOf(workload, value, Op::kAdd, facts);
  int64_t overlaps = 1;
  for (const Window& window : found.convolution.windows) {
    if (window.stride != 1 || window.dilation != 1) continue;
    const Inputs inputs = FindInputs(window, axes, support);
    const int64_t own = CeilDiv(found.Extent(window.tap), inputs.period);
    if (inputs.count < 1 || own > kMostOverlaps / overlaps) continue;
    overlaps *= own;
    found.windows.push_back(inputs);
  }
  if (found.windows.empty()) {
    return absl::InvalidArgumentError(absl::StrCat("it has no window of stride 1 in which at most ",
                                                   kMostOverlaps, " products overlap"));
  }
  for (Var axis = 0; axis < std::ssize(axes); ++axis) {
    if (axis < found.convolution.rank) {
      (UsesAxis(*data, axis) || found.Extent(axis) == 1 ? found.rows : found.columns)
          .push_back(axis);
    } else if (!found.WindowOf(axis)) {
      found.terms.push_back(axis);
    }
  }
  // Without one, the product would be rounded before the sum, which a literal zero may prevent.
  if (found.terms.empty()) return absl::InvalidArgumentError("it sums over nothing but windows");
  return found;
}

}  // namespace hone::rewrite
