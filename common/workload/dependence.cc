#include "common/workload/dependence.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "common/workload/sizes.h"

namespace hone {

void ForEachRead(const Stage& stage, absl::FunctionRef<void(const Expr&)> visit) {
  absl::flat_hash_set<const ExprNode*> seen;
  const auto walk = [&](const auto& self, const Expr& expr) -> void {
    if (!seen.insert(expr.get()).second) return;
    if (expr->kind == ExprNode::Kind::kRead) visit(expr);
    for (const Expr& operand : expr->operands) self(self, operand);
  };
  walk(walk, stage.body);
}

std::vector<TensorId> SourcesOf(const Stage& stage) {
  std::vector<TensorId> sources;
  ForEachRead(stage, [&](const Expr& read) {
    if (std::ranges::count(sources, read->id) == 0) sources.push_back(read->id);
  });
  return sources;
}

std::vector<bool> ConstantTensors(const Workload& workload) {
  std::vector<bool> constant;
  for (const Tensor& tensor : workload.tensors) {
    constant.push_back(tensor.role == Role::kConst ||
                       (tensor.role == Role::kIntermediate && !UsesSizes(*tensor.stage) &&
                        std::ranges::all_of(SourcesOf(*tensor.stage),
                                            [&](TensorId source) { return constant[source]; })));
  }
  return constant;
}

std::vector<bool> NeededTensors(const Workload& workload) {
  std::vector<bool> needed(workload.tensors.size());
  for (size_t id = needed.size(); id-- > 0;) {
    const Tensor& tensor = workload.tensors[id];
    if (tensor.role == Role::kOutput) needed[id] = true;
    if (!needed[id] || !tensor.stage) continue;
    ForEachRead(*tensor.stage, [&](const Expr& read) { needed[read->id] = true; });
  }
  return needed;
}

}  // namespace hone
