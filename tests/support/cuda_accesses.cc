#include "tests/support/cuda_accesses.h"

#include <algorithm>
#include <array>
#include <span>

#include "tests/support/cuda_warp.h"

namespace hone::emulation {
namespace {

constexpr int kBanks = 32;
constexpr int kBankBytes = 4;
constexpr int kSectorBytes = 32;

// Returns the distinct aligned pieces of memory, of `unit` bytes each, that the lanes touch.
std::vector<uintptr_t> Touched(std::span<const LaneAccess> lanes, int unit) {
  std::vector<uintptr_t> pieces;
  for (const LaneAccess& lane : lanes) {
    for (int at = 0; at < lane.bytes; at += unit) pieces.push_back((lane.address + at) / unit);
  }
  std::ranges::sort(pieces);
  pieces.erase(std::unique(pieces.begin(), pieces.end()), pieces.end());
  return pieces;
}

// Vectors of 8 bytes are served half a warp at a time, and those of 16 bytes a quarter. Lanes that
// want the same word share it.
void CountShared(std::span<const LaneAccess> lanes, int bytes, AccessCounts& counts) {
  const int in_pass = kBanks * kBankBytes / std::max(bytes, kBankBytes);
  for (int first = 0; first < kLanes; first += in_pass) {
    std::array<int, kBanks> words{};
    for (const uintptr_t word : Touched(lanes.subspan(first, in_pass), kBankBytes)) {
      ++words[word % kBanks];
    }
    const int passes = std::ranges::max(words);
    counts.shared_passes += passes;
    counts.bank_conflicts += std::max(passes - 1, 0);
  }
}

void CountRequest(std::span<const LaneAccess> lanes, AccessCounts& counts) {
  const LaneAccess& any = *std::ranges::max_element(lanes, {}, &LaneAccess::bytes);
  if (any.bytes == 0) return;
  if (any.shared) return CountShared(lanes, any.bytes, counts);
  AccessCounts::Sectors& sectors = any.write ? counts.stores : counts.loads;
  sectors.touched += std::ssize(Touched(lanes, kSectorBytes));
  sectors.ideal += (std::ssize(Touched(lanes, any.bytes)) * any.bytes - 1) / kSectorBytes + 1;
}

}  // namespace

AccessCounter::AccessCounter(size_t threads, AccessCounts& counts)
    : warps_((threads + kLanes - 1) / kLanes), counts_(counts) {}

void AccessCounter::Note(int thread, const void* site, const LaneAccess& access) {
  std::vector<std::vector<LaneAccess>>& lanes = warps_[thread / kLanes][site];
  lanes.resize(kLanes);
  lanes[thread % kLanes].push_back(access);
}

void AccessCounter::Flush() {
  for (auto& sites : warps_) {
    for (auto& [site, lanes] : sites) {
      const size_t times = std::ranges::max(lanes, {}, &std::vector<LaneAccess>::size).size();
      for (size_t time = 0; time < times; ++time) {
        std::array<LaneAccess, kLanes> request;
        for (int lane = 0; lane < kLanes; ++lane) {
          if (time < lanes[lane].size()) request[lane] = lanes[lane][time];
        }
        CountRequest(request, counts_);
      }
      for (std::vector<LaneAccess>& lane : lanes) lane.clear();
    }
  }
}

}  // namespace hone::emulation
