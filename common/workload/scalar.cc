#include "common/workload/scalar.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>

#include "common/base/arithmetic.h"
#include "common/base/check.h"

namespace hone {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// A model's constants lie in its file, with no alignment.
template <typename T, typename Wide, typename Decode = std::identity>
void Load(const void* data, int64_t index, int64_t stride, std::span<Wide> out,
          Decode decode = {}) {
  for (Wide& value : out) {
    T stored;
    std::memcpy(&stored, static_cast<const char*>(data) + (index * int64_t{sizeof stored}),
                sizeof stored);
    value = decode(stored);
    index += stride;
  }
}

template <typename T>
void Store(void* data, int64_t index, T value) {
  std::memcpy(static_cast<char*>(data) + (index * int64_t{sizeof value}), &value, sizeof value);
}

// An f16 has the bits of the f64 that is 2^1008 times smaller, with a shorter exponent. Subnormal
// values are scaled apart from that, so that no arithmetic sees a subnormal f64.
double DecodeHalf(uint16_t bits) {
  const uint64_t magnitude = bits & 0x7fff;
  double value = std::bit_cast<double>((magnitude << 42) + (uint64_t{1008} << 52));
  if (magnitude < 0x400) value = static_cast<double>(magnitude) * 0x1p-24;
  if (magnitude >= 0x7c00) value = magnitude == 0x7c00 ? kInfinity : kNan;
  return (bits & 0x8000) != 0 ? -value : value;
}

uint16_t EncodeHalf(double value) {
  if (std::isnan(value)) return 0x7e00;
  const double magnitude = std::abs(value);
  uint64_t bits = (std::bit_cast<uint64_t>(magnitude) - (uint64_t{1008} << 52)) >> 42;
  if (magnitude < 0x1p-14) bits = static_cast<uint64_t>(magnitude * 0x1p24);
  if (std::isinf(magnitude)) bits = 0x7c00;
  return static_cast<uint16_t>(std::signbit(value) ? bits | 0x8000 : bits);
}

// Returns an f64 that rounds to any narrower float as `value` itself would. The bits that do not
// fit are gathered in the last one that does.
double RoundToOdd(int64_t value) {
  const uint64_t magnitude = value < 0 ? -static_cast<uint64_t>(value) : value;
  if (magnitude >> 53 == 0) return static_cast<double>(value);
  const uint64_t kept = magnitude >> 11 | static_cast<uint64_t>((magnitude & 0x7ff) != 0);
  return std::copysign(static_cast<double>(kept) * 0x1p11, static_cast<double>(value));
}

template <typename T>
bool Compare(Op op, T a, T b) {
  if (op == Op::kLess) return a < b;
  if (op == Op::kLessEqual) return a <= b;
  return (a == b) == (op == Op::kEqual);
}

// Returns the result before it is wrapped to the type.
uint64_t ApplyModulo64(Op op, Type type, int64_t a, int64_t b) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  switch (op) {
    case Op::kAdd:
      return x + y;
    case Op::kSub:
      return x - y;
    case Op::kMul:
      return x * y;
    case Op::kFloorDiv:
      if (b == 0) return 0;
      return b == -1 ? -x : FloorDiv(a, b);
    case Op::kFloorMod:
      return b == 0 || b == -1 ? 0 : x - FloorDiv(a, b) * y;
    case Op::kAnd:
      return x & y;
    case Op::kOr:
      return x | y;
    case Op::kXor:
      return x ^ y;
    case Op::kNot:
      return ~x;
    case Op::kShiftLeft:
      return x << (y & (8 * SizeOf(type) - 1));
    case Op::kShiftRight:
      return a >> (y & (8 * SizeOf(type) - 1));
    case Op::kMin:
      return std::min(a, b);
    case Op::kMax:
      return std::max(a, b);
    case Op::kNegate:
      return -x;
    case Op::kAbs:
      return a < 0 ? -x : x;
    default:
      HONE_CHECK(IsComparison(op));
      return static_cast<uint64_t>(Compare(op, a, b));
  }
}

}  // namespace

