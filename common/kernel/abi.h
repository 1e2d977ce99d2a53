#pragma once

#include <cstdint>

namespace hone {

// Calls task(closure, worker) once for each worker from 0 to workers - 1, on any threads, and
// returns when all have. Tasks never wait for each other, so running them in turn is correct too.
using ParallelFor = void (*)(void (*task)(void* closure, int32_t worker), void* closure,
                             int32_t workers);

enum class SortKey : uint8_t { kF32, kF64, kI32, kI64 };

// Stores in `order` the positions of the `count` least of `length` keys, the least first. NaNs come
// last, and equal keys keep their order. `count` is from 1 to `length`, and `key` is a SortKey.
using SortFunction = void (*)(const void* keys, int32_t key, int64_t length, int32_t* order,
                              int64_t count, void* work);

// A sort holds at most this many keys at a time.
constexpr int64_t SortCapacity(int64_t length, int64_t count) {
  const int64_t ample = (2 * count) + 64;
  return ample < length ? ample : length;
}

// Returns how large a sort's `work` must be. It is aligned to 16 bytes.
constexpr int64_t SortWorkBytes(int64_t key_bytes, int64_t length, int64_t count) {
  return 4 * key_bytes * SortCapacity(length, count);
}

// KernelCall::constants and KernelCall::scratch are aligned to this many bytes.
inline constexpr int64_t kKernelAlignment = 64;

inline constexpr int kMaxSizes = 256;

// The argument of a kernel's two functions. A kernel owns no memory and keeps no state. `prepare`
// reads the const tensors and fills `constants`. `run` reads the inputs and `constants`, never the
// const tensors, and writes the outputs. Both may use `scratch`, whose contents matter neither
// before nor after a call.
struct KernelCall {
  // This array is indexed by TensorId. Entries that the function does not use, such as those of
  // intermediates, are ignored.
  void* const* tensors;
  void* constants;
  void* scratch;
  ParallelFor parallel_for;
  const int64_t* sizes;  // Only `run` reads these, which are within their ranges.
  SortFunction sort;
};

using KernelFunction = void (*)(const KernelCall* call);

}  // namespace hone
