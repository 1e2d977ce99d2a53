#include "common/workload/dependence.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "common/workload/recurrence.h"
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
  while (constant.size() < workload.tensors.size()) {
    // The members of a recurrence are all constant, or none is.
    const auto first = static_cast<TensorId>(constant.size());
    const std::optional<Recurrence> recurrence = RecurrenceOf(workload, first);
    const int count = recurrence ? recurrence->end - first : 1;
    const auto is_ready = [&](TensorId source) { return source >= first || constant[source]; };
    const auto is_constant = [&](const Tensor& tensor) {
      return tensor.role == Role::kConst ||
             (tensor.role == Role::kIntermediate && !UsesSizes(*tensor.stage) &&
              std::ranges::all_of(SourcesOf(*tensor.stage), is_ready));
    };
    const std::span<const Tensor> tensors = std::span(workload.tensors).subspan(first, count);
    constant.resize(first + count, std::ranges::all_of(tensors, is_constant));
  }
  return constant;
}

std::vector<bool> NeededTensors(const Workload& workload) {
  std::vector<bool> needed(workload.tensors.size());
  for (std::vector<TensorId> wanted = workload.WithRole(Role::kOutput); !wanted.empty();) {
    const TensorId id = wanted.back();
    wanted.pop_back();
    if (needed[id]) continue;
    needed[id] = true;
    if (const std::optional<Stage>& stage = workload.tensors[id].stage) {
      ForEachRead(*stage, [&](const Expr& read) { wanted.push_back(read->id); });
    }
  }
  return needed;
}

}  // namespace hone