std::string Scalar::ToString() const {
  if (!IsFloat(type)) return std::to_string(integer);
  if (std::isnan(real)) return "nan";
  char buffer[32];
  char* end = std::to_chars(buffer, std::end(buffer), real).ptr;
  if (type != Type::kF64) {
    // The language reads a literal as f64 and then rounds it, which rarely needs more digits.
    char shorter[32];
    char* shorter_end = std::to_chars(shorter, std::end(shorter), static_cast<float>(real)).ptr;
    double read_back = 0;
    std::from_chars(shorter, shorter_end, read_back);
    if (RoundFloat(read_back, type) == real) end = std::copy(shorter, shorter_end, buffer);
  }
  const std::string text(buffer, end);
  return text.find_first_of(".ei") == std::string::npos ? text + ".0" : text;
}

int64_t LowestInteger(Type type) { return IsSignedInteger(type) ? -HighestInteger(type) - 1 : 0; }

int64_t HighestInteger(Type type) {
  if (type == Type::kBool) return 1;
  const int bits = 8 * SizeOf(type) - static_cast<int>(IsSignedInteger(type));
  return static_cast<int64_t>((uint64_t{1} << bits) - 1);
}

int64_t WrapInteger(int64_t value, Type type) {
  switch (type) {
    case Type::kBool:
      return value & 1;
    case Type::kI8:
      return static_cast<int8_t>(value);
    case Type::kU8:
      return static_cast<uint8_t>(value);
    case Type::kI16:
      return static_cast<int16_t>(value);
    case Type::kI32:
      return static_cast<int32_t>(value);
    case Type::kU32:
      return static_cast<uint32_t>(value);
    default:
      return value;
  }
}

FloatFormat FormatOf(Type type) {
  switch (type) {
    case Type::kF16:
      return {11, -14, 65504};
    case Type::kBF16:
      return {8, -126, 0x1.fep127};
    case Type::kTF32:
      return {11, -126, 0x1.ffcp127};
    case Type::kF32:
      return {24, -126, std::numeric_limits<float>::max()};
    default:
      return {53, -1022, std::numeric_limits<double>::max()};
  }
}

double RoundFloat(double value, Type type) {
  if (type == Type::kF32) return static_cast<float>(value);
  if (type == Type::kF64 || value == 0 || !std::isfinite(value)) return value;
  const FloatFormat format = FormatOf(type);
  const int last_place = std::max(std::ilogb(value), format.min_exponent) - format.precision + 1;
  const double units = std::ldexp(value, -last_place);
  // A GPU rounds a tie to tf32 away from zero.
  const double rounded =
      std::ldexp(type == Type::kTF32 ? std::round(units) : std::nearbyint(units), last_place);
  return std::abs(rounded) > format.largest ? std::copysign(kInfinity, value) : rounded;
}

Scalar FromInteger(int64_t value, Type type) {
  if (!IsFloat(type)) return {.type = type, .integer = WrapInteger(value, type)};
  return FromReal(type == Type::kF64 ? static_cast<double>(value) : RoundToOdd(value), type);
}

Scalar FromReal(double value, Type type) {
  if (IsFloat(type)) return {.type = type, .real = RoundFloat(value, type)};
  if (std::isnan(value)) return {.type = type};
  const int64_t lowest = LowestInteger(type);
  const int64_t highest = HighestInteger(type);
  if (value <= static_cast<double>(lowest)) return {.type = type, .integer = lowest};
  if (value >= static_cast<double>(highest)) return {.type = type, .integer = highest};
  return {.type = type, .integer = static_cast<int64_t>(value)};
}

Scalar CastScalar(const Scalar& value, Type type) {
  return IsFloat(value.type) ? FromReal(value.real, type) : FromInteger(value.integer, type);
}

int64_t ApplyToIntegers(Op op, Type type, int64_t a, int64_t b) {
  return WrapInteger(static_cast<int64_t>(ApplyModulo64(op, type, a, b)), type);
}

