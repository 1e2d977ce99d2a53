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
struct tf32 { u32 bits; };
template <typename T, int N> struct alignas(N * sizeof(T)) Vector { T at[N]; };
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
template <typename To, typename From> HONE_INLINE To bit_cast(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}
template <typename T> HONE_INLINE T shuffle(T x, int lanes) { return T(__shfl_xor_sync(~0u, +x, lanes)); }

// Vectors move as words, whatever they hold.
template <int kBytes> struct Words { using Type = Vector<u32, kBytes / 4>; };
template <> struct Words<2> { using Type = u16; };
template <> struct Words<1> { using Type = u8; };
template <typename V> HONE_INLINE V load_as(const void* from, bool wanted) {
  typename Words<sizeof(V)>::Type words{};
  if (wanted) words = *(const decltype(words)*)from;
  return bit_cast<V>(words);
}
template <typename V> HONE_INLINE void store(void* to, V vector, bool wanted = true) {
  using Type = typename Words<sizeof(V)>::Type;
  if (wanted) *(Type*)to = bit_cast<Type>(vector);
}

HONE_INLINE u8* shared_memory() {
  extern __shared__ __align__(128) u8 bytes[];
  return bytes;
}
HONE_INLINE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Does nothing unless `wanted`, and writes zeros unless `present`.
template <int kBytes>
HONE_INLINE void copy_async(void* to, const void* from, bool wanted, bool present) {
#define HONE_COPY(cache)                                                                     \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %4, 0;"                                       \
               " @p cp.async." cache ".shared.global.L2::128B [%0], [%1], %2, %3; }"         \
               :: "r"(shared_address(to)), "l"(from), "n"(kBytes), "r"(present ? kBytes : 0), \
                  "r"(i32(wanted)) : "memory")
  if constexpr (kBytes == 16) HONE_COPY("cg"); else HONE_COPY("ca");
}
HONE_INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int kPending> HONE_INLINE void await_copies() {
  asm volatile("cp.async.wait_group %0;" :: "n"(kPending) : "memory");
}

template <bool kTransposed, int N> HONE_INLINE void load_matrices(u32 (&r)[N], const void* row) {
#define HONE_MATRICES(form, operands, ...)                                                  \
  if constexpr (kTransposed)                                                                \
    asm volatile("ldmatrix.sync.aligned.m8n8." form ".trans.shared.b16 " operands           \
                 : __VA_ARGS__ : "r"(shared_address(row)) : "memory");                      \
  else                                                                                      \
    asm volatile("ldmatrix.sync.aligned.m8n8." form ".shared.b16 " operands                 \
                 : __VA_ARGS__ : "r"(shared_address(row)) : "memory");
  if constexpr (N == 1) { HONE_MATRICES("x1", "{%0}, [%1];", "=r"(r[0])) }
  if constexpr (N == 2) { HONE_MATRICES("x2", "{%0, %1}, [%2];", "=r"(r[0]), "=r"(r[1])) }
  if constexpr (N == 4) {
    HONE_MATRICES("x4", "{%0, %1, %2, %3}, [%4];", "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]))
  }
}

// NVRTC folds a choice between floats into an earlier one as if neither could be NaN.
#define HONE_CHOOSE(T, kind)                                                        \
  HONE_INLINE T choose(bool test, T yes, T no) {                                    \
    asm("{ .reg .pred p; setp.ne.b32 p, %2, 0; selp." #T " %0, %0, %1, p; }"        \
        : "+" kind(yes) : kind(no), "r"(i32(test)));                                \
    return yes;                                                                     \
  }
HONE_CHOOSE(f32, "f")
HONE_CHOOSE(f64, "d")

#if __CUDA_ARCH__ >= 800
HONE_INLINE f32 least(f32 a, f32 b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
HONE_INLINE f32 greatest(f32 a, f32 b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
HONE_INLINE bf16 to_bf16(f32 x) {
  bf16 y;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y.bits) : "f"(x));
  return y;
}
HONE_INLINE tf32 to_tf32(f32 x) {
  tf32 y;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(y.bits) : "f"(x));
  return y;
}
#endif
)";

constexpr const char* kFunctions = R"(
template <int N, typename T> HONE_INLINE Vector<T, N> load(const T* from, bool wanted = true) {
  return load_as<Vector<T, N>>(from, wanted);
}
template <int kShift, int kMask> HONE_INLINE i32 swizzle(i32 x) { return x ^ (x >> kShift & kMask); }

HONE_INLINE f32 widen(f16 x) { return half_value(x.bits); }
HONE_INLINE f32 widen(bf16 x) { return __uint_as_float(u32(x.bits) << 16); }
HONE_INLINE f32 widen(tf32 x) { return __uint_as_float(x.bits & ~0x1fffu); }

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
template <typename T> HONE_INLINE tf32 to_tf32(T x) {
  const f32 y = round_to_odd(x);
  return {y != y ? 0x7fc00000 : __float_as_uint(y) + 0x1000};
}
template <typename T, typename F> HONE_INLINE T saturate(F x, T low, T high) {
  return x != x ? T(0) : x <= F(low) ? low : x >= F(high) ? high : T(x);
}

template <typename T> HONE_INLINE T choose(bool test, T yes, T no) { return test ? yes : no; }
template <typename T> HONE_INLINE T least(T a, T b) { return choose(b < a || b != b, b, a); }
template <typename T> HONE_INLINE T greatest(T a, T b) { return choose(b > a || b != b, b, a); }
template <typename T> HONE_INLINE T floor_div(T a, T b) {
  if (b == 0 || i64(b) == -1) return T(u64(a) * u64(b));
  return T(a / b - (a % b != 0 && (i64(a) < 0) != (i64(b) < 0)));
}
template <typename T> HONE_INLINE T floor_mod(T a, T b) {
  return b == 0 ? T(0) : T(u64(a) - u64(floor_div(a, b)) * u64(b));
}
// Keeps the positions of the least keys in a heap, with the greatest of them on top.
template <typename Key> HONE_INLINE void sort_row(i32* order, i64 count, i64 length, Key key) {
  const auto before = [&](i32 a, i32 b) {
    const auto x = key(a), y = key(b);
    return x < y || (x == y ? a < b : y != y && (x == x || a < b));
  };
  const auto sink = [&](i32 position, i64 at, i64 size) {
    for (i64 child; (child = 2 * at + 1) < size; at = child) {
      if (child + 1 < size && before(order[child], order[child + 1])) ++child;
      if (!before(position, order[child])) break;
      order[at] = order[child];
    }
    order[at] = position;
  };
  for (i64 at = count; at-- > 0;) sink(i32(at), at, count);
  for (i64 next = count; next < length; ++next) {
    if (before(i32(next), order[0])) sink(i32(next), 0, count);
  }
  for (i64 size = count; --size > 0;) {
    const i32 last = order[size];
    order[size] = order[0];
    sink(last, 0, size);
  }
}
)";

}  // namespace

std::string Prelude(std::string_view instructions) {
  return absl::StrCat(kTypes, "\n#ifdef __CUDACC__\n", kAssembly, std::string(instructions),
                      "#endif\n", kFunctions);
}

}  // namespace hone::cuda
