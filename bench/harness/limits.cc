// The machine's limits, as sides. With `fma_flops` it does that many operations on floats in
// registers, and with `byte_operations` that many on 8-bit integers. Otherwise it reads each input
// and writes each output once, from whatever cache they fit in.

#include <cstring>

#include "bench/harness/side.h"

namespace hone::bench {
namespace {

using Vector = float __attribute__((vector_size(__BIGGEST_ALIGNMENT__)));

constexpr int kChains = 12;  // More than the units' number times their latency.

// Makes the compiler produce the value in a register, and forget what it is.
void Use(Vector& value) { asm volatile("" : "+v"(value)); }

void MultiplyAdd(int64_t flops) {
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

// Multiplies bytes in pairs and adds the products to `sum`, in the fewest instructions. Without
// VNNI the sums have only 16 bits, which is enough for one block of 4-bit weights.
void AddByteProducts(Vector& sum, const Vector& bytes) {
#if defined(__AVX512VNNI__)
  asm volatile("vpdpbusd %1, %1, %0" : "+v"(sum) : "v"(bytes));
#elif defined(__AVXVNNI__)
  asm volatile("%{vex%} vpdpbusd %1, %1, %0" : "+v"(sum) : "v"(bytes));
#else
  Vector products;
  asm volatile("vpmaddubsw %2, %2, %1; vpaddw %1, %0, %0"
               : "+v"(sum), "=&v"(products)
               : "v"(bytes));
#endif
}

void MultiplyAddBytes(int64_t operations) {
  constexpr int kOperationsPerStep = 2 * kChains * sizeof(Vector);
  Vector sums[kChains] = {};
  const Vector bytes = Vector{} + 0.3f;
  for (int64_t step = 0; step < operations / kOperationsPerStep; ++step) {
#pragma GCC unroll 12
    for (Vector& chain : sums) {
      Vector sum = chain;
      AddByteProducts(sum, bytes);
      chain = sum;
    }
  }
}

// Reads several distant runs side by side, which keeps more of a core's loads from memory in
// flight.
template <int kStreams>
void Read(const Vector* begin, const Vector* end) {
  const int64_t length = (end - begin) / kStreams;
#pragma GCC unroll 8
  for (const Vector* at = begin; at < begin + length; ++at) {
#pragma GCC unroll 8
    for (int stream = 0; stream < kStreams; ++stream) {
      Vector value = at[stream * length];
      Use(value);
    }
  }
  if constexpr (kStreams > 1) Read<1>(begin + (kStreams * length), end);
}

using Reader = void (*)(const Vector*, const Vector*);

void Touch(const Tensor& tensor, int64_t part, int64_t parts, Reader read, bool by_memset) {
  const int64_t vectors = tensor.bytes / sizeof(Vector);
  Vector* const begin = static_cast<Vector*>(tensor.data) + vectors * part / parts;
  Vector* const end = static_cast<Vector*>(tensor.data) + vectors * (part + 1) / parts;
  if (tensor.role != "output") {
    read(begin, end);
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
  if (const int64_t operations = problem.Get("byte_operations", 0)) {
    contest.Enter(OnEachThread(problem, "8-bit products", [operations](int64_t, int64_t threads) {
      MultiplyAddBytes(operations / threads);
    }));
    return;
  }
  for (const Reader read : {Read<1>, Read<2>, Read<4>}) {
    for (const bool by_memset : {false, true}) {
      const auto touch = [&problem, read, by_memset](int64_t thread, int64_t threads) {
        for (const Tensor& tensor : problem.tensors)
          Touch(tensor, thread, threads, read, by_memset);
      };
      contest.Enter(OnEachThread(problem, "memory", touch));
    }
  }
}

}  // namespace
}  // namespace hone::bench

int main(int argc, char** argv) { return hone::bench::Serve(argc, argv, hone::bench::Enter); }
