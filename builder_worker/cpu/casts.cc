#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>

#include "builder_worker/cpu/math.h"
#include "builder_worker/cpu/operations.h"
#include "common/target/bf16.h"
#include "llvm/Analysis/VectorUtils.h"
#include "llvm/IR/IntrinsicsX86.h"
#include "llvm/IR/PatternMatch.h"

// This file emits conversions between scalar types. LLVM's own would convert 16-bit floats by
// calling compiler-rt, which a built library does not have, and saturate one lane at a time.

namespace hone {
namespace {

using Builder = llvm::IRBuilder<>;
using llvm::Value;

constexpr uint32_t kSingleInfinity = 0x7f800000;
constexpr uint32_t kHalfInfinity = 0x7c00;
constexpr uint32_t kHalfSign = 0x8000;
constexpr int kHalfDroppedBits = 13;
constexpr uint32_t kHalfRebias = (127 - 15) << 23;

Value* BitsLike(const Value* like, uint64_t value) {
  return llvm::ConstantInt::get(like->getType(), value);
}
Value* RealLike(const Value* like, double value) {
  return llvm::ConstantFP::get(like->getType(), value);
}
Value* Bits(Builder& builder, Value* single) {
  return builder.CreateBitCast(single, Like(single, builder.getInt32Ty()));
}
Value* Single(Builder& builder, Value* bits) {
  return builder.CreateBitCast(bits, Like(bits, builder.getFloatTy()));
}
Value* Magnitude(Builder& builder, Value* real) {
  return builder.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, real);
}

// Returns bits / 2^count, rounded to the nearest integer with ties to even.
Value* ShiftRounding(Builder& builder, Value* bits, int count) {
  Value* odd = builder.CreateAnd(builder.CreateLShr(bits, count), 1);
  Value* below_half = BitsLike(bits, (1U << (count - 1)) - 1);
  return builder.CreateLShr(builder.CreateAdd(builder.CreateAdd(bits, below_half), odd), count);
}

Value* SingleFromBrain(Builder& builder, Value* brain) {
  return Single(
      builder, builder.CreateShl(builder.CreateZExt(brain, Like(brain, builder.getInt32Ty())), 16));
}

Value* BrainFromSingle(Builder& builder, Value* single) {
  Value* rounded = ShiftRounding(builder, Bits(builder, single), 16);
  rounded = builder.CreateSelect(builder.CreateFCmpUNO(single, single), BitsLike(rounded, 0x7fc0),
                                 rounded);
  return builder.CreateTrunc(rounded, Like(single, builder.getInt16Ty()));
}

// Converts 16 values at a time with AVX512-BF16, which takes a subnormal number for zero. A scalar
// goes the same way, so that an element has one value however it is computed.
Value* BrainFromSingleFlushing(Builder& builder, Value* single) {
  constexpr unsigned kLanes = 16;
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(single->getType());
  if (vector == nullptr) {
    return builder.CreateExtractElement(
        BrainFromSingleFlushing(builder, builder.CreateVectorSplat(kLanes, single)), uint64_t{0});
  }
  const unsigned count = vector->getNumElements();
  llvm::SmallVector<Value*, 4> parts;
  for (unsigned first = 0; first < count; first += kLanes) {
    const unsigned used = std::min(kLanes, count - first);
    Value* part =
        builder.CreateShuffleVector(single, llvm::createSequentialMask(first, used, kLanes - used));
    parts.push_back(builder.CreateBitCast(
        builder.CreateIntrinsic(llvm::Intrinsic::x86_avx512bf16_cvtneps2bf16_512, {}, {part}),
        Like(part, builder.getInt16Ty())));
  }
  return builder.CreateShuffleVector(
      parts.size() == 1 ? parts[0] : llvm::concatenateVectors(builder, parts),
      llvm::createSequentialMask(0, count, 0));
}

// The fences keep LLVM from merging neighbouring operations into f16 arithmetic.
Value* SingleFromHalfByF16c(Builder& builder, Value* half) {
  Value* single = builder.CreateFPExt(builder.CreateBitCast(half, Like(half, builder.getHalfTy())),
                                      Like(half, builder.getFloatTy()));
  return builder.CreateArithmeticFence(single, single->getType());
}

Value* HalfFromSingleByF16c(Builder& builder, Value* single) {
  Value* half = builder.CreateFPTrunc(builder.CreateArithmeticFence(single, single->getType()),
                                      Like(single, builder.getHalfTy()));
  return builder.CreateBitCast(half, Like(single, builder.getInt16Ty()));
}

Value* SingleFromHalf(Builder& builder, Value* half) {
  half = builder.CreateZExt(half, Like(half, builder.getInt32Ty()));
  Value* size = builder.CreateAnd(half, kHalfSign - 1);
  Value* shifted = builder.CreateShl(size, kHalfDroppedBits);
  Value* count = builder.CreateSIToFP(size, Like(half, builder.getFloatTy()));
  Value* bits =
      builder.CreateSelect(builder.CreateICmpULT(size, BitsLike(size, 0x400)),
                           Bits(builder, builder.CreateFMul(count, RealLike(count, 0x1p-24))),
                           builder.CreateAdd(shifted, BitsLike(size, kHalfRebias)));
  bits = builder.CreateSelect(builder.CreateICmpULT(size, BitsLike(size, kHalfInfinity)), bits,
                              builder.CreateOr(shifted, kSingleInfinity));
  return Single(builder,
                builder.CreateOr(bits, builder.CreateShl(builder.CreateAnd(half, kHalfSign), 16)));
}

Value* HalfFromSingle(Builder& builder, Value* single) {
  Value* size = Magnitude(builder, single);
  Value* bits = Bits(builder, size);
  // The last place of an f32 near 0.5 is 2^-24, as is that of a subnormal f16, so adding 0.5 does
  // the rounding.
  Value* subnormal = builder.CreateAnd(Bits(builder, builder.CreateFAdd(size, RealLike(size, 0.5))),
                                       kHalfSign - 1);
  Value* normal = ShiftRounding(builder, builder.CreateSub(bits, BitsLike(bits, kHalfRebias)),
                                kHalfDroppedBits);
  Value* half =
      builder.CreateSelect(builder.CreateFCmpOLT(size, RealLike(size, 0x1p-14)), subnormal, normal);
  half = builder.CreateSelect(builder.CreateFCmpOLT(size, RealLike(size, 0x1p16)), half,
                              BitsLike(half, kHalfInfinity));
  half = builder.CreateSelect(builder.CreateFCmpUNO(size, size), BitsLike(half, 0x7e00), half);
  Value* sign = builder.CreateAnd(builder.CreateLShr(Bits(builder, single), 16), kHalfSign);
  return builder.CreateTrunc(builder.CreateOr(half, sign), Like(single, builder.getInt16Ty()));
}

// The next two functions round an inexact value to its odd neighbour. Rounding that again, to a
// much narrower type, gives the same result as rounding the original value once.
Value* OddSingleFromDouble(Builder& builder, Value* real) {
  Value* single = builder.CreateFPTrunc(real, Like(real, builder.getFloatTy()));
  Value* back = builder.CreateFPExt(single, real->getType());
  Value* bits = Bits(builder, single);
  Value* grew = builder.CreateFCmpOGT(Magnitude(builder, back), Magnitude(builder, real));
  bits = builder.CreateSub(bits, builder.CreateZExt(grew, bits->getType()));
  Value* inexact = builder.CreateZExt(builder.CreateFCmpONE(back, real), bits->getType());
  return Single(builder, builder.CreateOr(bits, inexact));
}

Value* OddDoubleFromInteger(Builder& builder, Value* integer) {
  constexpr uint64_t kDropped = 0x7ff;
  llvm::Type* type = Like(integer, builder.getDoubleTy());
  Value* sticky =
      builder.CreateAdd(builder.CreateAnd(integer, kDropped), BitsLike(integer, kDropped));
  Value* odd = builder.CreateAnd(builder.CreateOr(integer, sticky), ~kDropped);
  Value* nearest = builder.CreateSIToFP(integer, type);
  Value* exact = builder.CreateFCmpOLT(Magnitude(builder, nearest), RealLike(nearest, 0x1p53));
  return builder.CreateSelect(exact, nearest, builder.CreateSIToFP(odd, type));
}

// A value of the form `round(unrounded) + offset`, where the offset is a small whole number. This
// is how a quantised model ends each layer.
struct Quantising {
  Value* unrounded;
  Value* offset;
};

std::optional<Quantising> MatchQuantising(Value* real) {
  namespace pattern = llvm::PatternMatch;
  Value* unrounded = nullptr;
  const auto rounded =
      pattern::m_Intrinsic<llvm::Intrinsic::roundeven>(pattern::m_Value(unrounded));
  if (!real->getType()->getScalarType()->isFloatTy()) return std::nullopt;
  if (pattern::match(real, rounded)) return Quantising{unrounded, RealLike(real, 0)};
  Value* offset = nullptr;
  if (!pattern::match(real, pattern::m_c_FAdd(rounded, pattern::m_Value(offset))))
    return std::nullopt;
  const Value* scalar = llvm::getSplatValue(offset);
  if (scalar == nullptr) scalar = offset;
  const auto* constant = llvm::dyn_cast<llvm::ConstantFP>(scalar);
  const bool small_whole =
      constant ? constant->getValue().isInteger() &&
                     std::abs(constant->getValue().convertToFloat()) < 0x1p16
               : llvm::isa<llvm::SIToFPInst, llvm::UIToFPInst>(scalar) &&
                     llvm::cast<llvm::CastInst>(scalar)->getSrcTy()->getScalarSizeInBits() <= 16;
  return small_whole ? std::optional(Quantising{unrounded, offset}) : std::nullopt;
}

// NaN becomes `low`.
Value* Clamp(Builder& builder, Value* x, Value* low, Value* high) {
  x = builder.CreateSelect(builder.CreateFCmpOGT(x, low), x, low);
  return builder.CreateSelect(builder.CreateFCmpOLT(x, high), x, high);
}

// Returns an i32 whose low 16 bits are those of the value, held between `low` and `high`. The last
// place of an f32 near 1.5 * 2^23 is 1, so one addition both rounds and converts.
Value* Quantise(Builder& builder, const Quantising& value, Value* low, Value* high) {
  Value* held = Clamp(builder, value.unrounded, builder.CreateFSub(low, value.offset),
                      builder.CreateFSub(high, value.offset));
  Value* whole = Bits(builder, builder.CreateFAdd(held, RealLike(held, 0x1.8p23)));
  return builder.CreateAdd(whole, builder.CreateFPToSI(value.offset, whole->getType()));
}

Value* Saturate(Builder& builder, Value* real, llvm::Type* type, bool is_signed) {
  const int width = static_cast<int>(type->getScalarSizeInBits());
  const int digits = is_signed ? width - 1 : width;
  const int precision = real->getType()->getFPMantissaWidth();
  const double end = std::ldexp(1, digits);
  Value* low = RealLike(real, is_signed ? -end : 0);
  Value* high = RealLike(real, end - std::ldexp(1, std::max(0, digits - precision)));

  // NaN is made 0 after the clamping, where AVX-512 does that by a mask.
  if (const std::optional<Quantising> value = MatchQuantising(real); value && width < 32) {
    Value* whole = Quantise(builder, *value, low, high);
    if (is_signed) {
      whole = builder.CreateSelect(builder.CreateFCmpORD(value->unrounded, value->unrounded), whole,
                                   BitsLike(whole, 0));
    }
    return builder.CreateTrunc(whole, type);
  }
  Value* x = Clamp(builder, real, low, high);
  if (is_signed) x = builder.CreateSelect(builder.CreateFCmpORD(real, real), x, RealLike(x, 0));
  if (width < 32) {
    return builder.CreateTrunc(builder.CreateFPToSI(x, Like(x, builder.getInt32Ty())), type);
  }
  Value* integer = is_signed ? builder.CreateFPToSI(x, type) : builder.CreateFPToUI(x, type);
  if (digits <= precision) return integer;
  return builder.CreateSelect(builder.CreateFCmpOGE(real, RealLike(real, end)),
                              BitsLike(integer, (uint64_t{1} << digits) - 1), integer);
}

}  // namespace

