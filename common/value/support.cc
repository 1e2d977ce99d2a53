#include "common/value/support.h"

#include <algorithm>
#include <optional>

#include "absl/container/flat_hash_set.h"
#include "common/value/inliner.h"

namespace hone {

std::vector<Condition> SupportOf(const Workload& workload, const Value& term, Op op,
                                 const Facts& facts) {
  using enum ValueNode::Kind;
  const Value identity = Identity(op, term->type);
  const bool zero = SameConstant(identity, MakeConstant(identity->type, 0));
  std::vector<Condition> support;
  absl::flat_hash_set<Value> seen;
  const auto find = [&](const auto& self, const Value& value, bool through_reads) -> void {
    if (!seen.insert(value).second) return;
    if (value->Is(Op::kSelect)) {
      if (value->operands[0]->kind != kTest || !SameConstant(value->operands[2], identity)) return;
      const std::vector<Condition>& conditions = value->operands[0]->conditions;
      support.insert(support.end(), conditions.begin(), conditions.end());
    } else if (value->kind == kMarked || (value->Is(Op::kMul) && zero) ||
               (value->Is(Op::kCast) && (zero || Holds(value->type, value->operands[0]->type)))) {
      for (const Value& operand : value->operands) self(self, operand, through_reads);
    } else if (value->kind == kRead && through_reads) {
      const std::optional<Stage>& stage = workload.tensors[value->id].stage;
      if (!stage || stage->reduction || stage->step) return;
      const std::vector<bool> none(workload.tensors.size());
      self(self, Inliner(workload, none, facts).Body(value->id, value->operands), false);
    }
  };
  find(find, term, /*through_reads=*/true);
  return support;
}

std::vector<Condition> WhereAccumulatorIsUsed(std::span<const Value> values) {
  const auto uses_accumulator = [](const Value& value) {
    bool uses = false;
    Visit({&value, 1},
          [&](const ValueNode& node) { uses |= node.kind == ValueNode::Kind::kAccumulator; });
    return uses;
  };
  std::optional<std::vector<Condition>> common;
  for (Value value : values) {
    while (value->Is(Op::kCast)) value = value->operands[0];
    if (!value->Is(Op::kSelect) || value->operands[0]->kind != ValueNode::Kind::kTest ||
        uses_accumulator(value->operands[2])) {
      return {};
    }
    const std::vector<Condition>& own = value->operands[0]->conditions;
    if (!common) common = own;
    std::erase_if(*common,
                  [&](const Condition& each) { return std::ranges::count(own, each) == 0; });
  }
  return common.value_or(std::vector<Condition>());
}

}  // namespace hone
