#include "tests/builder_worker/property/random_decoder.h"

#include <array>

#include "absl/strings/str_cat.h"
#include "tests/builder_worker/property/dice.h"

namespace hone {

std::string RandomBlockedProduct(uint64_t seed) {
  Dice dice(seed);
  const int rows = dice.Between(1, 9);
  const std::string first = absl::StrCat("param M ", dice.OneIn(2) ? "in 0.." : "= ", rows + 1);
  const int columns = dice.Between(1, 70);
  const int blocks = dice.Between(1, 5);
  const char* parts = dice.OneIn(2) ? R"(
Part[i:M, b:B, j:N] = sum[r:2, k:H](i32(X[i, b, r * H + k]) * i32(W[j, b, k] >> u8(r * 4) & 15)))"
                                    : R"(
Code[j:N, b:B, r:2, k:H] = f32((i32(W[j, b, k]) >> i32(r * 4) & 15) - 8)
Part[i:M, b:B, j:N] = sum[r:2, k:H](f32(X[i, b, r * H + k]) * Code[j, b, r, k]))";
  return absl::StrCat(first, "\nparam N = ", columns, ", B = ", blocks,
                      ", H = ", dice.Pick(std::array{4, 8, 16, 16, 32}), R"(
input X: i8[M, B, 2 * H]
input Unit: f32[M, B]
const Scale: f32[N, B]
const W: u8[N, B, H])",
                      parts, R"(
Total[i:M, j:N] = sum[b:B](Scale[j, b] * Unit[i, b] * f32(Part[i, b, j]))
output Y[i:M, j:N] = max(Total[i, j], 0)
)");
}

std::string RandomCachedAttention(uint64_t seed) {
  Dice dice(seed);
  std::string source = dice.OneIn(2) ? "param L = 1" : "param L = [1, 19] in 1..21";
  absl::StrAppend(&source, "\nparam P in 0..", dice.Between(1, 150));
  absl::StrAppend(&source, "\nparam H = ", dice.Between(1, 3));
  absl::StrAppend(&source, ", G = ", dice.Between(1, 5));
  absl::StrAppend(&source, ", D = ", dice.Pick(std::array{3, 8, 20, 32}));
  std::string visible = "j <= P + i";
  if (dice.OneIn(2)) absl::StrAppend(&visible, " and P + i - j < ", dice.Between(1, 30));
  return absl::StrCat(source, R"(
input Q: f32[L, H, G, D] in -1..1
input cold K: f32[P + L, H, D] in -1..1
input cold V: f32[P + L, H, D]
Dot[h:H, g:G, i:L, j:P + L] = sum[k:D](Q[i, h, g, k] * K[j, h, k])
Score[h:H, g:G, i:L, j:P + L] = Dot[h, g, i, j] * 0.25 if )",
                      visible, R"( else -inf
Peak[h:H, g:G, i:L] = max[j:P + L](Score[h, g, i, j])
Exp[h:H, g:G, i:L, j:P + L] = exp(Score[h, g, i, j] - Peak[h, g, i]) if )",
                      visible, R"( else 0
Total[h:H, g:G, i:L] = sum[j:P + L](Exp[h, g, i, j])
Mix[h:H, g:G, i:L, d:D] = sum[j:P + L](Exp[h, g, i, j] * V[j, h, d])
output Y[i:L, h:H, g:G, d:D] = Mix[h, g, i, d] / Total[h, g, i]
)");
}

}  // namespace hone
