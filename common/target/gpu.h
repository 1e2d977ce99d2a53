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
// One thread loads or stores at most this much at once.
inline constexpr int kWidestAccessBytes = 16;
// An asynchronous copy moves at least this much.
inline constexpr int kLeastAsynchronousBytes = 4;
// Global memory is read and written in aligned sectors of this size.
inline constexpr int kSectorBytes = 32;

// Describes a GPU, as far as its target does.
struct Gpu {
  int capability;
  // These are limits. A block must opt in to get all of its shared memory.
  int block_shared_kib;
  int multiprocessor_shared_kib;
  int resident_threads;  // This and the next are for one multiprocessor.
  int resident_blocks;
  // These sizes and speeds are those of a typical card, where the target does not give them.
  int multiprocessors;
  int l2_mib;
  double memory_bytes_per_cycle;  // The fields from here on are for each multiprocessor.
  int f32_lanes;
  int f64_lanes;
  int f16_products_per_cycle;  // This is the rate of mma.sync with f32 accumulators.

  // Returns whether it copies from global to shared memory without going through registers.
  bool CopiesAsynchronously() const { return capability >= 80; }
};

Gpu GpuOf(const Target& target);

}  // namespace hone