Value* OperationEmitter::Cast(Value* value, Type from, Type to) {
  if (from == to) return value;
  const bool f16c = target_.Has("f16c");
  if (from == Type::kBF16) return Cast(SingleFromBrain(builder_, value), Type::kF32, to);
  if (from == Type::kF16) {
    return Cast(f16c ? SingleFromHalfByF16c(builder_, value) : SingleFromHalf(builder_, value),
                Type::kF32, to);
  }
  if (to == Type::kF16 || to == Type::kBF16) {
    // Wide integers must reach bf16 with only one rounding. f16 needs no such care, because an
    // integer that an f32 cannot hold exactly is past the largest f16 anyway.
    if (to == Type::kBF16 && !IsFloat(from) && from != Type::kBool && SizeOf(from) >= 4) {
      value = from == Type::kI64 ? OddDoubleFromInteger(builder_, value)
                                 : Cast(value, from, Type::kF64);
      from = Type::kF64;
    }
    value =
        from == Type::kF64 ? OddSingleFromDouble(builder_, value) : Cast(value, from, Type::kF32);
    if (to == Type::kBF16) {
      return UsesBf16Instructions(target_) ? BrainFromSingleFlushing(builder_, value)
                                           : BrainFromSingle(builder_, value);
    }
    return f16c ? HalfFromSingleByF16c(builder_, value) : HalfFromSingle(builder_, value);
  }
  llvm::Type* type = Like(value, LlvmType(builder_.getContext(), to));
  if (IsFloat(from)) {
    return IsFloat(to) ? builder_.CreateFPCast(value, type)
                       : Saturate(builder_, value, type, IsSignedInteger(to));
  }
  if (!IsFloat(to)) return builder_.CreateIntCast(value, type, IsSignedInteger(from));
  return IsSignedInteger(from) ? builder_.CreateSIToFP(value, type)
                               : builder_.CreateUIToFP(value, type);
}

}  // namespace hone
