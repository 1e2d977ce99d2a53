#include "runner_agent/cpu/limits.h"

#include <immintrin.h>

#include <algorithm>
#include <cstring>
#include <limits>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "absl/time/clock.h"
#include "common/base/arithmetic.h"
#include "common/runtime/runtime.h"

namespace hone {
namespace {

constexpr int kChains = 12;  // This exceeds the number of FMA units times their latency.
constexpr int64_t kChainSteps = 100'000;
constexpr int64_t kBytesAtOnce = 512;
constexpr int64_t kBytesOfARound = 16 << 20;
constexpr int64_t kBeyondCaches = 256 << 20;

// The loops are written for each width of vector, since a function has one instruction set. An
// empty assembly statement makes the compiler produce a value, and forget what it is.
#define HONE_LIMIT_LOOPS(name, features, Vector, multiply_add)                             \
  __attribute__((target(features))) void MultiplyAdd##name() {                             \
    Vector sums[kChains] = {};                                                             \
    Vector factor = {};                                                                    \
    asm volatile("" : "+v"(factor));                                                       \
    for (int64_t step = 0; step < kChainSteps; ++step) {                                   \
      _Pragma("GCC unroll 12") for (Vector & chain : sums) {                               \
        Vector sum = multiply_add(chain, factor, factor);                                  \
        asm volatile("" : "+v"(sum));                                                      \
        chain = sum;                                                                       \
      }                                                                                    \
    }                                                                                      \
  }                                                                                        \
  __attribute__((target(features))) void Read##name(const char* at, const char* end) {     \
    for (; at < end; at += kBytesAtOnce) {                                                 \
      _Pragma("GCC unroll 32") for (size_t i = 0; i < kBytesAtOnce; i += sizeof(Vector)) { \
        asm volatile("" : : "v"(*reinterpret_cast<const Vector*>(at + i)));                \
      }                                                                                    \
    }                                                                                      \
  }

__m128 MultiplyThenAdd(__m128 a, __m128 b, __m128 c) { return (a * b) + c; }

HONE_LIMIT_LOOPS(16, "sse2", __m128, MultiplyThenAdd)
HONE_LIMIT_LOOPS(32, "avx,fma", __m256, _mm256_fmadd_ps)
HONE_LIMIT_LOOPS(64, "avx512f", __m512, _mm512_fmadd_ps)

struct LimitLoops {
  int lanes;
  void (*multiply_add)();
  void (*read)(const char* begin, const char* end);
};

LimitLoops WidestLoops(const Target& target) {
  if (target.Has("avx512f")) return {16, MultiplyAdd64, Read64};
  if (target.Has("fma")) return {8, MultiplyAdd32, Read32};
  return {4, MultiplyAdd16, Read16};
}

using ThreadWork = absl::FunctionRef<void(int thread)>;

void OnThreads(int threads, ThreadWork work) {
  HoneV1ParallelFor(
      [](void* closure, int32_t thread) { (*static_cast<ThreadWork*>(closure))(thread); }, &work,
      threads);
}

// Returns the least time of several rounds, since a peak is reached only when nothing interferes.
double LeastSeconds(int threads, ThreadWork work) {
  double least = std::numeric_limits<double>::infinity();
  const absl::Time end = absl::Now() + absl::Milliseconds(10);
  for (int round = 0; round < 3 || absl::Now() < end; ++round) {
    const absl::Time start = absl::Now();
    OnThreads(threads, work);
    least = std::min(least, absl::ToDoubleSeconds(absl::Now() - start));
  }
  return least;
}

double BytesPerSecond(const LimitLoops& loops, int threads, int64_t bytes) {
  const int64_t share = CeilDiv(bytes, threads * kBytesAtOnce) * kBytesAtOnce;
  const int64_t total = share * threads;
  char* const memory = static_cast<char*>(HoneV1Allocate(total));
  if (memory == nullptr) return 0;
  const absl::Cleanup release = [&] { HoneV1Free(memory, total); };
  // The memory is written first, since pages that were never written all map to one page of zeros.
  OnThreads(threads, [&](int thread) { std::memset(memory + (thread * share), 1, share); });
  const int64_t passes = CeilDiv(kBytesOfARound, share);
  return static_cast<double>(passes * total) / LeastSeconds(threads, [&](int thread) {
           const char* const begin = memory + (thread * share);
           for (int64_t pass = 0; pass < passes; ++pass) loops.read(begin, begin + share);
         });
}

}  // namespace

DeviceLimits MeasureCpuLimits(const Target& target, int64_t bytes) {
  const absl::Cleanup rest = HoneV1Rest;
  const LimitLoops loops = WidestLoops(target);
  const double operations = 2.0 * kChainSteps * kChains * loops.lanes * target.threads;
  bytes = target.cache == CacheMode::kCold ? kBeyondCaches : std::min(bytes, kBeyondCaches);
  return {.operations_per_second =
              operations / LeastSeconds(target.threads, [&](int) { loops.multiply_add(); }),
          .bytes_per_second = BytesPerSecond(loops, target.threads, bytes)};
}

}  // namespace hone
