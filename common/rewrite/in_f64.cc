#include "common/rewrite/in_f64.h"

#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/rewrite/reads.h"
#include "common/workload/nodes.h"

namespace hone::rewrite {

Workload InF64(Workload workload) {
  const auto wide = [](Type type) { return IsFloat(type) ? Type::kF64 : type; };
  absl::flat_hash_map<Expr, Expr> done;
  const auto widen = [&](const auto& self, const Expr& expr) -> Expr {
    if (const auto found = done.find(expr); found != done.end()) return found->second;
    std::vector<Expr> operands;
    for (const Expr& operand : expr->operands) operands.push_back(self(self, operand));
    const Expr rebuilt = expr->kind == ExprNode::Kind::kRead
                             ? MakeRead(expr->id, workload.tensors[expr->id].type, operands)
                         : expr->Is(Op::kCast) ? operands[0]
                                               : WithOperands(expr, operands);
    return done[expr] = MakeCast(rebuilt, wide(expr->type));
  };
  for (Tensor& tensor : workload.tensors) {
    if (!tensor.stage) continue;
    tensor.type = wide(tensor.type);
    tensor.stage->body = widen(widen, tensor.stage->body);
  }
  return workload;
}

}  // namespace hone::rewrite
