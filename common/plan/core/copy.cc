#include "common/plan/core/copy.h"

#include <algorithm>
#include <utility>

namespace hone {
namespace {

bool Contains(std::span<const Var> vars, Var var) {
  return std::ranges::find(vars, var) != vars.end();
}

}  // namespace

// A loop that the value does not use is left out, and the domain is taken at its first iteration.
// That is exact where conditions only bound the loop from above; under any other condition the loop
// stays in the copy.
Copy CopyFor(std::string name, const Value& value, std::span<const Var> inner,
             std::span<const Condition> domain) {
  std::vector<Var> used = VarsOf(value);
  // A value may be in range only because an axis that it does not use has any elements.
  const auto matters = [&](const Condition& condition) {
    return condition.HasSizes() ||
           std::ranges::any_of(used, [&](Var var) { return condition.slack.Uses(var); });
  };
  for (size_t known = SIZE_MAX; std::exchange(known, used.size()) != used.size();) {
    for (const Condition& condition : domain) {
      if (!matters(condition)) continue;
      for (const Var var : inner) {
        if (condition.slack.Stride(var).value_or(1) > 0 && !Contains(used, var))
          used.push_back(var);
      }
    }
  }
  Copy copy{.name = std::move(name), .value = value};
  for (const Var var : inner) {
    if (Contains(used, var)) copy.loops.push_back(var);
  }
  for (const Condition& condition : domain) {
    if (!matters(condition)) continue;
    copy.domain.push_back({condition.slack.Substitute([&](Var var) {
      return Contains(inner, var) && !Contains(used, var) ? std::optional<Index>(0) : std::nullopt;
    })});
  }
  return copy;
}

Copy ForAllSizes(Copy copy, const Plan& plan) {
  if (std::ranges::none_of(copy.domain, &Condition::HasSizes)) return copy;
  for (Condition& condition : copy.domain) {
    Index of_sizes;
    for (const Index::Term& term : condition.slack.terms()) {
      if (term.atom.HasSizes()) of_sizes = of_sizes + Index::Of(term);
    }
    condition.slack = condition.slack - of_sizes + plan.FactsOf(copy.loops).RangeOf(of_sizes).high;
  }
  // No one call may have all the sizes that were taken here, so the loads need guards of their own.
  Facts facts = plan.FactsOf(copy.loops);
  for (const Condition& condition : copy.domain) facts.Assume(condition);
  copy.value = Rewrite({&copy.value, 1}, [&](ValueNode node) {
    if (node.kind == ValueNode::Kind::kLoad && node.operands.empty()) {
      node.conditions.push_back(Condition::AtMost(0, node.index));
      node.conditions.push_back(Condition::Below(node.index, plan.buffers[node.id].elements));
    }
    return Simplified(std::move(node), facts);
  })[0];
  return copy;
}

Index DenseOffset(const Plan& plan, std::span<const Var> loops) {
  Index offset;
  for (const Var var : loops) offset = offset * plan.loops[var].extent + Index::Of(var);
  return offset;
}

double DenseSize(const Plan& plan, std::span<const Var> loops) {
  double size = 1;
  for (const Var var : loops) size *= static_cast<double>(plan.loops[var].extent);
  return size;
}

}  // namespace hone
