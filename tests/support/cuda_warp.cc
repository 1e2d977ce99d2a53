#include "tests/support/cuda_warp.h"

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

namespace hone::emulation {
namespace {

struct Cell {
  int row;
  int column;
};

// "Matrix Fragments for mma.m16n8k16 with floating point type", and the sections for m16n8k8,
// m16n8k32 and m8n8k16. Each gives element i of a lane in terms of groupID and threadID_in_group.
Cell CellOfA(const Product& shape, int group, int member, int i) {
  if (shape.a_type == Element::kTF32)
    return {i % 2 == 0 ? group : group + 8, i < 2 ? member : member + 4};
  if (shape.m == 8) return {group, member * 4 + i};
  if (shape.k == 8) return {i < 2 ? group : group + 8, member * 2 + (i & 1)};
  if (shape.k == 16) {
    return {i < 2 || (i >= 4 && i < 6) ? group : group + 8, member * 2 + (i & 1) + (i < 4 ? 0 : 8)};
  }
  return {i < 4 || (i >= 8 && i < 12) ? group : group + 8, member * 4 + (i & 3) + (i < 8 ? 0 : 16)};
}

Cell CellOfB(const Product& shape, int group, int member, int i) {
  if (shape.b_type == Element::kTF32) return {i == 0 ? member : member + 4, group};
  if (shape.m == 8) return {member * 4 + i, group};
  if (shape.k == 8) return {member * 2 + i, group};
  if (shape.k == 16) return {member * 2 + (i & 1) + (i < 2 ? 0 : 8), group};
  return {member * 4 + (i & 3) + (i < 4 ? 0 : 16), group};
}

Cell CellOfC(int group, int member, int i) {
  return {i < 2 ? group : group + 8, member * 2 + (i & 1)};
}

float HalfValue(unsigned bits) {
  const int exponent = static_cast<int>(bits >> 10 & 31);
  const auto fraction = static_cast<float>(bits & 1023);
  float size = std::ldexp(exponent == 0 ? 2 * fraction : 1024 + fraction, exponent - 25);
  if (exponent == 31) size = fraction == 0 ? std::numeric_limits<float>::infinity() : std::nanf("");
  return (bits & 0x8000) != 0 ? -size : size;
}

// Elements go from the low bits of a register to the high ones.
float ElementOf(const unsigned* registers, Element type, int i) {
  if (type == Element::kTF32) return std::bit_cast<float>(registers[i] & ~0x1fffU);
  const unsigned half = registers[i / 2] >> (16 * (i % 2)) & 0xffff;
  if (type == Element::kF16) return HalfValue(half);
  return std::bit_cast<float>(half << 16);
}

float ByteOf(const unsigned* registers, Element type, int i) {
  const auto byte = static_cast<uint8_t>(registers[i / 4] >> (8 * (i % 4)));
  return type == Element::kU8 ? static_cast<float>(byte)
                              : static_cast<float>(static_cast<int8_t>(byte));
}

}  // namespace

// Lanes 8n to 8n + 7 give the rows of matrix n. Four lanes in a row receive one row, or with .trans
// one column.
void LoadMatrices(const std::array<MatrixLoad*, kLanes>& lanes) {
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int matrix = 0; matrix < lanes[lane]->count; ++matrix) {
      std::array<uint16_t, 2> pair{};
      for (int i = 0; i < 2; ++i) {
        Cell cell{lane / 4, lane % 4 * 2 + i};
        if (lanes[lane]->transposed) cell = {cell.column, cell.row};
        const auto* row = static_cast<const uint16_t*>(lanes[8 * matrix + cell.row]->row);
        std::memcpy(&pair[i], row + cell.column, sizeof pair[i]);
      }
      lanes[lane]->words[matrix] = std::bit_cast<unsigned>(pair);
    }
  }
}

void Multiply(const std::array<Product*, kLanes>& lanes) {
  const Product& shape = *lanes[0];
  const bool integers = shape.a_type == Element::kI8 || shape.a_type == Element::kU8;
  const auto element = integers ? ByteOf : ElementOf;
  float a[16][32];
  float b[32][8];
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < shape.m * shape.k / kLanes; ++i) {
      const Cell cell = CellOfA(shape, lane >> 2, lane % 4, i);
      a[cell.row][cell.column] = element(lanes[lane]->a, shape.a_type, i);
    }
    for (int i = 0; i < shape.k * shape.n / kLanes; ++i) {
      const Cell cell = CellOfB(shape, lane >> 2, lane % 4, i);
      b[cell.row][cell.column] = element(lanes[lane]->b, shape.b_type, i);
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < shape.m * shape.n / kLanes; ++i) {
      const Cell cell = CellOfC(lane >> 2, lane % 4, i);
      for (int k = 0; k < shape.k; ++k) {
        const float product = a[cell.row][k] * b[k][cell.column];
        if (integers) {
          *static_cast<unsigned*>(lanes[lane]->c[i]) += static_cast<int>(product);
        } else {
          *static_cast<float*>(lanes[lane]->c[i]) += product;
        }
      }
    }
  }
}

}  // namespace hone::emulation
