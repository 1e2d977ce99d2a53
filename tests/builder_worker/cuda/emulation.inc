// Enough of CUDA to run generated source on the host. Warps run one after another, and a warp's
// lanes are coroutines that take turns at each instruction that they share. It includes no header
// of the generator's, and follows the PTX manual's formulas for each register.

#include <ucontext.h>

#define __device__ static
#define __forceinline__ inline
#define __global__
#define __launch_bounds__(threads)

extern "C" {
#define UNARY(name) double name(double); float name##f(float);
UNARY(fabs) UNARY(exp) UNARY(log) UNARY(sqrt) UNARY(tanh) UNARY(erf) UNARY(sin) UNARY(cos)
UNARY(floor) UNARY(ceil) UNARY(rint)
double pow(double, double);
float powf(float, float);
}

static struct { unsigned x; } blockIdx, threadIdx;

static float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
static unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
static float half_value(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
static unsigned short half_bits(float x) { return __builtin_bit_cast(unsigned short, _Float16(x)); }

static ucontext_t scheduler, lanes[32];
static int arrived;

static void WaitForWarp() {
  ++arrived;
  swapcontext(&lanes[threadIdx.x % 32], &scheduler);
}

static void Launch(void (*kernel)(), unsigned blocks, unsigned threads) {
  static char stacks[32][1 << 18];
  for (blockIdx.x = blocks; blockIdx.x-- > 0;) {
    for (unsigned first = 0; first < threads; first += 32) {
      const unsigned count = threads - first < 32 ? threads - first : 32;
      for (unsigned lane = 0; lane < count; ++lane) {
        getcontext(&lanes[lane]);
        lanes[lane].uc_stack = {stacks[lane], 0, sizeof stacks[lane]};
        lanes[lane].uc_link = &scheduler;
        makecontext(&lanes[lane], kernel, 0);
      }
      do {
        arrived = 0;
        for (unsigned lane = 0; lane < count; ++lane) {
          threadIdx.x = first + lane;
          swapcontext(&scheduler, &lanes[lane]);
        }
        if (arrived != 0 && arrived != 32) __builtin_trap();  // The lanes parted ways.
      } while (arrived != 0);
    }
  }
}

struct f16;

template <typename Half = f16>
static void mma_m16n8k16_f16(float& c0, float& c1, float& c2, float& c3, const Half (&a)[8],
                             const Half (&b)[4]) {
  static float left[16][16], right[16][8];
  const int group = threadIdx.x % 32 >> 2, member = threadIdx.x % 4;
  for (int i = 0; i < 8; ++i) {
    const int row = i < 2 || (i >= 4 && i < 6) ? group : group + 8;
    left[row][member * 2 + (i & 1) + (i < 4 ? 0 : 8)] = half_value(a[i].bits);
  }
  for (int i = 0; i < 4; ++i) {
    right[member * 2 + (i & 1) + (i < 2 ? 0 : 8)][group] = half_value(b[i].bits);
  }
  WaitForWarp();
  float* c[] = {&c0, &c1, &c2, &c3};
  for (int i = 0; i < 4; ++i) {
    const int row = i < 2 ? group : group + 8, column = member * 2 + (i & 1);
    for (int k = 0; k < 16; ++k) *c[i] += left[row][k] * right[k][column];
  }
  WaitForWarp();
}

// The start of hone::KernelCall.
static const struct Call { char** tensors; char* constants; char* scratch; }* call;
