#include "coordinator/estimate/core/operation_cost.h"

namespace hone {

double OperationCost(Op op, Type type) {
  // This is the cost of an operation that calls the C library for each lane.
  constexpr double kCall = 200;
  const bool inline_code = type == Type::kF32;
  switch (op) {
    case Op::kExp:
      return inline_code ? 14 : kCall;
    case Op::kExpm1:
    case Op::kLog:
    case Op::kLog1p:
    case Op::kTanh:
    case Op::kErf:
    case Op::kErfc:
      return inline_code ? 24 : kCall;
    case Op::kSin:
    case Op::kCos:
    case Op::kPow:
    case Op::kFmod:
      return kCall;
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
