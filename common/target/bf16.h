#pragma once

#include "common/target/target.h"

namespace hone {

// Returns whether kernels for this target use a CPU's bf16 instructions, which flush subnormal
// numbers to zero. The CPU must have them, and the level of arithmetic must allow them.
inline bool UsesBf16Instructions(const Target& target) {
  return target.math == Math::kBf16 && target.Has("avx512bf16") && target.Has("avx512vl");
}

}  // namespace hone
