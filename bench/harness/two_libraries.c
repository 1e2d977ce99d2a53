// Links two built libraries and nothing else of hone. Calls both, then prints the median seconds
// per call of the one that its argument names. Both work on SIZE x SIZE matrices.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "product.h"
#include "rows.h"

enum { kSamples = 41 };

static _Alignas(64) float x[SIZE * SIZE], y[SIZE * SIZE], z[SIZE * SIZE];
static product_kernel* product;
static rows_kernel* rows;

static int RunProduct(void) { return product_run(product, x, y, z); }
static int RunRows(void) { return rows_run(rows, x, z); }

static double Now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + 1e-9 * now.tv_nsec;
}

static double SecondsPerCall(int (*run)(void), double seconds) {
  const double start = Now();
  double elapsed = 0;
  long calls = 0;
  for (; elapsed < seconds; ++calls, elapsed = Now() - start) run();
  return elapsed / calls;
}

static int Compare(const void* left, const void* right) {
  const double a = *(const double*)left, b = *(const double*)right;
  return (a > b) - (a < b);
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s product|rows\n", argv[0]);
    return 2;
  }
  for (int i = 0; i < SIZE * SIZE; ++i) {
    x[i] = 2 * drand48() - 1;
    y[i] = 2 * drand48() - 1;
  }
  product = product_create();
  rows = rows_create();
  if (!product || !rows || RunProduct() != 0 || RunRows() != 0) {
    fprintf(stderr, "product: %s\nrows: %s\n", product_error(), rows_error());
    return 1;
  }

  int (*const run)(void) = strcmp(argv[1], "product") == 0 ? RunProduct : RunRows;
  SecondsPerCall(run, 0.02);
  double samples[kSamples];
  for (int i = 0; i < kSamples; ++i) samples[i] = SecondsPerCall(run, 0.002);
  qsort(samples, kSamples, sizeof samples[0], Compare);
  printf("%.6g\n", samples[kSamples / 2]);

  product_destroy(product);
  rows_destroy(rows);
  return 0;
}
