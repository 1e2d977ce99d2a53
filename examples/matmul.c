// Calls a library that hone built, and checks its result.
//
//   hone build matmul M=512 N=512 K=512 -o lib --name product
//   cc -O2 -Ilib examples/matmul.c -Llib -lproduct -Wl,-rpath,"$PWD/lib" -o matmul && ./matmul

#include <stdio.h>
#include <time.h>

#include "product.h"

enum { kSize = 512, kCalls = 100 };

static float x[kSize][kSize], y[kSize][kSize], z[kSize][kSize];

static double Now(void) {
  struct timespec now;
  timespec_get(&now, TIME_UTC);
  return now.tv_sec + 1e-9 * now.tv_nsec;
}

// The inputs are small integers, so the sums are exact in any order.
static int CountWrong(void) {
  int wrong = 0;
  for (int i = 0; i < kSize; ++i) {
    for (int j = 0; j < kSize; ++j) {
      float sum = 0;
      for (int k = 0; k < kSize; ++k) sum += x[i][k] * y[k][j];
      wrong += sum != z[i][j];
    }
  }
  return wrong;
}

int main(void) {
  for (int i = 0; i < kSize; ++i) {
    for (int j = 0; j < kSize; ++j) {
      x[i][j] = (3 * i + j) % 7 - 3;
      y[i][j] = (i + 5 * j) % 11 - 5;
    }
  }

  product_kernel* kernel = product_create();
  if (kernel == NULL) {
    fprintf(stderr, "%s\n", product_error());
    return 1;
  }
  const double start = Now();
  for (int call = 0; call < kCalls; ++call) {
    if (product_run(kernel, &x[0][0], &y[0][0], &z[0][0]) != 0) {
      fprintf(stderr, "%s\n", product_error());
      return 1;
    }
  }
  const double seconds = (Now() - start) / kCalls;
  product_destroy(kernel);

  const int wrong = CountWrong();
  printf("%.2f ms a call, %.0f GFLOP/s; %d of %d values are wrong\n", 1e3 * seconds,
         2e-9 * kSize * kSize * kSize / seconds, wrong, kSize * kSize);
  return wrong != 0;
}
