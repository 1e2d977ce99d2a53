// What a user's own CUDA kernel most often takes from CUDA, for the host's compiler. Threads take
// turns only at barriers and shuffles, so plain operations are atomic.
#include <assert.h>
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>

#include "cuda_machine.h"
#define __host__
#define __device__
#define __constant__
#define __forceinline__ inline
#define __global__
#define __shared__ static
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define threadIdx (machine->thread)
#define blockIdx (machine->block)
#define blockDim (machine->block_size)
#define gridDim (machine->grid_size)
#define warpSize 32
#define __syncthreads machine->barrier
#define __threadfence()
#define __threadfence_block()
#define __trap machine->trap
static hone::emulation::Machine* machine;
alignas(128) static unsigned char hone_dynamic_shared[227 << 10];

#define VECTORS(name, T) \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; }; \
  struct name##3 { T x, y, z; }; \
  struct alignas(sizeof(T) > 4 ? 16 : 4 * sizeof(T)) name##4 { T x, y, z, w; }; \
  static name##2 make_##name##2(T x, T y) { return {x, y}; } \
  static name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; } \
  static name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(float, float) VECTORS(double, double) VECTORS(int, int) VECTORS(uint, unsigned)
VECTORS(uchar, unsigned char)
#undef VECTORS

using __half = _Float16;
using half = _Float16;
static float __half2float(half x) { return x; }
static half __float2half(float x) { return half(x); }
static half __float2half_rn(float x) { return half(x); }
static half __hadd(half a, half b) { return a + b; }
static half __hmul(half a, half b) { return a * b; }

template <typename A, typename B> static auto min(A a, B b) -> decltype(a + b) { return b < a ? b : a; }
template <typename A, typename B> static auto max(A a, B b) -> decltype(a + b) { return a < b ? b : a; }
template <typename T> static T __ldg(const T* from) { return *from; }
static float rsqrtf(float x) { return 1 / sqrtf(x); }
static float __fdividef(float a, float b) { return a / b; }
static float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
static float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
static int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
#define __expf expf
#define __logf logf
#define __popc __builtin_popcount

#define ATOMIC(name, result) \
  template <typename T, typename V> static T name(T* at, V given) { \
    const T old = *at, value = given; \
    *at = result; \
    return old; \
  }
ATOMIC(atomicAdd, old + value) ATOMIC(atomicSub, old - value) ATOMIC(atomicExch, value)
ATOMIC(atomicMin, min(old, value)) ATOMIC(atomicMax, max(old, value)) ATOMIC(atomicOr, old | value)
#undef ATOMIC

static int hone_lane() {
  return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32;
}
template <typename T> static T hone_from_lane(T x, int lane) {
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &x, sizeof x);
  machine->shuffle(&bits, lane ^ hone_lane());
  __builtin_memcpy(&x, &bits, sizeof x);
  return x;
}
template <typename T> static T __shfl_sync(unsigned, T x, int lane, int width = 32) {
  return hone_from_lane(x, hone_lane() / width * width + lane % width);
}
template <typename T> static T __shfl_xor_sync(unsigned, T x, int lanes, int = 32) {
  return hone_from_lane(x, hone_lane() ^ lanes);
}
template <typename T> static T __shfl_down_sync(unsigned, T x, int by, int width = 32) {
  return hone_from_lane(x, hone_lane() + (hone_lane() % width + by < width ? by : 0));
}
template <typename T> static T __shfl_up_sync(unsigned, T x, int by, int width = 32) {
  return hone_from_lane(x, hone_lane() - (hone_lane() % width >= by ? by : 0));
}
static void __syncwarp(unsigned = 0) { hone_from_lane(0, hone_lane()); }

// Calls a kernel with the pointers that it takes.
template <typename... Given> static void call_with(void (*kernel)(Given...), void* const* pointers) {
  int next = 0;
  struct Call {
    Call(void (*kernel)(Given...), Given... given) { kernel(given...); }
  } in_order{kernel, (Given)pointers[next++]...};
}
