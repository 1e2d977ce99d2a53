#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/index/facts.h"
#include "common/index/index.h"
#include "common/workload/expr.h"

namespace hone {

// A position in Plan::buffers.
using BufferId = int;

struct ValueNode;
using Value = std::shared_ptr<const ValueNode>;

// A pure expression of variables. Where some of the variables are a tile's loops, it stands for
// that whole tile. Every operand may be evaluated, wanted or not: loads carry their own guards.
struct ValueNode {
  enum class Kind : uint8_t {
    kConstant,     // `integer` or `real`, by type.
    kIndex,        // `index`, as an i64.
    kTest,         // Whether all `conditions` hold.
    kOperation,    // `op` on the operands.
    kAccumulator,  // The finished reduction of the enclosing nest.
    // Element `index` of buffer `id`, further on by the one operand if there is one; 0, with no
    // access, unless all `conditions` hold.
    kLoad,
    // The last two occur in a Group, before buffers and loops exist, and never in a Plan.
    kRead,    // Tensor `id` at the operands, guarded like a load.
    kMarked,  // Its operand, which Group::marks[id] packs or prefetches.
  };

  Kind kind;
  Type type;
  Op op = Op::kCast;
  int id = 0;
  int64_t integer = 0;
  double real = 0;
  Index index;
  std::vector<Condition> conditions;
  std::vector<Value> operands;
  int depth = 0;  // Of the operands below it. MakeValue sets it.

  bool Is(Op operation) const { return kind == Kind::kOperation && op == operation; }
};

Value MakeValue(ValueNode node);
Value MakeConstant(Type type, double number);
Value MakeIndex(Index index);
Value MakeTest(std::vector<Condition> conditions);
Value MakeAccumulator(Type type);
Value MakeLoad(Type type, BufferId buffer, Index offset);

// These two fold what needs no facts: casts that change nothing, logic on tests, decided
// selections.
Value MakeCast(Type type, const Value& value);
Value MakeOperation(Op op, std::vector<Value> operands);

// The value that a reduction by `op` starts from.
Value Identity(Op op, Type type);
bool SameConstant(const Value& a, const Value& b);

// Calls `visit` once for each distinct node, operands first.
void Visit(std::span<const Value> values, absl::FunctionRef<void(const ValueNode&)> visit);

// Rebuilds the values from their leaves up, keeping what they share shared. `rewrite` gets a copy
// of each node whose operands are rewritten already.
std::vector<Value> Rewrite(std::span<const Value> values,
                           absl::FunctionRef<Value(ValueNode)> rewrite);

// The node, with its indices simplified and the conditions that `facts` decide folded away.
Value Simplified(ValueNode node, const Facts& facts);
std::vector<Value> Simplify(std::span<const Value> values, const Facts& facts);

// Replaces the variables in the node's own index and conditions.
void Substitute(ValueNode& node, absl::FunctionRef<std::optional<Index>(Var)> replacement);

// The variables that the value depends on, sorted.
std::vector<Var> VarsOf(const Value& value);

}  // namespace hone
