#include "builder_worker/cuda/prelude.h"

#include "absl/strings/str_cat.h"

namespace hone::cuda {
namespace {

constexpr const char* kTypes = R"(#define HONE_INLINE __device__ __forceinline__
using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;
struct f16 { u16 bits; };
struct bf16 { u16 bits; };
)";

constexpr const char* kAssembly = R"(HONE_INLINE f32 half_value(u16 bits) {
  f32 x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}
HONE_INLINE u16 half_bits(f32 x) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
HONE_INLINE u32 pair(f16 low, f16 high) { return low.bits | u32(high.bits) << 16; }
)";

constexpr const char* kFunctions = R"(
HONE_INLINE f32 widen(f16 x) { return half_value(x.bits); }
HONE_INLINE f32 widen(bf16 x) { return __uint_as_float(u32(x.bits) << 16); }

// An inexact value goes to its odd neighbour, so that a second rounding is as good as the only one.
HONE_INLINE f32 round_to_odd(f32 x) { return x; }
HONE_INLINE f32 round_to_odd(f64 x) {
  const f32 y = f32(x);
  return __uint_as_float((__float_as_uint(y) - (fabs(f64(y)) > fabs(x))) | (y < x || y > x));
}
template <typename T> HONE_INLINE f32 round_to_odd(T integer) {
  const i64 x = integer;
  return round_to_odd(fabs(f64(x)) < 0x1p53 ? f64(x) : f64((x | ((x & 2047) + 2047)) & ~2047ll));
}
template <typename T> HONE_INLINE f16 to_f16(T x) { return {half_bits(round_to_odd(x))}; }
template <typename T> HONE_INLINE bf16 to_bf16(T x) {
  const f32 y = round_to_odd(x);
  const u32 bits = __float_as_uint(y);
  return {u16(y != y ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}
template <typename T, typename F> HONE_INLINE T saturate(F x, T low, T high) {
  return x != x ? T(0) : x <= F(low) ? low : x >= F(high) ? high : T(x);
}

template <typename T> HONE_INLINE T least(T a, T b) { return b < a || b != b ? b : a; }
template <typename T> HONE_INLINE T greatest(T a, T b) { return b > a || b != b ? b : a; }
template <typename T> HONE_INLINE T floor_div(T a, T b) {
  if (b == 0 || i64(b) == -1) return T(u64(a) * u64(b));
  return T(a / b - (a % b != 0 && (i64(a) < 0) != (i64(b) < 0)));
}
template <typename T> HONE_INLINE T floor_mod(T a, T b) {
  return b == 0 ? T(0) : T(u64(a) - u64(floor_div(a, b)) * u64(b));
}
)";

}  // namespace

std::string Prelude(std::string_view instructions) {
  return absl::StrCat(kTypes, "\n#ifdef __CUDACC__\n", kAssembly, std::string(instructions),
                      "#endif\n", kFunctions);
}

}  // namespace hone::cuda
