// A matrix product in tiles, with vector types and OpenMP. Tune it with `hone tune matmul.c`.
#pragma hone param M = 256, N = 256, K = 256
#pragma hone input A : f32[M, K]
#pragma hone input B : f32[K, N]
#pragma hone output C[i : M, j : N] = sum[k : K](A[i, k] * B[k, j])
#pragma hone knob WIDTH = [4, 8, 16], ROWS = [1, 2, 4, 8], VECTORS = [1, 2, 4, 8]
#pragma hone knob UNROLL = [1, 2, 4, 8], ROWS_OUTSIDE = 0..1
#pragma hone require M % ROWS == 0 and N % (VECTORS * WIDTH) == 0
#pragma hone require WIDTH <= lanes and ROWS* VECTORS <= vector_registers

#include <string.h>

typedef float Vector __attribute__((vector_size(WIDTH * sizeof(float))));

// Computes ROWS rows and VECTORS * WIDTH columns of C.
static inline void Tile(const float* a, const float* b, float* c) {
  Vector sums[ROWS][VECTORS] = {0};
#pragma GCC unroll UNROLL
  for (int k = 0; k < K; ++k) {
    for (int v = 0; v < VECTORS; ++v) {
      Vector column;
      memcpy(&column, &b[k * N + v * WIDTH], sizeof(column));
      for (int r = 0; r < ROWS; ++r) sums[r][v] += a[r * K + k] * column;
    }
  }
  for (int r = 0; r < ROWS; ++r) memcpy(&c[r * N], sums[r], sizeof(sums[r]));
}

void kernel(const float* A, const float* B, float* C) {
  const int down = M / ROWS;
  const int across = N / (VECTORS * WIDTH);
#pragma omp parallel for
  for (int tile = 0; tile < down * across; ++tile) {
    const int i = ROWS * (ROWS_OUTSIDE ? tile / across : tile % down);
    const int j = VECTORS * WIDTH * (ROWS_OUTSIDE ? tile % across : tile / down);
    Tile(&A[i * K], &B[j], &C[i * N + j]);
  }
}
