#include "client/onnx/progressions.h"

#include <span>

#include "common/workload/integer_range.h"
#include "common/workload/nodes.h"
#include "common/workload/to_index.h"

namespace hone::importer {
namespace {

// A grid is built in a few dozen operations, so the search gives up on anything far longer.
constexpr int kMostTracedOperations = 4096;

// Follows an element of an integer tensor back through the stages that define it, with the axes of
// a grid as variables. A condition is traced as 0 or 1.
class ElementTracer {
 public:
  ElementTracer(const WorkloadWriter& writer, const Shape& grid) : writer_(writer) {
    for (const Dim& extent : grid) {
      facts_.SetRange(static_cast<Var>(extents_.size()), {0, extent.range().high - 1});
      extents_.push_back(extent.range().high);
    }
  }

  // Returns the element at `at` as an index, or nothing if it depends on data or is not that
  // simple.
  std::optional<Index> Trace(const Value& value, const std::vector<Index>& at) {
    if (IsFloat(value.type)) return std::nullopt;
    if (value.known()) return FromTable(value, at);
    if (value.definition.empty() || value.steps) return std::nullopt;
    const Workload workload = writer_.DefinitionOf(value);
    const Stage& stage = *workload.tensors.back().stage;
    return stage.reduction || stage.step ? std::nullopt : Evaluate(stage.body, value, at);
  }

 private:
  std::optional<Index> Evaluate(const Expr& expr, const Value& stage,
                                const std::vector<Index>& at) {
    const ExprNode& node = *expr;
    if (IsFloat(node.type) || ++operations_ > kMostTracedOperations) return std::nullopt;
    if (IsConstant(node)) return node.integer;
    if (node.kind == ExprNode::Kind::kAxis) return at[node.id];
    if (node.kind == ExprNode::Kind::kSize) return IndexOfSizes(expr);
    std::vector<Index> operands;
    for (const Expr& operand : node.operands) {
      const std::optional<Index> known = Evaluate(operand, stage, at);
      if (!known || !known->IsSmall()) return std::nullopt;
      if (node.Is(Op::kSelect)) return Evaluate(node.operands[*known != 0 ? 1 : 2], stage, at);
      operands.push_back(*known);
    }
    if (node.kind == ExprNode::Kind::kRead) {
      return Trace(writer_.SourceOf(stage, node.id), operands);
    }
    std::optional<Index> result = Apply(node, operands.front(), operands.back());
    if (!result || node.type == Type::kBool) return result;
    const Range range = facts_.RangeOf(*result);
    const bool wraps =
        range.low < LowestInteger(node.type) || range.high > HighestInteger(node.type);
    return wraps ? std::nullopt : std::optional(facts_.Simplify(*result));
  }

  std::optional<Index> Apply(const ExprNode& node, const Index& a, const Index& b) const {
    if (node.op == Op::kCast) return a;
    if (IsComparison(node.op)) {
      const Range gap = facts_.RangeOf(a - b);
      const IntegerRange truth = ApplyToRanges(node.op, Type::kI64, {gap.low, gap.high}, {0, 0});
      return truth.is_point() ? std::optional<Index>(truth.low) : std::nullopt;
    }
    if (a.AsConstant() && b.AsConstant()) {
      return ApplyToIntegers(node.op, node.type, a.constant(), b.constant());
    }
    return ApplyToIndices(node.op, a, b, facts_);
  }

  // Finds the step along each variable from the first elements, and checks it against all others.
  std::optional<Index> FromTable(const Value& table, const std::vector<Index>& at) const {
    if (table.uniform) return table.uniform->integer;
    Index offset;
    for (int axis = 0; axis < table.rank(); ++axis) offset = offset * table.shape[axis] + at[axis];
    offset = facts_.Simplify(offset);
    const Range range = facts_.RangeOf(offset);
    if (offset.HasSizes() || range.low < 0 || range.high >= table.elements()) return std::nullopt;
    const int64_t first = table.Element(offset.constant()).integer;
    Index result = first;
    std::vector<Run> runs;
    for (const auto& [atom, stride] : offset.terms()) {
      if (atom.kind != Index::Atom::Kind::kVar) return std::nullopt;
      const int64_t second = table.Element(offset.constant() + stride).integer;
      if (!Index(first).IsSmall() || !Index(second).IsSmall()) return std::nullopt;
      runs.push_back({extents_[atom.var], stride, second - first});
      result = result + Index::Of(atom.var) * (second - first);
    }
    return Follows(table, runs, offset.constant(), first) ? std::optional(result) : std::nullopt;
  }

  struct Run {
    int64_t length;
    int64_t stride;  // The offset in the table grows by this.
    int64_t step;    // The element should grow by this.
  };

  static bool Follows(const Value& table, std::span<const Run> runs, int64_t offset,
                      int64_t expected) {
    if (runs.empty()) return table.Element(offset).integer == expected;
    const Run& run = runs[0];
    for (int64_t i = 0; i < run.length; ++i) {
      if (!Follows(table, runs.subspan(1), offset + i * run.stride, expected + i * run.step))
        return false;
    }
    return true;
  }

  const WorkloadWriter& writer_;
  Facts facts_;
  Numbers extents_;
  int operations_ = 0;
};

}  // namespace

std::optional<Progression> FindProgression(const WorkloadWriter& writer, const Value& indices,
                                           std::optional<int64_t> coordinate) {
  const Shape grid = Part(indices.shape, 0, indices.rank() - (coordinate ? 1 : 0));
  std::vector<Index> at;
  for (const Dim& extent : grid) {
    at.push_back(extent == 1 ? Index(0) : Index::Of(static_cast<Var>(at.size())));
  }
  if (coordinate) at.emplace_back(*coordinate);
  const std::optional<Index> element = ElementTracer(writer, grid).Trace(indices, at);
  if (!element) return std::nullopt;
  const std::vector<Var> axes = element->Vars();
  if (axes.empty()) return Progression{{*element, indices.sizes}};
  const std::optional<int64_t> step = element->Stride(axes[0]);
  if (axes.size() > 1 || !step) return std::nullopt;
  return Progression{{element->Substitute(axes[0], 0), indices.sizes}, *step, axes[0]};
}

Shape GuessGridShape(const Value& points) {
  const int64_t depth = points.shape.back();
  const int64_t count = Elements(Part(points.shape, 0, points.rank() - 1));
  const auto from_first = [&](int64_t point, int64_t coordinate) {
    return points.Element(point * depth + coordinate).AsDouble() -
           points.Element(coordinate).AsDouble();
  };
  Shape shape;
  for (int64_t stride = 1; stride < count; stride *= int64_t{shape[0]}) {
    const auto continues = [&](int64_t steps) {
      for (int64_t i = 0; i < depth; ++i) {
        if (from_first(steps * stride, i) != static_cast<double>(steps) * from_first(stride, i))
          return false;
      }
      return true;
    };
    int64_t extent = 2;
    while (extent * stride < count && continues(extent)) ++extent;
    if (count % (extent * stride) != 0 || std::ssize(shape) == depth) return {count};
    shape.insert(shape.begin(), extent);
  }
  return shape;
}

}  // namespace hone::importer
