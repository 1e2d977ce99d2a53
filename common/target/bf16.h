#pragma once

#include "common/target/target.h"

namespace hone {

// Returns whether kernels for this target use a CPU's bf16 instructions, which flush subnormal
// numbers to zero. The CPU must have them, and the level of arithmetic must allow them.
inline bool UsesBf16Instructions(const Target& target) {
  return target.math == Math::kBf16 && target.Has("avx512bf16") && target.Has("avx512vl");
}

// Returns whether kernels for this target may multiply on tensor cores in the type that `level`
// names, which is tf32 or bf16. A GPU has both from sm_80 on.
inline bool UsesTensorCoresOf(Math level, const Target& target) {
  return target.math >= level && target.device == Device::kCuda &&
         ComputeCapability(target.model).value_or(0) >= 80;
}

// Returns whether kernels for this target gain by rounding the factors of products to bf16.
inline bool MultipliesInBf16(const Target& target) {
  return UsesBf16Instructions(target) || UsesTensorCoresOf(Math::kBf16, target);
}

}  // namespace hone
