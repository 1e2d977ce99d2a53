// Kernels written by hand: right ones, and one with each fault that a runner must catch.

#include <fcntl.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <xmmintrin.h>

// As in common/kernel/abi.h.
typedef struct {
  void* const* tensors;
  float* constants;
  float* scratch;
  void (*parallel_for)(void (*task)(void*, int32_t), void* closure, int32_t workers);
  const int64_t* sizes;
} Call;

// const W: f32[N], input X: f32[N], output Y[i:N] = max(X[i] * W[i], 0). The constants and the
// scratch hold N floats each.
enum { kN = 1000 };

static float* X(const Call* call) { return call->tensors[1]; }
static float* Y(const Call* call) { return call->tensors[2]; }

static void Gate(const Call* call, int begin, int end) {
  for (int i = begin; i < end; ++i) {
    const float product = X(call)[i] * call->constants[i];
    Y(call)[i] = product < 0 ? 0 : product;
  }
}

static void CopyWeights(const Call* call) {
  memcpy(call->constants, call->tensors[0], kN * sizeof(float));
}

#define GATE(name)                                             \
  void name##_prepare(const Call* call) { CopyWeights(call); } \
  void name##_run(const Call* call)

// A right kernel that then does something else.
#define GATE_AND(name, statement) \
  GATE(name) {                    \
    Gate(call, 0, kN);            \
    statement;                    \
  }

GATE(plain) { Gate(call, 0, kN); }

static void GateHalf(void* call, int32_t half) { Gate(call, half * kN / 2, (half + 1) * kN / 2); }
GATE(parallel) { call->parallel_for(GateHalf, (void*)call, 2); }

GATE(slow) {
  for (int repeat = 0; repeat < 300; ++repeat) Gate(call, 0, kN);
}

static void Hang(void) {
  for (;;) _mm_pause();
}
static int Recurse(volatile const char* caller) {
  volatile char frame[1024] = {*caller};
  return frame[1] == 0 ? Recurse(frame) + frame[0] : 0;
}

GATE_AND(traps, __builtin_trap())
GATE_AND(aborts, abort())
GATE_AND(overflows_stack, Recurse(""))
GATE_AND(reads_const_tensor, Y(call)[0] = *(float*)call->tensors[0])
GATE_AND(hangs, Hang())
GATE_AND(writes_before_output, Y(call)[-1] = 0)
GATE_AND(writes_after_output, Y(call)[kN] = 0)
GATE_AND(writes_far_after_output, Y(call)[100 * kN] = 0)
GATE_AND(writes_before_scratch, call->scratch[-1] = 0)
GATE_AND(writes_after_scratch, call->scratch[kN] = 0)
GATE_AND(writes_input, X(call)[5] = 0)
GATE_AND(writes_constants, call->constants[5] = 0)
GATE_AND(reads_after_input, call->scratch[0] = X(call)[kN])
GATE_AND(one_wrong_value, Y(call)[617] += 1e-4F)
GATE_AND(uses_old_scratch, Y(call)[617] += 0 * call->scratch[3])
GATE_AND(opens_file, open("/dev/null", O_RDONLY))
GATE_AND(opens_socket, socket(AF_UNIX, SOCK_STREAM, 0))

GATE(skips_an_element) {
  Gate(call, 0, 617);
  Gate(call, 618, kN);
}

// A comparison drops the NaN that is one of the poisons.
GATE(uses_old_output) {
  const float old = Y(call)[617];
  Gate(call, 0, kN);
  if (old > Y(call)[617]) Y(call)[617] = old;
}

GATE(loses_nan) {
  for (int i = 0; i < kN; ++i) {
    const float product = X(call)[i] * call->constants[i];
    Y(call)[i] = product > 0 ? product : 0;
  }
}

GATE(needs_alignment) {
  for (int i = 0; i < kN; i += 4) {
    const __m128 product = _mm_mul_ps(_mm_load_ps(X(call) + i), _mm_load_ps(call->constants + i));
    _mm_store_ps(Y(call) + i, _mm_max_ps(_mm_setzero_ps(), product));
  }
}

// NOLINTBEGIN(readability-identifier-naming): the ABI names these.
void prepares_too_much_prepare(const Call* call) {
  CopyWeights(call);
  call->constants[kN] = 0;
}
void prepares_too_much_run(const Call* call) { Gate(call, 0, kN); }
// NOLINTEND(readability-identifier-naming)

// The sum of the first input or of its squares, in `lanes` running sums and without one term.
static float Sum(const Call* call, int count, int squares, int lanes, int dropped) {
  const float* x = call->tensors[0];
  float total = 0;
  for (int lane = 0; lane < lanes; ++lane) {
    float sum = 0;
    for (int i = lane; i < count; i += lanes) {
      if (i != dropped) sum += squares ? x[i] * x[i] : x[i];
    }
    total += sum;
  }
  return total;
}

