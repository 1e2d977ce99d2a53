#include "builder_worker/cuda/instructions.h"

#include <algorithm>

#include "common/base/check.h"

namespace hone::cuda {
namespace {

// The operands of mma.sync are made of 8 by 8 squares, in which four neighbouring lanes share a row
// and each has two neighbouring cells of it. Squares go down first, then across. See "Matrix
// Fragments for mma.m16n8k16 with floating point type" in NVIDIA's PTX manual.
template <int kRows, int kColumns>
std::vector<Cell> Squares(const Index& lane) {
  std::vector<Cell> cells;
  for (int left = 0; left < kColumns; left += 8) {
    for (int top = 0; top < kRows; top += 8) {
      for (const int half : {0, 1}) {
        cells.push_back({FloorDiv(lane, 4) + top, FloorMod(lane, 4) * 2 + left + half});
      }
    }
  }
  return cells;
}

template <Fragment kFragment>
std::vector<Cell> Transposed(const Index& lane) {
  std::vector<Cell> cells = kFragment(lane);
  for (Cell& cell : cells) std::swap(cell.row, cell.column);
  return cells;
}

constexpr Spelling kSpellings[] = {
    {"mma_m16n8k16_f16", Squares<16, 8>, {Squares<16, 16>, Transposed<Squares<8, 16>>}, R"(
HONE_INLINE void mma_m16n8k16_f16(f32& c0, f32& c1, f32& c2, f32& c3, const f16 (&a)[8],
                                  const f16 (&b)[4]) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3)
               : "r"(pair(a[0], a[1])), "r"(pair(a[2], a[3])), "r"(pair(a[4], a[5])),
                 "r"(pair(a[6], a[7])), "r"(pair(b[0], b[1])), "r"(pair(b[2], b[3])));
}
)"},
};

}  // namespace

const Spelling& SpellingOf(const Instruction& instruction) {
  const Spelling* found = std::ranges::find(kSpellings, instruction.name, &Spelling::name);
  HONE_CHECK(found != std::end(kSpellings));
  return *found;
}

}  // namespace hone::cuda
