#include "runner_agent/check/shaping.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "common/workload/sparse.h"

namespace hone {
namespace {

// Visits the given tensors whose values reach an expression, directly or through elementwise stages
// outside recurrences. A tensor that is only used in an index or a condition does not count.
void ForEachOrigin(const Workload& workload, const Expr& expr,
                   absl::FunctionRef<void(const Tensor&)> visit) {
  absl::flat_hash_set<const ExprNode*> seen;
  for (std::vector<const ExprNode*> open = {expr.get()}; !open.empty();) {
    const ExprNode& node = *open.back();
    open.pop_back();
    if (node.type == Type::kBool || !seen.insert(&node).second) continue;
    if (node.kind != ExprNode::Kind::kRead) {
      for (const Expr& operand : node.operands) open.push_back(operand.get());
    } else if (const Tensor& tensor = workload.tensors[node.id]; !tensor.stage) {
      visit(tensor);
    } else if (!tensor.stage->reduction && !tensor.stage->step) {
      open.push_back(tensor.stage->body.get());
    }
  }
}

void ShapeSparse(const Workload& workload, const Tensor& tensor, Shapings& shapings) {
  const auto within = [&](const Expr& value, int64_t last, bool ascends) {
    ForEachOrigin(workload, value, [&](const Tensor& origin) {
      if (!IsInteger(origin.type)) return;
      Shaping& shaping = shapings[origin.name];
      const auto high = static_cast<double>(std::min(last, HighestInteger(origin.type)));
      shaping.range = origin.range.value_or(DataRange{0, high});
      shaping.ascends |= ascends && origin.rank() > 0;
    });
  };
  if (const std::optional<Scatter> scatter = ScatterOf(tensor)) {
    for (const auto& [axis, value] : scatter->targets) within(value, tensor.shape[axis] - 1, false);
  }
  const std::optional<DataBounds> bounds = DataBoundsOf(tensor);
  if (!bounds) return;
  for (const std::optional<DataBounds::Bound>& bound : {bounds->lower, bounds->upper}) {
    if (!bound) continue;
    within(bound->value, tensor.stage->axes[bounds->axis].extent,
           bounds->SegmentStarts().has_value());
  }
}

void ShapeRecurring(const Workload& workload, const Tensor& tensor, bool diagonals,
                    Shapings& shapings) {
  const Stage& stage = *tensor.stage;
  const double terms =
      stage.reduction == Op::kAdd ? CountTerms(tensor) / static_cast<double>(tensor.elements()) : 1;
  ForEachOrigin(workload, stage.body, [&](const Tensor& origin) {
    if (!IsFloat(origin.type) || origin.range) return;
    const bool solved =
        diagonals && origin.rank() > 1 && origin.shape.back() == origin.shape.end()[-2];
    const double most = solved ? std::max(terms, static_cast<double>(origin.shape.back())) : terms;
    if (!(most > 1)) return;
    Shaping& shaping = shapings[origin.name];
    shaping.scale = std::min(shaping.scale, 1 / most);
    shaping.has_diagonal |= solved;
  });
}

}  // namespace

Shapings ShapingsFor(const Workload& workload, bool diagonals) {
  Shapings shapings;
  for (const Tensor& tensor : workload.tensors) {
    if (!tensor.stage) continue;
    ShapeSparse(workload, tensor, shapings);
    if (tensor.stage->step) ShapeRecurring(workload, tensor, diagonals, shapings);
  }
  return shapings;
}

}  // namespace hone
