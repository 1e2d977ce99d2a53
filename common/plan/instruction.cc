#include "common/plan/instruction.h"

namespace hone {
namespace {

// clang-format off
constexpr Instruction kInstructions[] = {
    {"dot4_u8_i8", Device::kCpu, {"avx512vnni", "avxvnni"}, Type::kI32, {Type::kU8,  Type::kI8},  4},
    {"dot2_i16",   Device::kCpu, {},                        Type::kI32, {Type::kI16, Type::kI16}, 2},
    {"mma_m16n8k32_u8_i8", Device::kCuda, {}, Type::kI32, {Type::kU8,   Type::kI8},   32, 16, 8, 80},
    {"mma_m16n8k32_i8",    Device::kCuda, {}, Type::kI32, {Type::kI8,   Type::kI8},   32, 16, 8, 80},
    {"mma_m16n8k32_u8",    Device::kCuda, {}, Type::kI32, {Type::kU8,   Type::kU8},   32, 16, 8, 80},
    {"mma_m16n8k16_f16",   Device::kCuda, {}, Type::kF32, {Type::kF16,  Type::kF16},  16, 16, 8, 80},
    {"mma_m16n8k16_bf16",  Device::kCuda, {}, Type::kF32, {Type::kBF16, Type::kBF16}, 16, 16, 8, 80},
    {"mma_m8n8k16_u8_i8",  Device::kCuda, {}, Type::kI32, {Type::kU8,   Type::kI8},   16,  8, 8, 75},
    {"mma_m8n8k16_i8",     Device::kCuda, {}, Type::kI32, {Type::kI8,   Type::kI8},   16,  8, 8, 75},
    {"mma_m8n8k16_u8",     Device::kCuda, {}, Type::kI32, {Type::kU8,   Type::kU8},   16,  8, 8, 75},
    {"mma_m16n8k8_f16",    Device::kCuda, {}, Type::kF32, {Type::kF16,  Type::kF16},   8, 16, 8, 75},
};
// clang-format on

// The factor as a value of `type`, or null if that could change it.
Value Narrowed(Value factor, Type type) {
  while (factor->Is(Op::kCast) && Holds(factor->type, factor->operands[0]->type)) {
    factor = factor->operands[0];
  }
  const bool zero = SameConstant(factor, MakeConstant(factor->type, 0));
  return zero || Holds(type, factor->type) ? MakeCast(type, factor) : nullptr;
}

}  // namespace

bool Instruction::RunsOn(const Target& target) const {
  return device == target.device && ComputeCapability(target.model).value_or(0) >= capability &&
         (features[0].empty() || target.Has(features[0]) || target.Has(features[1]));
}

std::span<const Instruction> Instructions() { return kInstructions; }

std::optional<std::array<Value, 2>> MatchFactors(const Instruction& instruction,
                                                 const Value& term) {
  if (!term->Is(Op::kMul) || term->type != instruction.accumulator) return std::nullopt;
  for (const int first : {0, 1}) {
    std::array<Value, 2> factors = {Narrowed(term->operands[first], instruction.operands[0]),
                                    Narrowed(term->operands[1 - first], instruction.operands[1])};
    if (factors[0] && factors[1]) return factors;
  }
  return std::nullopt;
}

}  // namespace hone
