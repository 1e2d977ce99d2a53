#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/index/facts.h"
#include "common/index/index.h"
#include "common/workload/expr.h"
#include "common/workload/scalar.h"

namespace hone {

// A position in Plan::buffers.
using BufferId = int;

struct ValueNode;
using Value = std::shared_ptr<const ValueNode>;

// A pure expression of variables. Where some of the variables are a tile's loops, it stands for
// that whole tile. Every operand may be evaluated, wanted or not: loads carry their own guards.
struct ValueNode {
  enum class Kind : uint8_t {
    kConstant,     // The value is `integer` or `real`, according to the type.
    kIndex,        // The value is `index`, as an i64.
    kTest,         // The value is true if all `conditions` hold.
    kOperation,    // The value is `op` applied to the operands.
    kAccumulator,  // The value is the finished reduction of the enclosing nest.
    // The value is element `index` of buffer `id`. An operand, if there is one, is added to that
    // index. Where one of `conditions` fails, the value is 0 and memory is not accessed.
    kLoad,
    // The last two kinds occur in a Group, before buffers and loops exist, and never in a Plan.
    kRead,    // The value is the element of tensor `id` at the operands, guarded like a load.
    kMarked,  // The value is the one operand, which Group::marks[id] packs or prefetches.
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
  // This is the height of the tree of operands, and 0 for a leaf. MakeValue sets it.
  int depth = 0;

  bool Is(Op operation) const { return kind == Kind::kOperation && op == operation; }
};

Value MakeValue(ValueNode node);
Value MakeConstant(Type type, double number);
Value ConstantValue(const Scalar& number);
Value MakeIndex(Index index);
Value MakeTest(std::vector<Condition> conditions);
Value MakeAccumulator(Type type);
Value MakeLoad(Type type, BufferId buffer, Index offset);

// These two functions fold whatever needs no Facts: casts that change nothing, logic on tests, and
// selections with a constant condition.
Value MakeCast(Type type, const Value& value);
Value MakeOperation(Op op, std::vector<Value> operands);

// Returns the value that a reduction by `op` starts from.
Value Identity(Op op, Type type);
bool SameConstant(const Value& a, const Value& b);

// Calls `visit` once for each distinct node, operands first.
void Visit(std::span<const Value> values, absl::FunctionRef<void(const ValueNode&)> visit);

// Rebuilds the values from their leaves up, so that shared nodes stay shared. `rewrite` gets a copy
// of each node but the constants, with its operands already rewritten.
std::vector<Value> Rewrite(std::span<const Value> values,
                           absl::FunctionRef<Value(ValueNode)> rewrite);

// Returns the node with its indices simplified, and the conditions that `facts` decide folded away.
Value Simplified(ValueNode node, const Facts& facts);
std::vector<Value> Simplify(std::span<const Value> values, const Facts& facts);

// Replaces the variables in the node's own index and conditions.
void Substitute(ValueNode& node, absl::FunctionRef<std::optional<Index>(Var)> replacement);

bool HasSizes(const Value& value);

// Returns the variables that the value depends on, sorted and distinct.
std::vector<Var> VarsOf(const Value& value);

}  // namespace hone
