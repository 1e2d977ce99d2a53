#include "coordinator/space/core/transform.h"

#include <algorithm>
#include <optional>
#include <set>
#include <string>

#include "common/rewrite/reads.h"
#include "common/workload/dependence.h"
#include "common/workload/nodes.h"

namespace hone::space {
namespace {

constexpr int64_t kMostCases = 32;

// Returns the axis that a selection compares with a constant.
std::optional<int> TestedAxis(const ExprNode& node) {
  if (!node.Is(Op::kSelect) || !IsComparison(node.operands[0]->op)) return std::nullopt;
  const ExprNode& left = *node.operands[0]->operands[0];
  const bool tests =
      left.kind == ExprNode::Kind::kAxis && IsConstant(*node.operands[0]->operands[1]);
  return tests ? std::optional(left.id) : std::nullopt;
}

// Returns the axis of a transform's own cases. They may be scaled or converted afterwards.
std::optional<int> OwnCaseAxis(const Stage& stage) {
  Expr rest = stage.body;
  while (rest->Is(Op::kDiv) || rest->Is(Op::kMul) || rest->Is(Op::kCast)) rest = rest->operands[0];
  const std::optional<int> axis = TestedAxis(*rest);
  if (stage.reduction || !axis || stage.axes[*axis].extent > kMostCases) return std::nullopt;
  std::vector<Expr> cases;
  for (; TestedAxis(*rest) == axis; rest = rest->operands[2]) cases.push_back(rest->operands[1]);
  cases.push_back(rest);
  if (std::ssize(cases) != stage.axes[*axis].extent) return std::nullopt;

  std::set<std::string> earlier;
  for (const Expr& formula : cases) {
    std::set<std::string> own;
    ForEachRead({.body = formula}, [&](const Expr& read) {
      if (!UsesAxis(*read, *axis)) own.insert(StructureOf(*read));
    });
    earlier.merge(own);
    if (!own.empty()) return axis;
  }
  return std::nullopt;
}

}  // namespace

bool IsTransform(const Stage& stage) { return OwnCaseAxis(stage).has_value(); }

std::vector<int> CaseAxes(const Workload& workload, const Stage& stage,
                          const std::vector<bool>& inlined) {
  const std::optional<int> own = OwnCaseAxis(stage);
  if (!own) return {};
  std::set<int> axes = {*own};
  std::set<TensorId> seen;
  ForEachRead(stage, [&](const Expr& read) {
    if (!inlined[read->id] || !seen.insert(read->id).second) return;
    for (const int axis : CaseAxes(workload, *workload.tensors[read->id].stage, inlined)) {
      const ExprNode& index = *read->operands[axis];
      if (index.kind == ExprNode::Kind::kAxis) axes.insert(index.id);
    }
  });
  return {axes.begin(), axes.end()};
}

}  // namespace hone::space