double ApplyToReals(Op op, double a, double b) {
  switch (op) {
    case Op::kAdd:
      return a + b;
    case Op::kSub:
      return a - b;
    case Op::kMul:
      return a * b;
    case Op::kDiv:
      return a / b;
    case Op::kMin:
      return a < b || std::isnan(a) ? a : b;
    case Op::kMax:
      return a > b || std::isnan(a) ? a : b;
    case Op::kNegate:
      return -a;
    case Op::kAbs:
      return std::abs(a);
    case Op::kExp:
      return std::exp(a);
    case Op::kExpm1:
      return std::expm1(a);
    case Op::kLog1p:
      return std::log1p(a);
    case Op::kFmod:
      return std::fmod(a, b);
    case Op::kLog:
      return std::log(a);
    case Op::kSqrt:
      return std::sqrt(a);
    case Op::kTanh:
      return std::tanh(a);
    case Op::kErf:
      return std::erf(a);
    case Op::kErfc:
      return std::erfc(a);
    case Op::kSin:
      return std::sin(a);
    case Op::kCos:
      return std::cos(a);
    case Op::kAtan:
      return std::atan(a);
    case Op::kPow:
      return std::pow(a, b);
    case Op::kFloor:
      return std::floor(a);
    case Op::kCeil:
      return std::ceil(a);
    case Op::kRound:
      return std::nearbyint(a);
    default:
      HONE_CHECK(IsComparison(op));
      return static_cast<double>(Compare(op, a, b));
  }
}

Scalar ApplyToScalars(Op op, const Scalar& a, const Scalar& b) {
  const Type type = IsComparison(op) ? Type::kBool : a.type;
  if (IsFloat(a.type)) return FromReal(ApplyToReals(op, a.real, b.real), type);
  return {.type = type, .integer = ApplyToIntegers(op, a.type, a.integer, b.integer)};
}

void LoadReals(const void* data, Type type, int64_t first, int64_t stride, std::span<double> out) {
  switch (type) {
    case Type::kF16:
      return Load<uint16_t>(data, first, stride, out, DecodeHalf);
    case Type::kBF16:
      return Load<uint16_t>(data, first, stride, out,
                            [](uint32_t bits) { return std::bit_cast<float>(bits << 16); });
    case Type::kF32:
      return Load<float>(data, first, stride, out);
    default:
      return Load<double>(data, first, stride, out);
  }
}

void LoadIntegers(const void* data, Type type, int64_t first, int64_t stride,
                  std::span<int64_t> out) {
  switch (type) {
    case Type::kI8:
      return Load<int8_t>(data, first, stride, out);
    case Type::kI16:
      return Load<int16_t>(data, first, stride, out);
    case Type::kI32:
      return Load<int32_t>(data, first, stride, out);
    case Type::kU32:
      return Load<uint32_t>(data, first, stride, out);
    case Type::kI64:
      return Load<int64_t>(data, first, stride, out);
    default:
      return Load<uint8_t>(data, first, stride, out);
  }
}

Scalar LoadScalar(const void* data, Type type, int64_t index) {
  Scalar value = {.type = type};
  if (IsFloat(type)) {
    LoadReals(data, type, index, 1, {&value.real, 1});
  } else {
    LoadIntegers(data, type, index, 1, {&value.integer, 1});
  }
  return value;
}

void StoreScalar(void* data, int64_t index, const Scalar& value) {
  const auto single = static_cast<float>(value.real);
  switch (value.type) {
    case Type::kF16:
      return Store(data, index, EncodeHalf(value.real));
    case Type::kBF16:
      return Store(data, index, static_cast<uint16_t>(std::bit_cast<uint32_t>(single) >> 16));
    case Type::kTF32:
    case Type::kF32:
      return Store(data, index, single);
    case Type::kF64:
      return Store(data, index, value.real);
    case Type::kBool:
    case Type::kI8:
    case Type::kU8:
      return Store(data, index, static_cast<uint8_t>(value.integer));
    case Type::kI16:
      return Store(data, index, static_cast<uint16_t>(value.integer));
    case Type::kI32:
    case Type::kU32:
      return Store(data, index, static_cast<uint32_t>(value.integer));
    case Type::kI64:
      return Store(data, index, value.integer);
  }
}

Scalar IdentityOf(Op reduction, Type type) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (reduction == Op::kAdd) return FromInteger(0, type);
  if (reduction == Op::kMul) return FromInteger(1, type);
  return FromReal(reduction == Op::kMax ? -kInfinity : kInfinity, type);
}

}  // namespace hone