#define SCALAR(name, output, value)                     \
  void name##_prepare(const Call* call) { (void)call; } \
  void name##_run(const Call* call) { *(float*)call->tensors[output] = (value); }

// For the built-in workloads edge/scalar_sum and norm.
enum { kSumTerms = 37 * 1009 * 3, kNormTerms = 256 * 256 };
SCALAR(sum_in_order, 1, Sum(call, kSumTerms, 0, 1, -1))
SCALAR(sum_by_lanes, 1, Sum(call, kSumTerms, 0, 8, -1))
SCALAR(sum_drops_term, 1, Sum(call, kSumTerms, 0, 8, kSumTerms - 1))
SCALAR(norm_in_order, 2, sqrtf(Sum(call, kNormTerms, 1, 1, -1)))
SCALAR(norm_by_lanes, 2, sqrtf(Sum(call, kNormTerms, 1, 8, -1)))
SCALAR(norm_drops_term, 2, sqrtf(Sum(call, kNormTerms, 1, 8, 40000)))

// input X: f32[1], output Y[] = log(X[0] - P).
SCALAR(log_of_x, 1, logf(*(const float*)call->tensors[0]))
SCALAR(log_of_x_less_100, 1, logf(*(const float*)call->tensors[0] - 100))

// Kernels of 16 rows of 32 floats, which are right on numbers of ordinary size.
enum { kRows = 16, kColumns = 32 };

#define ROWS(name, output, statement)                                   \
  void name##_prepare(const Call* call) { (void)call; }                 \
  void name##_run(const Call* call) {                                   \
    for (int row = 0; row < kRows; ++row) {                             \
      const float* x = (const float*)call->tensors[0] + row * kColumns; \
      float* y = (float*)call->tensors[output] + row * kColumns;        \
      statement;                                                        \
    }                                                                   \
  }

// Y = X / sum(X), by a division or by a reciprocal.
static void Normalize(const float* x, float* y, int by_reciprocal) {
  float total = 0;
  for (int j = 0; j < kColumns; ++j) total += x[j];
  for (int j = 0; j < kColumns; ++j) y[j] = by_reciprocal ? x[j] * (1 / total) : x[j] / total;
}
ROWS(divides, 2, Normalize(x, y, 0))
ROWS(takes_reciprocal, 2, Normalize(x, y, 1))

static void NormalizeExp(const float* x, float* y, int by_reciprocal) {
  for (int j = 0; j < kColumns; ++j) y[j] = expf(x[j]);
  Normalize(y, y, by_reciprocal);
}
ROWS(exp_divides, 3, NormalizeExp(x, y, 0))
ROWS(exp_takes_reciprocal, 3, NormalizeExp(x, y, 1))

// A softmax of 0.3 times the dot products of a row with the 32 rows of `keys`. The fused one takes
// the maximum of the rounded products, and subtracts it from the unrounded ones.
static void Attend(const float* x, const float* keys, float* y, int fused) {
  float peak = -INFINITY;
  for (int j = 0; j < kColumns; ++j) {
    y[j] = 0;
    for (int k = 0; k < kColumns; ++k) y[j] += x[k] * keys[j * kColumns + k];
    if (y[j] * 0.3F > peak || isnan(y[j])) peak = y[j] * 0.3F;
  }
  for (int j = 0; j < kColumns; ++j) y[j] = fused ? fmaf(y[j], 0.3F, -peak) : y[j] * 0.3F - peak;
  NormalizeExp(y, y, 0);
}
ROWS(softmax_rounds, 7, Attend(x, call->tensors[1], y, 0))
ROWS(softmax_fuses, 7, Attend(x, call->tensors[1], y, 1))

// param L in 0..1000, input X: f32[L], output Y[i:L] = 2 * X[i].
#define DOUBLES(name, count)                                                   \
  void name##_prepare(const Call* call) { (void)call; }                        \
  void name##_run(const Call* call) {                                          \
    const int64_t length = call->sizes[0];                                     \
    for (int64_t i = 0; i < (count); ++i) {                                    \
      ((float*)call->tensors[1])[i] = 2 * ((const float*)call->tensors[0])[i]; \
    }                                                                          \
  }
DOUBLES(doubles, length)
DOUBLES(short_at_one_remainder, length - (length % 48 == 37))
DOUBLES(long_at_one_remainder, length + (length % 16 == 5))
DOUBLES(short_at_the_top, length - (length == 1000))
DOUBLES(writes_when_empty, length + (length == 0))
