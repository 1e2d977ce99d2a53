#include "builder_worker/cuda/operations.h"

#include <cmath>
#include <limits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "common/workload/scalar.h"

namespace hone::cuda {
namespace {

bool IsStorageType(Type type) { return ComputeType(type) != type; }

std::string IntegerText(int64_t value) {
  // C++ has no literal for the lowest int64_t.
  if (value == std::numeric_limits<int64_t>::min()) return absl::StrCat(value + 1, "ll - 1");
  return absl::StrCat(value);
}

// Returns the pattern of an integer operation, or null if it needs none of its own. $0 and $1 are
// the operands, and $2 is their width in bits less one. Signed overflow is undefined in C++, so
// whatever may wrap is computed unsigned.
const char* IntegerPattern(Op op, Type type) {
  switch (op) {
    case Op::kAdd:
      return "u64($0) + u64($1)";
    case Op::kSub:
      return "u64($0) - u64($1)";
    case Op::kMul:
      return "u64($0) * u64($1)";
    case Op::kNegate:
      return "0 - u64($0)";
    case Op::kAbs:
      return "i64($0) < 0 ? 0 - u64($0) : u64($0)";
    case Op::kShiftLeft:
      return "u64($0) << ($1 & $2)";
    case Op::kShiftRight:
      return "$0 >> ($1 & $2)";
    case Op::kFloorDiv:
      return "floor_div($0, $1)";
    case Op::kFloorMod:
      return "floor_mod($0, $1)";
    case Op::kAnd:
      return "$0 & $1";
    case Op::kOr:
      return "$0 | $1";
    case Op::kXor:
      return "$0 ^ $1";
    case Op::kNot:
      return type == Type::kBool ? "!$0" : "~$0";
    default:
      return nullptr;
  }
}

}  // namespace

std::string TypeText(Type type) {
  return type == Type::kBool ? "bool" : std::string(TypeName(type));
}

std::string ConstantText(const ValueNode& constant) {
  if (!IsFloat(constant.type)) return IntegerText(constant.integer);
  const double real = constant.real;
  const char* special = std::isnan(real) ? "7fc" : real < 0 ? "ff8" : "7f8";
  const std::string text = std::isfinite(real)
                               ? absl::StrFormat("%a", real)
                               : absl::StrCat("__uint_as_float(0x", special, "00000)");
  return CastText(text, Type::kF64, constant.type);
}

std::string CastText(const std::string& operand, Type from, Type to) {
  const std::string wide = IsStorageType(from) ? absl::StrCat("widen(", operand, ")") : operand;
  if (IsStorageType(to)) return absl::StrCat("to_", TypeText(to), "(", wide, ")");
  if (IsFloat(from) && !IsFloat(to)) {
    return absl::StrCat("saturate<", TypeText(to), ">(", wide, ", ", IntegerText(LowestInteger(to)),
                        ", ", IntegerText(HighestInteger(to)), ")");
  }
  return absl::StrCat(TypeText(to), "(", wide, ")");
}

std::string OperationText(Op op, Type type, std::span<const std::string> operands) {
  const std::string& a = operands.front();
  const std::string& b = operands.back();
  if (const char* pattern = IsFloat(type) ? nullptr : IntegerPattern(op, type)) {
    return absl::Substitute(pattern, a, b, 8 * SizeOf(type) - 1);
  }
  const auto call = [&](const std::string& function) {
    return absl::StrCat(function, "(", absl::StrJoin(operands, ", "), ")");
  };
  const std::string precision = type == Type::kF32 ? "f" : "";
  const std::string name(OpName(op));
  switch (op) {
    case Op::kSelect:
      return call("choose");
    case Op::kMin:
      return call("least");
    case Op::kMax:
      return call("greatest");
    case Op::kMul:  // NVRTC would fuse a plain product with an addition.
      return call(type == Type::kF32 ? "__fmul_rn" : "__dmul_rn");
    case Op::kNegate:
      return "-" + a;
    case Op::kAbs:
      return call("fabs" + precision);
    case Op::kRound:
      return call("rint" + precision);
    default:  // The language spells the rest as C does.
      return op >= Op::kExp ? call(name + precision) : absl::StrCat(a, " ", name, " ", b);
  }
}

}  // namespace hone::cuda
