#include "common/workload/sizes.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/index/facts.h"
#include "common/workload/nodes.h"
#include "common/workload/to_index.h"

namespace hone {
namespace {

constexpr std::array<int64_t, 3> kBucketEnds = {4, 16, 64};

// Returns the point that lies this share of the way through each range, on a logarithmic scale.
SizePoint PartWay(const Workload& workload, double share) {
  SizePoint point;
  for (const Size& size : workload.sizes) {
    const auto low = static_cast<double>(std::max<int64_t>(size.low, 1));
    point.push_back(std::llround(low * std::pow(static_cast<double>(size.high) / low, share)));
  }
  return point;
}

// Returns the point at which each size has its typical value number `k`, or its last.
SizePoint TypicalPoint(const Workload& workload, size_t k) {
  SizePoint point = PartWay(workload, 0.75);
  const SizePoint middle = PartWay(workload, 0.5);
  for (size_t i = 0; i < point.size(); ++i) {
    if (workload.sizes[i].decided_by) point[i] = middle[i];  // Data seldom comes near its bound.
    const std::vector<int64_t>& values = workload.sizes[i].typical;
    if (!values.empty()) point[i] = values[std::min(k, values.size() - 1)];
  }
  return point;
}

// A size stays a node of its own, so that no function of it is folded more exactly than a kernel
// computes it.
Expr BodyWithin(const Expr& expr, std::span<const Size> sizes,
                absl::flat_hash_map<Expr, Expr>& done) {
  if (!SummaryOf(expr).has_size) return expr;
  if (expr->kind == ExprNode::Kind::kSize) {
    return MakeSize(expr->id, sizes[expr->id].low, sizes[expr->id].high);
  }
  if (const auto found = done.find(expr); found != done.end()) return found->second;
  std::vector<Expr> operands;
  for (const Expr& operand : expr->operands) operands.push_back(BodyWithin(operand, sizes, done));
  return done[expr] = WithOperands(expr, std::move(operands));
}

// Brings the extents and the bodies to the ranges that the workload's sizes now have.
void ApplyRanges(Workload& workload) {
  const auto within = [&](int id) {
    return Index::OfSize(id, workload.sizes[id].low, workload.sizes[id].high);
  };
  absl::flat_hash_map<Expr, Expr> done;
  for (Tensor& tensor : workload.tensors) {
    std::vector<Axis> axes = tensor.stage ? tensor.stage->axes : tensor.Axes();
    for (Axis& axis : axes) {
      axis = Axis::Of(axis.name, Facts().Simplify(axis.Length().SubstituteSizes(within)));
    }
    const int rank = tensor.rank();
    tensor.SetShape(std::span(axes).first(rank));
    if (!tensor.stage) continue;
    Stage& stage = *tensor.stage;
    stage.axes = std::move(axes);
    stage.body = BodyWithin(stage.body, workload.sizes, done);
    if (std::ranges::count(std::span(stage.axes).subspan(rank), 0, &Axis::extent) == 0) continue;
    stage.body = MakeConstant(IdentityOf(*stage.reduction, ComputeType(tensor.type)));
    stage.reduction.reset();
    stage.axes.resize(rank);
  }
}

bool HasEmptyAxis(const Workload& workload, const SizePoint& point) {
  const auto is_empty = [&](const Axis& axis) { return ValueAt(axis.Length(), point) == 0; };
  return std::ranges::any_of(workload.tensors, [&](const Tensor& tensor) {
    return !tensor.is_state &&
           std::ranges::any_of(tensor.stage ? tensor.stage->axes : tensor.Axes(), is_empty);
  });
}

void AddSizes(const Expr& expr, std::set<int>& used) {
  if (!SummaryOf(expr).has_size) return;
  if (expr->kind == ExprNode::Kind::kSize) used.insert(expr->id);
  for (const Expr& operand : expr->operands) AddSizes(operand, used);
}

void AddSteps(const ExprNode& node, std::vector<FormulaStep>& steps) {
  using enum FormulaStep::Kind;
  static const std::map<Op, FormulaStep::Kind> kKinds = {
      {Op::kAdd, kAdd},         {Op::kSub, kSubtract},       {Op::kMul, kMultiply},
      {Op::kFloorDiv, kDivide}, {Op::kFloorMod, kRemainder}, {Op::kMin, kMin},
      {Op::kMax, kMax}};
  if (node.kind == ExprNode::Kind::kSize) {
    steps.push_back({kSize, node.id});
  } else {
    steps.push_back({node.operands.empty() ? kNumber : kKinds.at(node.op), node.integer});
  }
  for (const Expr& operand : node.operands) AddSteps(*operand, steps);
}

// A language model's calls have either one token or many. Where a typical point has such a tiny
// value, and the main point has not, one bucket ends there.
std::optional<Cuts> CutAtTypicalValue(const Workload& workload) {
  for (int size = 0; size < std::ssize(workload.sizes); ++size) {
    const std::vector<int64_t>& values = workload.sizes[size].typical;
    for (size_t k = 0; k < values.size() && values.back() > kBucketEnds[0]; ++k) {
      if (values[k] <= kBucketEnds[0] && !HasEmptyAxis(workload, TypicalPoint(workload, k))) {
        return Cuts{size, {values[k]}};
      }
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<FormulaStep> FormulaOf(const Index& index) {
  std::vector<FormulaStep> steps;
  AddSteps(*ToExpr(index), steps);
  return steps;
}

int64_t ValueAt(const Index& index, std::span<const int64_t> point) {
  return index.SubstituteSizes([&](int size) { return Index(point[size]); }).constant();
}

Workload AtPoint(const Workload& workload, std::span<const int64_t> point) {
  Workload fixed = workload;
  for (size_t i = 0; i < point.size(); ++i) fixed.sizes[i].low = fixed.sizes[i].high = point[i];
  ApplyRanges(fixed);
  fixed.sizes.clear();
  return fixed;
}

Workload Narrowed(Workload workload, int size, Range range) {
  Size& own = workload.sizes[size];
  own.low = range.low;
  own.high = range.high;
  std::erase_if(own.typical, [&](int64_t value) { return value < own.low || value > own.high; });
  ApplyRanges(workload);
  return workload;
}

SizePoint LeastPoint(const Workload& workload) {
  SizePoint point;
  for (const Size& size : workload.sizes) point.push_back(size.low);
  return point;
}

SizePoint GreatestPoint(const Workload& workload) {
  SizePoint point;
  for (const Size& size : workload.sizes) point.push_back(size.high);
  return point;
}

Cuts CutsOf(const Workload& workload) {
  const auto is_product = [](const Tensor& tensor) {
    return tensor.stage && tensor.stage->reduction == Op::kAdd && tensor.stage->body->Is(Op::kMul);
  };
  if (workload.sizes.empty() || !workload.WithRole(Role::kConst).empty()) return {};
  if (std::optional<Cuts> cuts = CutAtTypicalValue(workload)) return *std::move(cuts);
  if (std::ranges::none_of(workload.tensors, is_product)) return {};
  const auto widest = std::ranges::max_element(
      workload.sizes, {}, [](const Size& size) { return size.high / (size.low + 1); });
  Cuts cuts{static_cast<int>(widest - workload.sizes.begin())};
  SizePoint point = TypicalPoint(workload, kMostTypicalValues);
  if (HasEmptyAxis(workload, point)) return {};
  // Other typical values stay above the buckets.
  const int64_t bound =
      widest->typical.empty() ? point[cuts.size] / 2 : std::ranges::min(widest->typical);
  for (const int64_t end : kBucketEnds) {
    point[cuts.size] = std::max((end / 2) + 1, widest->low);
    if (end >= widest->low && end < bound && !HasEmptyAxis(workload, point))
      cuts.ends.push_back(end);
  }
  return cuts;
}

SizePoint BucketPoint(const Workload& workload, size_t bucket) {
  const Cuts cuts = CutsOf(workload);
  const std::vector<int64_t>& values = workload.sizes[cuts.size].typical;
  if (const auto own = std::ranges::find(values, cuts.ends[bucket]); own != values.end()) {
    return TypicalPoint(workload, own - values.begin());
  }
  SizePoint point = TypicalPoint(workload, kMostTypicalValues);
  point[cuts.size] = std::max((cuts.ends[bucket] / 2) + 1, workload.sizes[cuts.size].low);
  return point;
}

std::vector<TimedPoint> TimedPoints(const Workload& workload) {
  size_t typical = 0;
  for (const Size& size : workload.sizes) typical = std::max(typical, size.typical.size());
  std::vector<TimedPoint> points;
  const auto add = [&](SizePoint point, double weight) {
    if (std::ranges::count(points, point, &TimedPoint::point) > 0) return;
    if (HasEmptyAxis(workload, point)) return;
    points.push_back({std::move(point), weight});
  };
  // The largest typical values come first, since their times are the steadiest.
  for (size_t k = std::max<size_t>(typical, 1); k-- > 0;) {
    add(TypicalPoint(workload, k), 1);
  }
  const size_t buckets = CutsOf(workload).ends.size();
  for (size_t i = 0; i < buckets; ++i) {
    SizePoint point = BucketPoint(workload, i);
    auto own = std::ranges::find(points, point, &TimedPoint::point);
    if (own == points.end()) own = points.insert(own, {std::move(point), typical > 0 ? 0.2 : 0.4});
    own->in_bucket = true;
  }
  if (buckets == 0) add(PartWay(workload, 0.25), typical > 0 ? 0.2 : 0.5);
  add(GreatestPoint(workload), typical > 0 ? 0.2 : 1);
  if (points.empty()) points.push_back({GreatestPoint(workload), 1});
  return points;
}

SizePoint MainPoint(const Workload& workload) { return TimedPoints(workload)[0].point; }

bool UsesSizes(const Stage& stage) {
  return SummaryOf(stage.body).has_size ||
         std::ranges::any_of(stage.axes, [](const Axis& axis) { return axis.length.has_value(); });
}

std::vector<int> UsedSizes(const Workload& workload) {
  std::set<int> used;
  const auto add = [&](const Index& length) {
    length.SubstituteSizes([&](int size) {
      used.insert(size);
      return std::nullopt;
    });
  };
  for (const Tensor& tensor : workload.tensors) {
    std::ranges::for_each(tensor.lengths, add);
    if (!tensor.stage) continue;
    for (const Axis& axis : tensor.stage->axes) add(axis.Length());
    AddSizes(tensor.stage->body, used);
  }
  return {used.begin(), used.end()};
}

std::string LengthText(const Index& length, std::span<const Size> sizes) {
  return length.ToString([](Var /*none*/) { return std::string(); },
                         [&](int size) { return sizes[size].name; });
}

std::string ShapeText(const Tensor& tensor, std::span<const Size> sizes, const char* separator) {
  std::vector<std::string> lengths;
  for (const Axis& axis : tensor.Axes()) lengths.push_back(LengthText(axis.Length(), sizes));
  return absl::StrCat("[", absl::StrJoin(lengths, separator), "]");
}

std::string PointText(std::span<const int64_t> point, std::span<const Size> sizes) {
  std::vector<std::string> parts;
  for (const Size& size : sizes) parts.push_back(absl::StrCat(size.name, "=", point[parts.size()]));
  return absl::StrJoin(parts, " ");
}

std::string RangesText(std::span<const Size> sizes) {
  return absl::StrJoin(sizes, " ", [](std::string* text, const Size& size) {
    absl::StrAppend(text, size.name, "=", size.low, "..", size.high);
  });
}

std::string DeclareSize(const Size& size) {
  std::string typical = absl::StrJoin(size.typical, ", ");
  if (size.typical.size() > 1) typical = "[" + typical + "]";
  return absl::StrCat("param ", size.name, typical.empty() ? "" : " = ", typical, " in ", size.low,
                      "..", size.high, "\n");
}

std::string DeclareDecidedSize(const Size& size, const std::string& count) {
  return absl::StrCat("param ", size.name, " = ", count, "[] in ", size.low, "..", size.high, "\n");
}

}  // namespace hone
