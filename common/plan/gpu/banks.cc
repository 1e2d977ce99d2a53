#include "common/plan/gpu/banks.h"

#include <algorithm>
#include <bit>
#include <vector>

namespace hone {
namespace {

// A pass serves as many lanes as have 128 bytes between them. Lanes that want the same vector share
// it.
int ConflictsOf(const WarpRequest& request, int64_t length, int size, const RowLayout& layout) {
  const int bytes = std::max(request.width * size, kBankBytes);
  const int in_pass = kBankRowBytes / bytes;
  std::array<int64_t, kWarpSize> vectors{};
  std::ranges::transform(request.cells, vectors.begin(), [&](const WarpRequest::Cell& cell) {
    const int64_t byte = (cell.row * (length + layout.padding) + cell.column) * size;
    return SwizzledByte(byte, layout.swizzled_row_bytes) / bytes;
  });
  int conflicts = 0;
  for (int first = 0; first < kWarpSize; first += in_pass) {
    const std::span pass = std::span(vectors).subspan(first, in_pass);
    std::ranges::sort(pass);
    std::array<int, kWarpSize> in_bank{};
    for (const int64_t at : std::span(pass.begin(), std::unique(pass.begin(), pass.end()))) {
      ++in_bank[at % in_pass];
    }
    conflicts += std::ranges::max(in_bank) - 1;
  }
  return conflicts;
}

}  // namespace

int64_t SwizzledByte(int64_t byte, int swizzled_row_bytes) {
  if (swizzled_row_bytes == 0) return byte;
  const int orders = std::min(swizzled_row_bytes, kBankRowBytes) / kWidestAccessBytes;
  const int64_t line = byte / std::max(swizzled_row_bytes, kBankRowBytes);
  return byte ^ (line % orders * kWidestAccessBytes);
}

RowLayout ChooseRowLayout(int64_t length, int size, std::span<const WarpRequest> requests,
                          const RowChoices& choices) {
  const int unit = std::ranges::max(requests, {}, &WarpRequest::width).width;
  std::vector<RowLayout> layouts;
  for (int padding = 0; padding * size <= choices.most_padding_bytes; padding += unit) {
    layouts.push_back({.padding = padding});
  }
  if (const auto bytes = static_cast<int>(length * size);
      bytes > kWidestAccessBytes && std::has_single_bit<uint32_t>(bytes)) {
    layouts.insert(choices.swizzle_first ? layouts.begin() + 1 : layouts.end(),
                   {.swizzled_row_bytes = bytes});
  }
  for (RowLayout& layout : layouts) {
    for (const WarpRequest& request : requests) {
      layout.conflicts += request.weight * ConflictsOf(request, length, size, layout);
    }
    if (layout.conflicts == 0) return layout;
  }
  return std::ranges::min(layouts, {}, &RowLayout::conflicts);
}

}  // namespace hone
