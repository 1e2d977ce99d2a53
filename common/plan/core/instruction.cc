#include "common/plan/core/instruction.h"

#include <algorithm>

#include "common/target/bf16.h"
#include "common/target/gpu.h"

namespace hone {
namespace {

using enum Type;

// Describes a warp's mma.sync, which multiplies a `rows` by `depth` matrix with a `depth` by 8 one.
constexpr Instruction Mma(std::string_view name, Type accumulator, std::array<Type, 2> operands,
                          int rows, int depth, int capability) {
  return {.name = name,
          .device = Device::kCuda,
          .accumulator = accumulator,
          .operands = operands,
          .depth = depth,
          .threads = kWarpSize,
          .rows = rows,
          .columns = 8,
          .capability = capability};
}

constexpr Instruction kInstructions[] = {
    {.name = "dot4_u8_i8",
     .device = Device::kCpu,
     .features = {"avx512vnni", "avxvnni"},
     .accumulator = kI32,
     .operands = {kU8, kI8},
     .depth = 4},
    // Each half of an accumulator takes 16 products, and 16 * 15 * 128 is below 2^15.
    {.name = "dot4_u4_i8",
     .device = Device::kCpu,
     .features = {"sse4.2"},
     .accumulator = kI32,
     .operands = {kU8, kI8},
     .depth = 4,
     .accumulates = false,
     .latency = 1,
     .first_bits = 4,
     .most_terms = 32},
    {.name = "dot2_i16",
     .device = Device::kCpu,
     .accumulator = kI32,
     .operands = {kI16, kI16},
     .depth = 2,
     .accumulates = false,
     .latency = 1},
    {.name = "dot2_bf16",
     .device = Device::kCpu,
     .features = {"avx512bf16"},
     .accumulator = kF32,
     .operands = {kBF16, kBF16},
     .depth = 2,
     .latency = 6,
     .flushes_subnormals = true},
    Mma("mma_m16n8k32_u8_i8", kI32, {kU8, kI8}, 16, 32, 80),
    Mma("mma_m16n8k32_i8", kI32, {kI8, kI8}, 16, 32, 80),
    Mma("mma_m16n8k32_u8", kI32, {kU8, kU8}, 16, 32, 80),
    Mma("mma_m16n8k16_f16", kF32, {kF16, kF16}, 16, 16, 80),
    Mma("mma_m16n8k16_bf16", kF32, {kBF16, kBF16}, 16, 16, 80),
    Mma("mma_m8n8k16_u8_i8", kI32, {kU8, kI8}, 8, 16, 75),
    Mma("mma_m8n8k16_i8", kI32, {kI8, kI8}, 8, 16, 75),
    Mma("mma_m8n8k16_u8", kI32, {kU8, kU8}, 8, 16, 75),
    Mma("mma_m16n8k8_f16", kF32, {kF16, kF16}, 16, 8, 75),
    Mma("mma_m16n8k8_tf32", kF32, {kTF32, kTF32}, 16, 8, 80),
};

// Returns whether the value is masked to its lowest `bits` bits, or to fewer.
bool IsMasked(const Value& value, int bits) {
  return value->Is(Op::kAnd) && std::ranges::any_of(value->operands, [&](const Value& mask) {
           return mask->kind == ValueNode::Kind::kConstant && mask->integer >> bits == 0;
         });
}

// Returns the factor as a value of `type`, or null if that conversion could change it. If `bits` is
// not 0, the factor must also be known to have only so many.
Value Narrowed(Value factor, Type type, int bits = 0) {
  while (factor->Is(Op::kCast) && Holds(factor->type, factor->operands[0]->type)) {
    factor = factor->operands[0];
  }
  const bool zero = SameConstant(factor, MakeConstant(factor->type, 0));
  const bool fits = bits == 0 ? Holds(type, factor->type) : IsMasked(factor, bits);
  return zero || fits ? MakeCast(type, factor) : nullptr;
}

}  // namespace

bool Instruction::RunsOn(const Target& target) const {
  return device == target.device && ComputeCapability(target.model).value_or(0) >= capability &&
         (features[0].empty() || target.Has(features[0]) || target.Has(features[1])) &&
         (!flushes_subnormals || UsesBf16Instructions(target));
}

double Instruction::Cost(const Target& target) const {
  // The addition that follows can often run on another port.
  if (!accumulates) return 1.4;
  // AMD's cores issue a product of bf16 pairs as often as a multiply-add, and Intel's half as
  // often.
  return IsFloat(accumulator) && !target.model.starts_with("znver") ? 2 : 1;
}

std::span<const Instruction> Instructions() { return kInstructions; }

std::optional<std::array<Value, 2>> MatchFactors(const Instruction& instruction,
                                                 const Value& term) {
  if (!term->Is(Op::kMul) || term->type != instruction.accumulator) return std::nullopt;
  for (const int first : {0, 1}) {
    std::array<Value, 2> factors = {
        Narrowed(term->operands[first], instruction.operands[0], instruction.first_bits),
        Narrowed(term->operands[1 - first], instruction.operands[1])};
    if (factors[0] && factors[1]) return factors;
  }
  return std::nullopt;
}

}  // namespace hone
