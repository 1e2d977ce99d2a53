// A transpose through shared memory. Tune it with `hone tune transpose.cu`.
#pragma hone param N = 4000
#pragma hone input X : f32[N, N]
#pragma hone output Y[i : N, j : N] = X[j, i]
#pragma hone knob TILE = [16, 32, 64], ROWS = [4, 8, 16], PAD = 0..1
#pragma hone require TILE % ROWS == 0
#pragma hone grid ceil_div(N, TILE), ceil_div(N, TILE)
#pragma hone block TILE, ROWS

__global__ void kernel(const float* __restrict__ X, float* __restrict__ Y) {
  __shared__ float tile[TILE][TILE + PAD];
  const int left = blockIdx.x * TILE;
  const int top = blockIdx.y * TILE;
  const int x = threadIdx.x;
#pragma unroll
  for (int y = threadIdx.y; y < TILE; y += ROWS) {
    if (top + y < N && left + x < N) tile[y][x] = X[(top + y) * N + left + x];
  }
  __syncthreads();
#pragma unroll
  for (int y = threadIdx.y; y < TILE; y += ROWS) {
    if (left + y < N && top + x < N) Y[(left + y) * N + top + x] = tile[x][y];
  }
}
