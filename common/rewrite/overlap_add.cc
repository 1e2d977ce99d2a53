#include "common/rewrite/overlap_add.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/arithmetic.h"
#include "common/base/status.h"
#include "common/rewrite/convolution.h"
#include "common/rewrite/reads.h"
#include "common/rewrite/splice.h"
#include "common/value/inliner.h"
#include "common/value/support.h"
#include "common/workload/nodes.h"

namespace hone::rewrite {
namespace {

// A sum of this many sums is still within the language's bound for one sum. The arithmetic is in
// common/plan/core/summation.h.
constexpr int64_t kMostOverlaps = 27;
constexpr int64_t kFewColumns = 8;
constexpr int64_t kFewestTerms = 8;
constexpr double kMostProducts = 1 << 26;

// The inputs of a window that may be other than zero: `count` of them, `period` apart, from
// position `first` on.
struct Inputs : Window {
  int64_t first;
  int64_t period;
  int64_t count;
};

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

struct Overlapping {
  Convolution convolution;
  std::vector<Inputs> windows;
  std::vector<Var> rows;     // These own axes are the windows' outputs, or others of the data's.
  std::vector<Var> columns;  // Only the filter varies along these own axes.
  std::vector<Var> terms;    // These reduced axes are no window's taps.

  int64_t Extent(Var axis) const { return convolution.axes[axis].extent; }
  double Size(const std::vector<Var>& axes) const {
    double size = 1;
    for (const Var axis : axes) size *= static_cast<double>(Extent(axis));
    return size;
  }
  const Inputs* WindowOf(Var axis) const {
    const auto found = std::ranges::find_if(
        windows, [&](const Inputs& w) { return w.output == axis || w.tap == axis; });
    return found == windows.end() ? nullptr : &*found;
  }
  // Returns the axes of the products: the rows, the taps and the columns. Where the stage has its
  // columns first, as NCHW does, they are in the reverse order, so that nothing is transposed.
  std::vector<Var> Order() const {
    const bool columns_first = !columns.empty() && columns.back() < rows.back();
    std::vector<Var> order = columns_first ? columns : rows;
    for (const Inputs& window : windows) order.push_back(window.tap);
    const std::vector<Var>& last = columns_first ? rows : columns;
    order.insert(order.end(), last.begin(), last.end());
    return order;
  }
};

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

// Adds the products. A row along a window is an input, and the taps are reversed, so that tap k of
// input p adds to output `period*p + k` or so.
TensorId WriteOverlappingProducts(const Overlapping& found, Splice& splice) {
  const Convolution& convolution = found.convolution;
  std::vector<Var> order = found.Order();
  const auto rank = static_cast<int>(order.size());
  order.insert(order.end(), found.terms.begin(), found.terms.end());
  std::vector<Axis> axes;
  std::vector<Index> values(order.size());
  for (const Var axis : order) {
    values[axis] = Index::Of(static_cast<Var>(axes.size()));
    axes.push_back(convolution.axes[axis]);
  }
  for (const Inputs& window : found.windows) {
    axes[values[window.output].Vars()[0]].extent = window.count;
    values[window.tap] = Index(found.Extent(window.tap) - 1) - values[window.tap];
    values[window.output] =
        values[window.output] * window.period + window.first - values[window.tap];
  }
  const Expr term =
      convolution.Guarded(MakeOperation(Op::kMul, {convolution.data, convolution.filter}));
  return splice.Add("dot", axes, rank, SubstituteAxes(term, values, axes));
}

}  // namespace

// The outputs are summed in blocks of one period, so that every index of the sum is linear.
absl::StatusOr<Workload> OverlapAdd(const Workload& workload, TensorId stage,
                                    std::span<const int64_t> numbers) {
  if (!numbers.empty()) return absl::InvalidArgumentError("it takes no numbers");
  HONE_ASSIGN_OR_RETURN(const Overlapping found, FindOverlapping(workload, stage));
  const Convolution& convolution = found.convolution;
  Splice splice(workload, stage);
  const TensorId products = WriteOverlappingProducts(found, splice);

  std::vector<Axis> axes;
  std::vector<Index> element;  // This is where one of the stage's own elements is among the sums.
  std::vector<Index> product;  // This is the product that a term of a sum reads.
  const auto add = [&](Axis axis, const Index& of_element) {
    axes.push_back(std::move(axis));
    element.push_back(of_element);
    product.push_back(Index::Of(static_cast<Var>(product.size())));
  };
  // Output 0 is this far past the first output that input 0 reaches.
  const auto lead = [&](const Inputs& window) {
    return found.Extent(window.tap) - 1 - window.first;
  };
  const auto shifted = [&](const Inputs& window) {
    return convolution.position[window.output] + FloorMod(lead(window), window.period);
  };
  const std::vector<Var> order = found.Order();
  for (const Var axis : order) {
    const Inputs* window = found.WindowOf(axis);
    if (!window) {
      add(convolution.axes[axis], convolution.position[axis]);
    } else if (axis == window->tap) {
      add({convolution.axes[axis].name, window->period},
          FloorMod(shifted(*window), window->period));
    } else {
      const int64_t reach = found.Extent(axis) + FloorMod(lead(*window), window->period);
      add({convolution.axes[axis].name, CeilDiv(reach, window->period)},
          FloorDiv(shifted(*window), window->period));
    }
  }

  const auto rank = static_cast<int>(axes.size());
  std::vector<Condition> exists;
  for (const Inputs& window : found.windows) {
    Index overlap;
    if (found.Extent(window.tap) > window.period) {
      overlap = Index::Of(static_cast<Var>(axes.size()));
      axes.push_back({"q", CeilDiv(found.Extent(window.tap), window.period)});
    }
    Index& input = product[std::ranges::find(order, window.output) - order.begin()];
    Index& tap = product[std::ranges::find(order, window.tap) - order.begin()];
    input = input + FloorDiv(lead(window), window.period) - overlap;
    tap = tap + overlap * window.period;
    exists.insert(exists.end(), {Condition::AtMost(0, input), Condition::Below(input, window.count),
                                 Condition::Below(tap, found.Extent(window.tap))});
  }
  const Facts facts = AxisFacts(axes);
  std::erase_if(exists, [&](const Condition& c) { return facts.Decide(c) == true; });
  const TensorId sums =
      splice.Add("sum", axes, rank, ZeroUnless(exists, splice.Read(products, product)));

  const Tensor& tensor = workload.tensors[stage];
  std::vector<Axis> own = tensor.stage->axes;
  own.resize(tensor.rank());
  const Expr body = SubstituteAxes(splice.Read(sums, element), AxisIndices(tensor.rank()), own);
  return std::move(splice).Finish({own, std::nullopt, body});
}

std::vector<std::vector<int64_t>> OfferOverlapAdd(const Workload& workload, TensorId stage,
                                                  const Target& /*target*/) {
  const absl::StatusOr<Overlapping> found = FindOverlapping(workload, stage);
  if (!found.ok() || found->Size(found->terms) < kFewestTerms) return {};
  double products = found->Size(found->rows) * found->Size(found->columns);
  bool has_zeros = false;
  for (const Inputs& window : found->windows) {
    products *= static_cast<double>(found->Extent(window.tap)) / static_cast<double>(window.period);
    has_zeros |= window.period > 1;
  }
  const auto outputs = static_cast<double>(workload.tensors[stage].elements());
  if (products > std::max(kMostProducts, 4 * outputs)) return {};
  if (!has_zeros && found->Size(found->columns) >= kFewColumns) return {};
  return {{}};
}

}  // namespace hone::rewrite
