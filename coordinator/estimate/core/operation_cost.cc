#include "coordinator/estimate/core/operation_cost.h"

namespace hone {

// A function costs about as many instructions as builder_worker/cpu/math.h emits for it.
double OperationCost(Op op, Type type) {
  const bool wide = type == Type::kF64;
  switch (op) {
    case Op::kExp:
      return wide ? 26 : 14;
    case Op::kExpm1:
    case Op::kSin:
    case Op::kCos:
      return wide ? 30 : 24;
    case Op::kLog:
    case Op::kTanh:
    case Op::kAtan:
      return wide ? 40 : 24;
    case Op::kLog1p:
    case Op::kErf:
      return wide ? 50 : 24;
    case Op::kErfc:
      return wide ? 70 : 24;
    case Op::kPow:
      return wide ? 120 : 100;
    case Op::kFmod:
      return 20;
    case Op::kDiv:
    case Op::kSqrt:
      return 10;
    case Op::kFloorDiv:
    case Op::kFloorMod:
      return 20;
    case Op::kMin:
    case Op::kMax:
      return IsFloat(type) ? 2 : 1;
    default:
      return 1;
  }
}

}  // namespace hone
