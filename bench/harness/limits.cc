// The machine's limits, as sides. With `fma_flops` it does that many operations in registers.
// Otherwise it reads each input and writes each output once, from whatever cache they fit in.

#include <cstring>

#include "bench/harness/side.h"

namespace hone::bench {
namespace {

using Vector = float __attribute__((vector_size(__BIGGEST_ALIGNMENT__)));

// Makes the compiler produce the value in a register, and forget what it is.
void Use(Vector& value) { asm volatile("" : "+v"(value)); }

void MultiplyAdd(int64_t flops) {
  constexpr int kChains = 12;  // More than the units' number times their latency.
  constexpr int kFlopsPerStep = 2 * kChains * sizeof(Vector) / sizeof(float);
  Vector sums[kChains] = {};
  Vector factor = Vector{} + 0.5f;
  Use(factor);
  for (int64_t step = 0; step < flops / kFlopsPerStep; ++step) {
#pragma GCC unroll 12
    for (Vector& chain : sums) {
      Vector sum = chain * factor + factor;
      Use(sum);
      chain = sum;
    }
  }
}

void Touch(const Tensor& tensor, int64_t part, int64_t parts, bool by_memset) {
  const int64_t vectors = tensor.bytes / sizeof(Vector);
  Vector* const begin = static_cast<Vector*>(tensor.data) + vectors * part / parts;
  Vector* const end = static_cast<Vector*>(tensor.data) + vectors * (part + 1) / parts;
  if (tensor.role != "output") {
#pragma GCC unroll 8
    for (const Vector* at = begin; at < end; ++at) {
      Vector value = *at;
      Use(value);
    }
  } else if (by_memset) {
    std::memset(begin, 1, (end - begin) * sizeof(Vector));
  } else {
    Vector value = {};
    Use(value);
#pragma GCC unroll 8
    for (Vector* at = begin; at < end; ++at) *at = value;
  }
}

// A real kernel starts its threads too, but a limit must not: one call does `repeat` rounds.
Implementation OnEachThread(const Problem& problem, const std::string& name,
                            const std::function<void(int64_t, int64_t)>& work) {
  return {name, [work, threads = problem["threads"], repeat = problem["repeat"]] {
#pragma omp parallel for schedule(static)
            for (int64_t thread = 0; thread < threads; ++thread) {
              for (int64_t round = 0; round < repeat; ++round) work(thread, threads);
            }
          }};
}

void Enter(const Problem& problem, Contest& contest) {
  if (const int64_t flops = problem.Get("fma_flops", 0)) {
    contest.Enter(OnEachThread(
        problem, "FMA", [flops](int64_t, int64_t threads) { MultiplyAdd(flops / threads); }));
    return;
  }
  for (const bool by_memset : {false, true}) {
    contest.Enter(OnEachThread(problem, "memory", [&, by_memset](int64_t thread, int64_t threads) {
      for (const Tensor& tensor : problem.tensors) Touch(tensor, thread, threads, by_memset);
    }));
  }
}

}  // namespace
}  // namespace hone::bench

int main(int argc, char** argv) { return hone::bench::Serve(argc, argv, hone::bench::Enter); }
