// OpenBLAS's side: the operators that are one routine of BLAS for each matrix of a batch.

#include <cblas.h>

#include <cmath>

#include "bench/harness/side.h"

namespace hone::bench {
namespace {

// Row-major products c = a * b of one shape, whose operands may be parts of wider matrices.
struct Products {
  blasint m, n, k;
  CBLAS_TRANSPOSE transpose_b;
  blasint a_pitch, b_pitch;
  std::vector<const float*> a = {}, b = {};
  std::vector<float*> c = {};
};

std::string Name(const std::string& routine) {
  return "OpenBLAS " + routine + " " + openblas_get_corename();
}

void EnterProducts(Products p, Contest& contest) {
  contest.Enter({Name("sgemm"), [p] {
                   for (size_t i = 0; i < p.c.size(); ++i) {
                     cblas_sgemm(CblasRowMajor, CblasNoTrans, p.transpose_b, p.m, p.n, p.k, 1,
                                 p.a[i], p.a_pitch, p.b[i], p.b_pitch, 0, p.c[i], p.n);
                   }
                 }});
  // OpenBLAS 0.3.34 crashes on a batch of what it takes for small matrices.
  if (p.c.size() == 1 || int64_t{p.m} * p.n * p.k <= 1'000'000) return;
  contest.Enter({Name("sgemm_batch"), [p]() mutable {
                   const CBLAS_TRANSPOSE transpose_a = CblasNoTrans;
                   const float one = 1, zero = 0;
                   const blasint count = p.c.size();
                   cblas_sgemm_batch(CblasRowMajor, &transpose_a, &p.transpose_b, &p.m, &p.n, &p.k,
                                     &one, p.a.data(), &p.a_pitch, p.b.data(), &p.b_pitch, &zero,
                                     p.c.data(), &p.n, 1, &count);
                 }});
}

Products Matmul(const Problem& problem, CBLAS_TRANSPOSE transpose_b) {
  const blasint m = problem["M"], n = problem["N"], k = problem["K"];
  Products products{m, n, k, transpose_b, k, transpose_b == CblasTrans ? k : n};
  for (int64_t batch = 0; batch < problem["B"]; ++batch) {
    products.a.push_back(problem.Floats(0) + batch * m * k);
    products.b.push_back(problem.Floats(1) + batch * k * n);
    products.c.push_back(problem.Floats(2) + batch * m * n);
  }
  return products;
}

Products AttentionScores(const Problem& problem) {
  const blasint length = problem["L"], heads = problem["H"], depth = problem["D"];
  Products products{length, length, depth, CblasTrans, heads * depth, heads * depth};
  for (int64_t batch = 0; batch < problem["B"]; ++batch) {
    for (int64_t head = 0; head < heads; ++head) {
      const int64_t offset = (batch * length * heads + head) * depth;
      products.a.push_back(problem.Floats(0) + offset);
      products.b.push_back(problem.Floats(1) + offset);
      products.c.push_back(problem.Floats(2) + (batch * heads + head) * length * length);
    }
  }
  return products;
}

void EnterNorm(const Problem& problem, Contest& contest) {
  const int64_t batches = problem["B"], size = problem["M"] * problem["N"];
  const float* x = problem.Floats(0);
  float* y = problem.Floats(1);
  contest.Enter({Name("snrm2"), [=] {
                   for (int64_t b = 0; b < batches; ++b) y[b] = cblas_snrm2(size, x + b * size, 1);
                 }});
  contest.Enter({Name("sdot"), [=] {
                   for (int64_t b = 0; b < batches; ++b) {
                     y[b] = std::sqrt(cblas_sdot(size, x + b * size, 1, x + b * size, 1));
                   }
                 }});
}

void Enter(const Problem& problem, Contest& contest) {
  const std::string& name = problem.settings.at("operator");
  if (name == "matmul") EnterProducts(Matmul(problem, CblasNoTrans), contest);
  if (name == "matmul_nt") EnterProducts(Matmul(problem, CblasTrans), contest);
  if (name == "attention_scores") EnterProducts(AttentionScores(problem), contest);
  if (name == "norm") EnterNorm(problem, contest);
}

}  // namespace
}  // namespace hone::bench

int main(int argc, char** argv) { return hone::bench::Serve(argc, argv, hone::bench::Enter); }
