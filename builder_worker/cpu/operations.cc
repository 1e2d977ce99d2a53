#include "builder_worker/cpu/operations.h"

#include <utility>

#include "builder_worker/cpu/math.h"
#include "common/base/check.h"
#include "llvm/IR/PatternMatch.h"

namespace hone {
namespace {

using Builder = llvm::IRBuilder<>;
using llvm::Value;
using llvm::PatternMatch::match;

// Returns the value of a constant that is the same in every lane, or null for anything else.
const llvm::APFloat* RealOf(Value* value) {
  const llvm::APFloat* real = nullptr;
  return match(value, llvm::PatternMatch::m_APFloat(real)) ? real : nullptr;
}

const llvm::APInt* IntegerOf(Value* value) {
  const llvm::APInt* integer = nullptr;
  return match(value, llvm::PatternMatch::m_APInt(integer)) ? integer : nullptr;
}

// Emits a min or max that propagates NaN. x86's instructions return their second operand if either
// is NaN, so only the first needs a test. `b` is made the first, which keeps the test out of the
// dependency chain of an accumulator in `a`.
Value* FloatExtreme(Builder& builder, const Target& target, llvm::CmpInst::Predicate wins, Value* a,
                    Value* b) {
  if (RealOf(a) != nullptr) std::swap(a, b);
  Value* result = builder.CreateSelect(builder.CreateFCmp(wins, b, a), b, a);
  if (const llvm::APFloat* constant = RealOf(b)) return constant->isNaN() ? b : result;
  // AVX-512 makes the choice for nothing, as the mask of the instruction itself.
  if (target.Has("avx512f")) return builder.CreateSelect(builder.CreateFCmpORD(b, b), result, b);
  // A float whose bits are all ones is a NaN, and `or` is cheaper than a blend.
  llvm::Type* bits = Like(a, builder.getIntNTy(a->getType()->getScalarSizeInBits()));
  Value* nan = builder.CreateSExt(builder.CreateFCmpUNO(b, b), bits);
  return builder.CreateBitCast(builder.CreateOr(builder.CreateBitCast(result, bits), nan),
                               a->getType());
}

math::Real ApplyFunction(Op op, math::Real a, math::Real b) {
  switch (op) {
    case Op::kFloor:
      return math::Floor(a);
    case Op::kCeil:
      return math::Ceil(a);
    case Op::kRound:
      return math::Round(a);
    case Op::kExp:
      return math::Exp(a);
    case Op::kExpm1:
      return math::Expm1(a);
    case Op::kLog:
      return math::Log(a);
    case Op::kLog1p:
      return math::Log1p(a);
    case Op::kTanh:
      return math::Tanh(a);
    case Op::kErf:
      return math::Erf(a);
    case Op::kErfc:
      return math::Erfc(a);
    case Op::kSin:
      return math::Sin(a);
    case Op::kCos:
      return math::Cos(a);
    case Op::kAtan:
      return math::Atan(a);
    case Op::kPow:
      return math::Pow(a, b);
    case Op::kFmod:
      return math::Fmod(a, b);
    default:
      HONE_UNREACHABLE();
  }
}

Value* ApplyToFloats(Builder& builder, const Target& target, Op op,
                     std::span<Value* const> operands) {
  Value* a = operands.front();
  Value* b = operands.back();
  switch (op) {
    case Op::kAdd:
      return builder.CreateFAdd(a, b);
    case Op::kSub:
      return builder.CreateFSub(a, b);
    case Op::kMul:
      return builder.CreateFMul(a, b);
    case Op::kDiv:
      return builder.CreateFDiv(a, b);
    case Op::kLess:
      return builder.CreateFCmpOLT(a, b);
    case Op::kLessEqual:
      return builder.CreateFCmpOLE(a, b);
    case Op::kEqual:
      return builder.CreateFCmpOEQ(a, b);
    case Op::kNotEqual:
      return builder.CreateFCmpUNE(a, b);
    case Op::kMin:
      return FloatExtreme(builder, target, llvm::CmpInst::FCMP_OLT, a, b);
    case Op::kMax:
      return FloatExtreme(builder, target, llvm::CmpInst::FCMP_OGT, a, b);
    case Op::kNegate:
      return builder.CreateFNeg(a);
    case Op::kAbs:
      return builder.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, a);
    case Op::kSqrt:
      return builder.CreateUnaryIntrinsic(llvm::Intrinsic::sqrt, a);
    default:
      return ApplyFunction(op, {builder, target, a}, {builder, target, b}).value();
  }
}

struct Division {
  Value* quotient;
  Value* remainder;
};

Division FloorDivide(Builder& builder, Value* a, Value* b, bool is_signed) {
  llvm::Type* type = a->getType();
  Value* zero = llvm::Constant::getNullValue(type);
  const llvm::APInt* constant = IntegerOf(b);
  if (is_signed && constant != nullptr && constant->isStrictlyPositive()) {
    if (constant->isPowerOf2()) {
      return {builder.CreateAShr(a, constant->logBase2()), builder.CreateAnd(a, *constant - 1)};
    }
    // For a negative a, a // b is ~(~a / b).
    Value* sign = builder.CreateAShr(a, type->getScalarSizeInBits() - 1);
    Value* quotient = builder.CreateXor(builder.CreateUDiv(builder.CreateXor(a, sign), b), sign);
    return {quotient, builder.CreateSub(a, builder.CreateMul(quotient, b))};
  }
  // Division traps on a divisor of 0, and may trap on -1. For both, the quotient that we want is a
  // * b and the remainder is 0, so the instruction is given 1 instead.
  Value* traps = builder.CreateICmpEQ(b, zero);
  if (is_signed) {
    traps = builder.CreateOr(traps, builder.CreateICmpEQ(b, llvm::Constant::getAllOnesValue(type)));
  }
  Value* divisor = builder.CreateSelect(traps, llvm::ConstantInt::get(type, 1), b);
  Value* quotient = is_signed ? builder.CreateSDiv(a, divisor) : builder.CreateUDiv(a, divisor);
  Value* remainder = builder.CreateSub(a, builder.CreateMul(quotient, divisor));
  if (is_signed) {
    Value* rounded_up =
        builder.CreateAnd(builder.CreateICmpNE(remainder, zero),
                          builder.CreateICmpSLT(builder.CreateXor(remainder, divisor), zero));
    quotient = builder.CreateSub(quotient, builder.CreateZExt(rounded_up, type));
    remainder = builder.CreateAdd(remainder, builder.CreateSelect(rounded_up, divisor, zero));
  }
  return {builder.CreateSelect(traps, builder.CreateMul(a, b), quotient), remainder};
}

Value* ApplyToIntegers(Builder& builder, bool is_signed, Op op, std::span<Value* const> operands) {
  Value* a = operands.front();
  Value* b = operands.back();
  const auto count = [&] { return builder.CreateAnd(b, b->getType()->getScalarSizeInBits() - 1); };
  switch (op) {
    case Op::kAdd:
      return builder.CreateAdd(a, b);
    case Op::kSub:
      return builder.CreateSub(a, b);
    case Op::kMul:
      return builder.CreateMul(a, b);
    case Op::kFloorDiv:
      return FloorDivide(builder, a, b, is_signed).quotient;
    case Op::kFloorMod:
      return FloorDivide(builder, a, b, is_signed).remainder;
    case Op::kAnd:
      return builder.CreateAnd(a, b);
    case Op::kOr:
      return builder.CreateOr(a, b);
    case Op::kXor:
      return builder.CreateXor(a, b);
    case Op::kNot:
      return builder.CreateNot(a);
    case Op::kShiftLeft:
      return builder.CreateShl(a, count());
    case Op::kShiftRight:
      return is_signed ? builder.CreateAShr(a, count()) : builder.CreateLShr(a, count());
    case Op::kLess:
      return is_signed ? builder.CreateICmpSLT(a, b) : builder.CreateICmpULT(a, b);
    case Op::kLessEqual:
      return is_signed ? builder.CreateICmpSLE(a, b) : builder.CreateICmpULE(a, b);
    case Op::kEqual:
      return builder.CreateICmpEQ(a, b);
    case Op::kNotEqual:
      return builder.CreateICmpNE(a, b);
    case Op::kMin:
      return builder.CreateBinaryIntrinsic(
          is_signed ? llvm::Intrinsic::smin : llvm::Intrinsic::umin, a, b);
    case Op::kMax:
      return builder.CreateBinaryIntrinsic(
          is_signed ? llvm::Intrinsic::smax : llvm::Intrinsic::umax, a, b);
    case Op::kNegate:
      return builder.CreateNeg(a);
    case Op::kAbs:
      return is_signed ? builder.CreateBinaryIntrinsic(llvm::Intrinsic::abs, a, builder.getFalse())
                       : a;
    default:
      HONE_UNREACHABLE();
  }
}

}  // namespace

llvm::Type* LlvmType(llvm::LLVMContext& context, Type type) {
  if (type == Type::kBool) return llvm::Type::getInt1Ty(context);
  if (type == Type::kF32) return llvm::Type::getFloatTy(context);
  if (type == Type::kF64) return llvm::Type::getDoubleTy(context);
  return llvm::Type::getIntNTy(context, 8 * SizeOf(type));
}

Value* OperationEmitter::Apply(Op op, Type type, std::span<Value* const> operands) {
  if (op == Op::kSelect) return builder_.CreateSelect(operands[0], operands[1], operands[2]);
  HONE_CHECK(type == ComputeType(type));
  return IsFloat(type) ? ApplyToFloats(builder_, target_, op, operands)
                       : ApplyToIntegers(builder_, IsSignedInteger(type), op, operands);
}

}  // namespace hone
