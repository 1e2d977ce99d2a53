#include "builder_worker/cpu/operations.h"

#include <cmath>
#include <string>
#include <vector>

#include "builder_worker/cpu/math.h"
#include "common/base/check.h"
#include "llvm/IR/Module.h"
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

Value* CallLibm(Builder& builder, std::string name, std::span<Value* const> operands) {
  llvm::Type* type = operands[0]->getType();
  llvm::Type* element = type->getScalarType();
  if (element->isFloatTy()) name += 'f';
  const llvm::FunctionCallee function = builder.GetInsertBlock()->getModule()->getOrInsertFunction(
      name,
      llvm::FunctionType::get(element, std::vector<llvm::Type*>(operands.size(), element), false));
  const auto call = [&](const std::vector<Value*>& arguments) {
    llvm::CallInst* result = builder.CreateCall(function, arguments);
    result->setDoesNotAccessMemory();  // Nothing reads errno.
    result->setDoesNotThrow();
    result->addFnAttr(llvm::Attribute::WillReturn);
    return result;
  };
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(type);
  if (vector == nullptr) return call({operands.begin(), operands.end()});
  Value* result = llvm::PoisonValue::get(type);
  for (unsigned lane = 0; lane < vector->getNumElements(); ++lane) {
    std::vector<Value*> arguments;
    for (Value* operand : operands)
      arguments.push_back(builder.CreateExtractElement(operand, lane));
    result = builder.CreateInsertElement(result, call(arguments), lane);
  }
  return result;
}

// Emits a min or max that propagates NaN. x86's instructions return their second operand if either
// is NaN, so only the first needs a test. `b` is made the first, which keeps the test out of the
// dependency chain of an accumulator in `a`.
Value* FloatExtreme(Builder& builder, llvm::CmpInst::Predicate wins, Value* a, Value* b) {
  if (RealOf(a) != nullptr) std::swap(a, b);
  Value* result = builder.CreateSelect(builder.CreateFCmp(wins, b, a), b, a);
  if (const llvm::APFloat* constant = RealOf(b)) return constant->isNaN() ? b : result;
  // A float whose bits are all ones is a NaN, and `or` is cheaper than a blend.
  llvm::Type* bits = Like(a, builder.getIntNTy(a->getType()->getScalarSizeInBits()));
  Value* nan = builder.CreateSExt(builder.CreateFCmpUNO(b, b), bits);
  return builder.CreateBitCast(builder.CreateOr(builder.CreateBitCast(result, bits), nan),
                               a->getType());
}

Value* Power(Builder& builder, std::span<Value* const> operands) {
  Value* x = operands[0];
  const llvm::APFloat* constant = RealOf(operands[1]);
  const double exponent = constant != nullptr ? constant->convertToDouble() : NAN;
  const double size = std::abs(exponent);
  Value* one = llvm::ConstantFP::get(x->getType(), 1);
  if (size == 0.5) {
    // Unlike sqrt, pow gives +0 for -0 and +inf for -inf.
    Value* root = builder.CreateUnaryIntrinsic(
        llvm::Intrinsic::fabs, builder.CreateUnaryIntrinsic(llvm::Intrinsic::sqrt, x));
    root = builder.CreateSelect(
        builder.CreateFCmpOEQ(x, llvm::ConstantFP::getInfinity(x->getType(), /*Negative=*/true)),
        llvm::ConstantFP::getInfinity(x->getType()), root);
    return exponent < 0 ? builder.CreateFDiv(one, root) : root;
  }
  if (exponent >= -2 && exponent <= 4 && exponent == std::trunc(exponent)) {
    if (exponent < 0) x = builder.CreateFDiv(one, x);
    Value* product = one;
    for (int i = 0; i < size; ++i) product = builder.CreateFMul(product, x);
    return product;
  }
  return CallLibm(builder, "pow", operands);
}

Value* ApplyToFloats(Builder& builder, MathEmitter math, Op op, std::span<Value* const> operands) {
  Value* a = operands.front();
  Value* b = operands.back();
  const bool single = a->getType()->getScalarType()->isFloatTy();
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
      return FloatExtreme(builder, llvm::CmpInst::FCMP_OLT, a, b);
    case Op::kMax:
      return FloatExtreme(builder, llvm::CmpInst::FCMP_OGT, a, b);
    case Op::kNegate:
      return builder.CreateFNeg(a);
    case Op::kAbs:
      return builder.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, a);
    case Op::kSqrt:
      return builder.CreateUnaryIntrinsic(llvm::Intrinsic::sqrt, a);
    case Op::kFloor:
      return builder.CreateUnaryIntrinsic(llvm::Intrinsic::floor, a);
    case Op::kCeil:
      return builder.CreateUnaryIntrinsic(llvm::Intrinsic::ceil, a);
    case Op::kRound:
      return builder.CreateUnaryIntrinsic(llvm::Intrinsic::roundeven, a);
    case Op::kExp:
      return single ? math.Exp(a) : CallLibm(builder, "exp", operands);
    case Op::kLog:
      return single ? math.Log(a) : CallLibm(builder, "log", operands);
    case Op::kExpm1:
      return single ? math.Expm1(a) : CallLibm(builder, "expm1", operands);
    case Op::kLog1p:
      return single ? math.Log1p(a) : CallLibm(builder, "log1p", operands);
    case Op::kFmod:
      return CallLibm(builder, "fmod", operands);
    case Op::kTanh:
      return single ? math.Tanh(a) : CallLibm(builder, "tanh", operands);
    case Op::kErf:
      return single ? math.Erf(a) : CallLibm(builder, "erf", operands);
    case Op::kErfc:
      return single ? math.Erfc(a) : CallLibm(builder, "erfc", operands);
    case Op::kSin:
      return CallLibm(builder, "sin", operands);
    case Op::kCos:
      return CallLibm(builder, "cos", operands);
    case Op::kPow:
      return Power(builder, operands);
    default:
      HONE_UNREACHABLE();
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
  return IsFloat(type) ? ApplyToFloats(builder_, MathEmitter(builder_, target_), op, operands)
                       : ApplyToIntegers(builder_, IsSignedInteger(type), op, operands);
}

}  // namespace hone
