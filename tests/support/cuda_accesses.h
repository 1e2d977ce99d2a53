#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

namespace hone::emulation {

// What a launch's accesses to memory would cost on a GPU, summed over its warps.
struct AccessCounts {
  // A request to shared memory takes one pass for each 128 bytes that its lanes may ask for, and a
  // further pass for each bank conflict.
  int64_t shared_passes = 0;
  int64_t bank_conflicts = 0;
  // A request to global memory touches sectors of 32 bytes. Its ideal is the number that its bytes
  // would fill if they were contiguous and aligned.
  struct Sectors {
    int64_t touched = 0;
    int64_t ideal = 0;

    double Ratio() const {
      return ideal == 0 ? 1 : static_cast<double>(touched) / static_cast<double>(ideal);
    }
  };
  Sectors loads;
  Sectors stores;
};

// One lane's part in a request. A lane that is masked off has no bytes.
struct LaneAccess {
  uintptr_t address = 0;
  int bytes = 0;
  bool shared = false;
  bool write = false;
};

// Puts the accesses of a block's threads, which run one after another, back together as the
// requests of its warps. Lanes make a request together when they are at the same place in the code
// for the same time.
class AccessCounter {
 public:
  AccessCounter(size_t threads, AccessCounts& counts);

  void Note(int thread, const void* site, const LaneAccess& access);

  // Counts the accesses so far. Call it only when all threads are at the same place.
  void Flush();

 private:
  // Each warp has, for each place in the code, each lane's accesses there.
  std::vector<std::map<const void*, std::vector<std::vector<LaneAccess>>>> warps_;
  AccessCounts& counts_;
};

}  // namespace hone::emulation
