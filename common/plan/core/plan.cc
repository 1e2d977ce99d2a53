#include "common/plan/core/plan.h"

namespace hone {

std::vector<Assignment> WithResult(std::vector<Assignment> stores, const Value& result) {
  std::vector<Value> values;
  for (const Assignment& store : stores) values.push_back(store.value);
  values = Rewrite(values, [&](ValueNode node) {
    return node.kind == ValueNode::Kind::kAccumulator ? result : MakeValue(std::move(node));
  });
  for (size_t i = 0; i < stores.size(); ++i) stores[i].value = values[i];
  return stores;
}

std::vector<Value> Nest::Values() const {
  std::vector<Value> values;
  if (reduction) values.push_back(reduction->term);
  for (const Assignment& store : stores) values.push_back(store.value);
  for (const DataVar& binding : bindings) values.push_back(binding.value);
  if (sort) values.push_back(sort->key);
  return values;
}

Facts Plan::FactsOf(std::span<const Var> vars) const {
  Facts facts;
  for (const Var var : vars) facts.SetRange(var, {0, loops[var].extent - 1});
  return facts;
}

int Plan::TileDepth(const Nest& nest) const {
  int depth = static_cast<int>(nest.loops.size());
  while (depth > 0 && loops[nest.loops[depth - 1]].InTile()) --depth;
  return depth;
}

int Plan::AccumulationDepth(const Nest& nest) const {
  int start = TileDepth(nest);
  for (int depth = start; depth-- > 0;) {
    const Loop& loop = loops[nest.loops[depth]];
    if (loop.reduces) {
      start = depth;
    } else if (loop.extent > 1 || loop.IsConcurrent()) {
      break;
    }
  }
  return start;
}

}  // namespace hone
