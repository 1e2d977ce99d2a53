#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/workload/type.h"

namespace hone {

// The operations of the language. Operands have one type, which is also the result's, except where
// noted. Only kCast and kSelect see f16 or bf16.
enum class Op : uint8_t {
  kCast,    // From any type, kBool included, to any but kBool.
  kSelect,  // A kBool, the value if it holds, the value if not.
  kAdd,
  kSub,
  kMul,
  kDiv,       // Floats.
  kFloorDiv,  // Integers; by zero gives 0.
  kFloorMod,
  kAnd,  // Bitwise on integers, logical on kBool; so are the next three.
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
  kExp,  // From here on, floats.
  kExpm1,
  kLog,
  kLog1p,
  kSqrt,
  kTanh,
  kErf,
  kErfc,
  kSin,
  kCos,
  kPow,
  kFmod,
  kFloor,
  kCeil,
  kRound,
};

// As the language spells it: "+", "<=", "exp". A cast is "cast" and a selection "if".
std::string_view OpName(Op op);

bool IsComparison(Op op);

struct ExprNode;
using Expr = std::shared_ptr<const ExprNode>;

// A checked expression: parameters are filled in, constants folded and every conversion is a kCast.
// Nodes may be shared. Arithmetic on axes alone, in an index or a comparison, is i64.
struct ExprNode {
  enum class Kind : uint8_t {
    kConstant,  // `integer` (kBool too) or `real`, by type; already rounded to that type.
    kAxis,      // Stage::axes[id], as an i64.
    kRead,  // Workload::tensors[id]. Operands are i64; one that reads a tensor is clamped already.
    kOperation,
  };

  Kind kind;
  Type type;
  Op op = Op::kCast;
  int id = 0;
  int64_t integer = 0;
  double real = 0;
  std::vector<Expr> operands;

  bool Is(Op operation) const { return kind == Kind::kOperation && op == operation; }
};

// Text that two expressions share exactly when they have the same structure.
std::string StructureOf(const ExprNode& node);

}  // namespace hone
