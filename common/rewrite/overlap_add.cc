#include "common/rewrite/overlap_add.h"

#include <algorithm>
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

constexpr int64_t kFewColumns = 8;
constexpr int64_t kFewestTerms = 8;
constexpr double kMostProducts = 1 << 26;

absl::StatusOr<Overlapping> FindFixedWindows(const Workload& workload, TensorId stage) {
  HONE_ASSIGN_OR_RETURN(Overlapping found, FindOverlapping(workload, stage));
  for (const Inputs& window : found.windows) {
    if (found.convolution.axes[window.output].length) {
      return absl::InvalidArgumentError("the length of an axis with a window depends on a size");
    }
  }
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
  HONE_ASSIGN_OR_RETURN(const Overlapping found, FindFixedWindows(workload, stage));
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

  return std::move(splice).FinishAsCopy(sums, element);
}

std::vector<std::vector<int64_t>> OfferOverlapAdd(const Workload& workload, TensorId stage,
                                                  const Target& /*target*/) {
  const absl::StatusOr<Overlapping> found = FindFixedWindows(workload, stage);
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
