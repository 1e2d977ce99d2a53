#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/workload/type.h"

namespace hone {

// These are the operations of the language. Operands have one type, which is also the result's,
// except where noted. Only kCast and kSelect see f16 or bf16.
enum class Op : uint8_t {
  kCast,    // It converts from any type, kBool included, to any but kBool.
  kSelect,  // Its operands are a kBool, the value if that holds, and the value if not.
  kAdd,
  kSub,
  kMul,
  kDiv,       // It takes floats.
  kFloorDiv,  // This and kFloorMod take integers, and give 0 for a divisor of 0.
  kFloorMod,
  kAnd,  // This and the next three are bitwise on integers, and logical on kBool.
  kOr,
  kXor,
  kNot,
  kShiftLeft,
  kShiftRight,
  kLess,  // The four comparisons give kBool. `>` and `>=` swap their operands.
  kLessEqual,
  kEqual,
  kNotEqual,
  kMin,
  kMax,
  kNegate,
  kAbs,
  kExp,  // This and all after it take floats.
  kExpm1,
  kLog,
  kLog1p,
  kSqrt,
  kTanh,
  kErf,
  kErfc,
  kSin,
  kCos,
  kAtan,
  kPow,
  kFmod,
  kFloor,
  kCeil,
  kRound,
};

// Returns an operation as the language spells it: "+", "<=", "exp". A cast is "cast" and a
// selection "if".
std::string_view OpName(Op op);

bool IsComparison(Op op);

struct ExprNode;
using Expr = std::shared_ptr<const ExprNode>;

// This is a node of a checked expression, in which parameters are filled in, constants are folded
// and every conversion is a kCast. Nodes may be shared. Arithmetic on axes alone, in an index or a
// comparison, is i64.
struct ExprNode {
  enum class Kind : uint8_t {
    kConstant,  // The value is in `real` for a float and otherwise in `integer`, and fits its type.
    kAxis,      // It is the value of Stage::axes[id], as an i64.
    kSize,      // It is Workload::sizes[id], as an i64. Its range is from `integer` to `greatest`.
    // It reads Workload::tensors[id]. The operands are i64 indices, and one that reads a tensor is
    // clamped already.
    kRead,
    kOperation,
  };

  Kind kind;
  Type type;
  Op op = Op::kCast;
  int id = 0;
  int64_t integer = 0;
  double real = 0;
  int64_t greatest = 0;
  std::vector<Expr> operands;

  bool Is(Op operation) const { return kind == Kind::kOperation && op == operation; }
};

bool UsesAxis(const ExprNode& node, int axis);

// Returns text that two expressions share exactly when they have the same structure.
std::string StructureOf(const ExprNode& node);

}  // namespace hone
