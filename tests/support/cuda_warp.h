#pragma once

#include <array>

#include "tests/support/cuda_machine.h"

// The instructions that a whole warp carries out together, from the formulas in NVIDIA's PTX
// manual. They share nothing with the generator.
namespace hone::emulation {

inline constexpr int kLanes = 32;

struct MatrixLoad {
  unsigned* words;
  int count;
  bool transposed;
  const void* row;
};

void LoadMatrices(const std::array<MatrixLoad*, kLanes>& lanes);
void Multiply(const std::array<Product*, kLanes>& lanes);

}  // namespace hone::emulation
