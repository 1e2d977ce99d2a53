// What CUDA and the PTX of hone's prelude give a kernel, for the host's compiler. Every kernel is
// compiled with this, so it stays small and leaves the work to the emulator.

#include "cuda_machine.h"

#define __device__ static
#define __forceinline__ inline
#define __global__
#define __shared__ static
#define __launch_bounds__(...)
#define threadIdx (machine->thread)
#define blockIdx (machine->block)
#define blockDim (machine->block_size)
#define gridDim (machine->grid_size)
#define __syncthreads machine->barrier
#define __trap machine->trap
#define commit_copies machine->commit

extern "C" {
#define UNARY(name) double name(double); float name##f(float);
UNARY(expm1) UNARY(log1p) UNARY(erfc) UNARY(atan)
UNARY(fabs) UNARY(exp) UNARY(log) UNARY(sqrt) UNARY(tanh) UNARY(erf) UNARY(sin) UNARY(cos)
UNARY(floor) UNARY(ceil) UNARY(rint)
#define BINARY(name) double name(double, double); float name##f(float, float);
BINARY(pow) BINARY(fmod)
double fma(double, double, double);
float fmaf(float, float, float);
}
static float __fmul_rn(float a, float b) { return a * b; }
static double __dmul_rn(double a, double b) { return a * b; }

static hone::emulation::Machine* machine;

template <typename To, typename From> static To bit_cast(From from) {
  return __builtin_bit_cast(To, from);
}
static float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
static unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
static float half_value(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
static unsigned short half_bits(float x) { return __builtin_bit_cast(unsigned short, _Float16(x)); }

static unsigned char* shared_memory() { return machine->shared; }
// The prelude's `load` lies between this and the kernel.
template <typename V> static V load_as(const void* from, bool wanted) {
  machine->count(__builtin_return_address(1), from, wanted ? sizeof(V) : 0, false);
  if (!wanted) return {};
  machine->check(from, sizeof(V), false);
  return *(const V*)from;
}
template <typename V> static void store(void* to, V vector, bool wanted = true) {
  machine->count(__builtin_return_address(0), to, wanted ? sizeof(V) : 0, true);
  if (!wanted) return;
  machine->check(to, sizeof(V), true);
  *(V*)to = vector;
}
template <int kBytes> static void copy_async(void* to, const void* from, bool wanted, bool present) {
  const char* site = (const char*)__builtin_return_address(0);
  machine->count(site - 1, from, wanted && present ? kBytes : 0, false);
  machine->count(site, to, wanted ? kBytes : 0, true);
  if (wanted) machine->copy(to, from, kBytes, present);
}
template <int kPending> static void await_copies() { machine->await(kPending); }

template <typename T> static T shuffle(T x, int lanes) {
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &x, sizeof x);
  machine->shuffle(&bits, lanes);
  __builtin_memcpy(&x, &bits, sizeof x);
  return x;
}
template <bool kTransposed, int N> static void load_matrices(unsigned (&r)[N], const void* row) {
  machine->count(__builtin_return_address(0), row, threadIdx.x % 32 < 8 * N ? 16 : 0, false);
  machine->load_matrices(r, N, kTransposed, row);
}

static void multiply(hone::emulation::Product product) { machine->multiply(&product); }
#define TYPES(a, b) hone::emulation::Element::a, hone::emulation::Element::b
#define WIDE(k, a, b, c0, c1, c2, c3, a0, a1, a2, a3, b0, b1) \
  multiply({16, 8, k, TYPES(a, b), {&c0, &c1, &c2, &c3}, {a0, a1, a2, a3}, {b0, b1}})
#define NARROW(a, b, c0, c1, a0, b0) multiply({8, 8, 16, TYPES(a, b), {&c0, &c1}, {a0}, {b0}})
#define mma_m16n8k16_f16(...) WIDE(16, kF16, kF16, __VA_ARGS__)
#define mma_m16n8k16_bf16(...) WIDE(16, kBF16, kBF16, __VA_ARGS__)
#define mma_m16n8k8_tf32(...) WIDE(8, kTF32, kTF32, __VA_ARGS__)
#define mma_m16n8k32_u8_i8(...) WIDE(32, kU8, kI8, __VA_ARGS__)
#define mma_m16n8k32_i8(...) WIDE(32, kI8, kI8, __VA_ARGS__)
#define mma_m16n8k32_u8(...) WIDE(32, kU8, kU8, __VA_ARGS__)
#define mma_m8n8k16_u8_i8(...) NARROW(kU8, kI8, __VA_ARGS__)
#define mma_m8n8k16_i8(...) NARROW(kI8, kI8, __VA_ARGS__)
#define mma_m8n8k16_u8(...) NARROW(kU8, kU8, __VA_ARGS__)
#define mma_m16n8k8_f16(c0, c1, c2, c3, a0, a1, b0) \
  WIDE(8, kF16, kF16, c0, c1, c2, c3, a0, a1, 0, 0, b0, 0)

// Calls a kernel with the pointers that it takes.
template <typename... Given> static void call_with(void (*kernel)(Given...), void* const* pointers) {
  int next = 0;
  struct Call {
    Call(void (*kernel)(Given...), Given... given) { kernel(given...); }
  } in_order{kernel, (Given)pointers[next++]...};
}
