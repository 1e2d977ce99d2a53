#pragma once

#include <cstdint>

#include "common/target/target.h"

namespace hone {

// These hold for every GPU.
inline constexpr int kWarpSize = 32;
inline constexpr int kMaxBlockThreads = 1024;
inline constexpr int64_t kMaxBlocks = (int64_t{1} << 31) - 1;
inline constexpr int kMaxThreadRegisters = 255;
inline constexpr int kMultiprocessorRegisters = 1 << 16;
inline constexpr int kWidestAccessBytes = 16;  // Of one thread's load or store.

// A GPU, as far as its target tells.
struct Gpu {
  int capability;
  // Limits. A block's shared memory is what it may opt in to.
  int block_shared_kib;
  int multiprocessor_shared_kib;
  int resident_threads;  // On one multiprocessor, as the next is.
  int resident_blocks;
  // Sizes and speeds, of a typical card where the target does not say.
  int multiprocessors;
  int l2_mib;
  double memory_bytes_per_cycle;  // All from here on are for each multiprocessor.
  int f32_lanes;
  int f64_lanes;
  int f16_products_per_cycle;  // By mma.sync, with f32 accumulators.

  // Whether it copies from global to shared memory without going through registers.
  bool CopiesAsynchronously() const { return capability >= 80; }
};

Gpu GpuOf(const Target& target);

}  // namespace hone
