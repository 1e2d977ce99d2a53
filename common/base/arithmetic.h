#pragma once

#include <cstdint>

namespace hone {

// These divide as Python does, rounding the quotient down: FloorDiv(-7, 2) is -4, and FloorMod(-7,
// 2) is 1.
constexpr int64_t FloorDiv(int64_t a, int64_t b) {
  return a / b - static_cast<int64_t>(a % b != 0 && (a < 0) != (b < 0));
}
constexpr int64_t FloorMod(int64_t a, int64_t b) { return a - FloorDiv(a, b) * b; }

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return -FloorDiv(-a, b); }
constexpr int64_t RoundUp(int64_t a, int64_t multiple) { return CeilDiv(a, multiple) * multiple; }

}  // namespace hone
