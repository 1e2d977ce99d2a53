#include "tests/builder_worker/property/random_irregular.h"

#include <array>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "tests/builder_worker/property/dice.h"

namespace hone {
namespace {

// Each piece takes the tensor $X[B, T, N] of type $Y to the tensor $Z of the same shape and type.
// Its other names end in $I, and its $C is `input` or `const`.
constexpr std::array kOfAnyType = {
    // Running reductions, along each axis.
    "$Z[b:B, t:T, n:N] = $RUN[$AXIS]($X[b, t, n])\n",
    "R$I[b:B, t:T, n:N] = $RUN[t]($X[b, T - 1 - t, n])\n"
    "$Z[b:B, t:T, n:N] = R$I[b, T - 1 - t, n]\n",
    // A recurrence that looks two steps back, and of which only the end is used.
    "recur H$I: $Y[B, t:T, N]\n"
    "P$I[n:N, t:T, b:B] = H$I[b, t - 2, (n + 1) % N] if t >= 2 else $X[b, 0, n]\n"
    "H$I[b:B, t:T, n:N] = max(P$I[n, t, b], H$I[b, t - 1, n] if t > 0 else 0) - $X[b, t, n]\n"
    "$Z[b:B, t:T, n:N] = $X[b, t, n] + H$I[b, T - 1, n]\n",
    // A best path, with a position found in each step.
    "$C M$I: $Y[N, N]\n"
    "recur V$I: $Y[t:T, B, N]\n"
    "A$I[t:T, b:B, n:N] = argmax[k:N](min(V$I[t - 1, b, k], M$I[k, n]) if t > 0 else 0)\n"
    "V$I[t:T, b:B, n:N] = $X[b, t, n] - (V$I[t - 1, b, A$I[t, b, n]] if t > 0 else 0)\n"
    "$Z[b:B, t:T, n:N] = V$I[t, b, n]\n",
    // A tree, whose parents data gives.
    "$C P$I: i32[T] in -1..T\n"
    "recur $Z: $Y[B, t:T, N]\n"
    "$Z[b:B, t:T, n:N] = $X[b, t, n] + ($Z[b, min(P$I[t], t - 1), n] if t > 0 else 0)\n",
    // Positions, products and sorts.
    "A$I[b:B, t:T] = $ARG[k:N]($X[b, t, k])\n"
    "$Z[b:B, t:T, n:N] = $X[b, t, A$I[b, t]] - $X[b, t, n]\n",
    "P$I[b:B, n:N] = prod[k:T]($X[b, k, n])\n"
    "$Z[b:B, t:T, n:N] = min(P$I[b, n], $X[b, t, n])\n",
    "P$I[b:B, t:T] = prod[k:N]($X[b, t, k] if k != t else 1)\n"
    "$Z[b:B, t:T, n:N] = P$I[b, t] + $X[b, t, n]\n",
    "$Z[b:B, t:T, n:N] = sort[k:N]($X[b, t, k])\n",
    "O$I[b:B, n:N, r:(T + 2) // 3] = argsort[k:T](-$X[b, k, n])\n"
    "$Z[b:B, t:T, n:N] = $X[b, O$I[b, n, t // 3], n]\n",
    "O$I[r:(B*T*N + 6) // 7] = argsort[k:B*T*N]($X[k // N // T, k // N % T, k % N])\n"
    "$Z[b:B, t:T, n:N] = $Y(O$I[((b*T + t)*N + n) // 7] % 64)\n",
    // Scatters of rows and of elements. Some targets are on no element.
    "$C I$I: $INDEX[T] in -2..T + 1\n"
    "S$I[b:B, t:T, n:N] = sum[e:T]($X[b, e, n] if I$I[e] == t else 0)\n"
    "$Z[b:B, t:T, n:N] = S$I[b, t, n] + $X[b, t, n]\n",
    "$C I$I: $INDEX[T, N] in -1..N\n"
    "$Z[b:B, t:T, n:N] = max[e:N]($X[b, t, e] if n == I$I[t, e] and e != 2 else $LEAST)\n",
    "$C I$I: $INDEX[T, N, 2] in 0..N\n"
    "L$I[t:T, n:N] = max[e:T, f:N](f if I$I[e, f, 0] == t and I$I[e, f, 1] == n else -1)\n"
    "$Z[b:B, t:T, n:N] = $X[b, t, L$I[t, n]] if L$I[t, n] >= 0 else 1\n",
    "$C I$I: $INDEX[T] in -1..T\n"
    "L$I[b:B, t:T, n:N] = max[e:T](e if I$I[e] == t else -1)\n"
    "$Z[b:B, t:T, n:N] = $X[b, L$I[b, t, n], n] if L$I[b, t, n] >= 0 else -$X[b, t, n]\n",
    "$C I$I: $INDEX[T] in -1..T\n"
    "S$I[b:B, t:T, n:N] = max[e:T]($X[b, e, n] if I$I[e] == t else $LEAST)\n"
    "$Z[b:B, t:T, n:N] = max($X[b, t, n], S$I[b, t, n])\n",
    "H$I[n:N] = sum[b:B, t:T, k:N](i32(i32($X[b, t, k]) == n))\n"
    "$Z[b:B, t:T, n:N] = $X[b, t, n] + $Y(H$I[n] % 5)\n",
    // Bounds from data, which may be out of order or out of range.
    "$C S$I: $INDEX[T + 1] in -2..T + 3\n"
    "$C J$I: i32[T]\n"
    "$Z[b:B, t:T, n:N] = sum[k:T]($X[b, J$I[k], n] if S$I[t] <= k < S$I[t + 1] else 0)\n",
    "$C S$I: $INDEX[N + 1] in 0..T*N\n"
    "G$I[b:B, n:N] = sum[k:T*N]($X[b, k // N, k % N] * $X[b, 0, n] if S$I[n] <= k < S$I[n + 1] "
    "else 0)\n"
    "$Z[b:B, t:T, n:N] = G$I[b, n] - $X[b, t, n]\n",
    "$C S$I: $INDEX[B, T] in -1..N\n"
    "G$I[b:B, t:T] = max[k:N]($X[b, t, k] if k $BOUND S$I[b, t] and k != 1 else $LEAST)\n"
    "$Z[b:B, t:T, n:N] = max(G$I[b, t], $X[b, t, n])\n",
};

constexpr std::array kOfFloats = {
    // A recurrent layer, and one with gates and a second state.
    "$C W$I: $Y[N, N] in -0.1..0.1\n"
    "recur $Z: $Y[B, t:T, N]\n"
    "S$I[b:B, t:T, n:N] = sum[k:N]($Z[b, t - 1, k] * W$I[k, n] if t > 0 else 0)\n"
    "$Z[b:B, t:T, n:N] = tanh(S$I[b, t, n] + $X[b, t, n])\n",
    "$C W$I: $Y[2, N, N] in -0.1..0.1\n"
    "$C F$I: $Y[B, N]\n"
    "recur H$I: $Y[t:T, B, N]\n"
    "recur C$I: $Y[t:T, B, N]\n"
    "P$I[t:T, b:B, n:N] = H$I[t - 1, b, n] if t > 0 else F$I[b, n]\n"
    "U$I[t:T, b:B, n:N] = $X[b, t, n] * 0.5\n"
    "G$I[t:T, b:B, g:2, n:N] = sum[k:N](P$I[t, b, k] * W$I[g, n, k])\n"
    "C$I[t:T, b:B, n:N] = tanh(G$I[t, b, 0, n]) * (C$I[t - 1, b, n] if t > 0 else 0) + U$I[t, b, "
    "n]\n"
    "H$I[t:T, b:B, n:N] = tanh(C$I[t, b, n] + G$I[t, b, 1, n])\n"
    "$Z[b:B, t:T, n:N] = H$I[t, b, n] + C$I[T - 1, b, n]\n",
    // A triangular solve, which reads all its earlier steps.
    "$C L$I: $Y[T, T] in -0.1..0.1\n"
    "recur $Z: $Y[B, t:T, N]\n"
    "S$I[b:B, t:T, n:N] = sum[k:T](L$I[t, k] * $Z[b, k, n] if k < t else 0)\n"
    "$Z[b:B, t:T, n:N] = ($X[b, t, n] - S$I[b, t, n]) / (1 + L$I[t, t])\n",
};

}  // namespace

std::string RandomIrregularSource(uint64_t seed) {
  Dice dice(~seed);
  const std::string type = dice.Pick(std::array{"f32", "f32", "f32", "f64", "f16", "i32", "i64"});
  const bool is_float = type[0] == 'f';
  const auto extent = [&](const char* name, std::vector<int> choices) {
    const int most = dice.Pick(choices);
    return absl::StrCat("param ", name, most > 1 && dice.OneIn(7) ? " in 1.." : " = ", most, "\n");
  };
  std::string source = extent("B", {1, 2, 3, 5, 9});
  source += extent("T", {1, 2, 3, 6, 11, 19});
  source += extent("N", {1, 3, 8, 17, 24, 35});
  absl::StrAppend(&source,
                  dice.OneIn(8) && source.find(" in ") == std::string::npos ? "const" : "input",
                  " S0: ", type, "[B, T, N]\n");
  const int pieces = dice.Between(1, 2);
  for (int number = 1; number <= pieces; ++number) {
    const char* piece = is_float && dice.OneIn(3) ? dice.Pick(kOfFloats) : dice.Pick(kOfAnyType);
    const bool sized = source.find(" in 1..") != std::string::npos;
    source += absl::StrReplaceAll(
        piece, {{"$X", absl::StrCat("S", number - 1)},
                {"$Z", absl::StrCat("S", number)},
                {"$Y", type},
                {"$INDEX", dice.Pick(std::array{"i32", "i64", "i16"})},
                {"$I", absl::StrCat("_", number)},
                {"$C", !sized && dice.OneIn(2) ? "const" : "input"},
                {"$RUN", dice.Pick(std::array{"cumsum", "cumprod", "cummax", "cummin"})},
                {"$AXIS", dice.Pick(std::array{"b", "t", "n"})},
                {"$ARG", dice.Pick(std::array{"argmax", "argmin"})},
                {"$BOUND", dice.Pick(std::array{"<", "<=", ">", ">="})},
                {"$LEAST", is_float        ? "-inf"
                           : type == "i32" ? "-2147483648"
                                           : "-9223372036854775808"}});
  }
  // The last piece's result is the output, or else it is read by one.
  const std::string last = absl::StrCat("\nS", pieces, "[");
  if (dice.OneIn(2)) return absl::StrReplaceAll(source, {{last, "\noutput " + last.substr(1)}});
  return absl::StrCat(source, "output Y[n:N, b:B, t:T] = S", pieces, "[b, t, n] * 2\n");
}

}  // namespace hone
