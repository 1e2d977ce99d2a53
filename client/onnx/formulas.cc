#include "client/onnx/formulas.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/index/products.h"
#include "common/workload/integer_range.h"
#include "common/workload/nodes.h"
#include "common/workload/to_index.h"

namespace hone::importer {
namespace {

constexpr int64_t kLargestDivisor = 1024;
constexpr int64_t kHuge = int64_t{1} << 50;

class Folder {
 public:
  Folder(const Workload& workload,
         absl::FunctionRef<std::optional<SizeFormula>(TensorId, int64_t)> source,
         std::vector<int64_t> axes)
      : workload_(workload), source_(source), axes_(std::move(axes)) {}

  std::optional<SizeFormula> Fold(const Expr& expr) const {
    const ExprNode& node = *expr;
    if (IsConstant(node)) return FormulaOf(ValueOf(node));
    if (node.kind == ExprNode::Kind::kAxis) return SizeFormula{axes_[node.id]};
    if (node.kind == ExprNode::Kind::kSize) return SizeFormula{*IndexOfSizes(expr)};
    if (node.kind == ExprNode::Kind::kRead) return Read(node);
    const std::optional<SizeFormula> a = Fold(node.operands[0]);
    if (node.op == Op::kSelect) return a ? Fold(node.operands[a->dividend != 0 ? 1 : 2]) : a;
    const std::optional<SizeFormula> b = node.operands.size() > 1 ? Fold(node.operands[1]) : a;
    for (const std::optional<SizeFormula>& known : {a, b}) {
      if (node.op == Op::kAnd && known && known->dividend == 0) return known;
    }
    std::optional<SizeFormula> result = a && b ? Apply(node, *a, *b) : std::nullopt;
    if (!result || result->divisor > kLargestDivisor) return std::nullopt;
    result->dividend = Facts().Simplify(result->dividend);
    return Fits(*result, node.type) ? result : std::nullopt;
  }

 private:
  // Returns whether arithmetic in this type gives the formula's value exactly.
  static bool Fits(const SizeFormula& formula, Type type) {
    if (type == Type::kI64 || type == Type::kBool) return true;
    const Range range = Facts().RangeOf(formula.dividend);
    if (!IsFloat(type))
      return range.low >= LowestInteger(type) && range.high <= HighestInteger(type);
    return SizeOf(type) >= 4 && std::max(-range.low, range.high) < (1 << 23);
  }

  std::optional<SizeFormula> Read(const ExprNode& node) const {
    const Tensor& tensor = workload_.tensors[node.id];
    int64_t element = 0;
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      const std::optional<SizeFormula> index = Fold(node.operands[axis]);
      if (!index || !index->dividend.AsConstant()) return std::nullopt;
      element = (element * tensor.shape[axis]) + index->dividend.constant();
    }
    return source_(node.id, element);
  }

  static std::optional<SizeFormula> Apply(const ExprNode& node, const SizeFormula& a,
                                          const SizeFormula& b) {
    const Op op = node.op;
    if (op == Op::kCast && (a.divisor == 1 || IsFloat(node.type))) return a;
    const auto huge = [](const SizeFormula& x) {
      return x.dividend.constant() > kHuge || x.dividend.constant() < -kHuge;
    };
    if (huge(a) || huge(b)) return std::nullopt;
    if (op == Op::kFloor || (op == Op::kCast && Facts().RangeOf(a.dividend).low >= 0)) {
      return SizeFormula{FloorDiv(a.dividend, a.divisor)};
    }
    if (op == Op::kCeil) return SizeFormula{FloorDiv(a.dividend + (a.divisor - 1), a.divisor)};
    if (op == Op::kMul) {
      if (!a.dividend.IsSmall() || !b.dividend.IsSmall()) return std::nullopt;
      return SizeFormula{Product(a.dividend, b.dividend), a.divisor * b.divisor};
    }
    if (op == Op::kDiv) {
      const int64_t by = b.dividend.AsConstant().value_or(0);
      if (by < 1 || by > kLargestDivisor) return std::nullopt;
      return SizeFormula{a.dividend * b.divisor, a.divisor * by};
    }
    const int64_t divisor = std::lcm(a.divisor, b.divisor);
    const Index x = a.dividend * (divisor / a.divisor);
    const Index y = b.dividend * (divisor / b.divisor);
    if (IsComparison(op)) return Compare(op, Facts().RangeOf(x - y));
    if (x.AsConstant() && y.AsConstant() && !IsFloat(node.type) && op != Op::kCast) {
      return SizeFormula{ApplyToIntegers(op, node.type, x.constant(), y.constant())};
    }
    if (op == Op::kFloorDiv || op == Op::kFloorMod) {
      const auto [whole, rest] = LongDivision(x, y);
      if (rest == 0 && Facts().RangeOf(y).low > 0)
        return SizeFormula{op == Op::kFloorDiv ? whole : rest};
    }
    const std::optional<Index> result = ApplyToIndices(op, x, y, {});
    return result ? std::optional(SizeFormula{*result, divisor}) : std::nullopt;
  }

  static std::optional<SizeFormula> Compare(Op op, Range gap) {
    const IntegerRange truth = ApplyToRanges(op, Type::kI64, {gap.low, gap.high}, {0, 0});
    return truth.is_point() ? std::optional(SizeFormula{truth.low}) : std::nullopt;
  }

  const Workload& workload_;
  absl::FunctionRef<std::optional<SizeFormula>(TensorId, int64_t)> source_;
  std::vector<int64_t> axes_;
};

}  // namespace

std::optional<SizeFormula> FormulaOf(const Scalar& number) {
  if (!IsFloat(number.type)) return SizeFormula{number.integer};
  for (int64_t divisor = 1; divisor <= kLargestDivisor; divisor *= 2) {
    const double scaled = number.real * static_cast<double>(divisor);
    if (std::abs(scaled) < kHuge && scaled == std::floor(scaled)) {
      return SizeFormula{static_cast<int64_t>(scaled), divisor};
    }
  }
  return std::nullopt;
}

std::optional<std::vector<SizeFormula>> FoldToFormulas(
    const Workload& workload,
    absl::FunctionRef<std::optional<SizeFormula>(TensorId, int64_t)> source) {
  const Tensor& result = workload.tensors.back();
  if (result.stage->reduction) return std::nullopt;
  std::vector<SizeFormula> formulas;
  for (int64_t element = 0; element < result.elements(); ++element) {
    std::vector<int64_t> axes(result.rank());
    for (int64_t rest = element, axis = result.rank(); axis-- > 0; rest /= result.shape[axis]) {
      axes[axis] = rest % result.shape[axis];
    }
    std::optional<SizeFormula> formula =
        Folder(workload, source, std::move(axes)).Fold(result.stage->body);
    if (!formula) return std::nullopt;
    formulas.push_back(*std::move(formula));
  }
  return formulas;
}

}  // namespace hone::importer
