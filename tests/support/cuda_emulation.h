#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "tests/support/cuda_accesses.h"

namespace hone {

// CUDA source that runs on the host: blocks one after another, and a block's threads as fibers. It
// proves indexing and synchronisation, and counts accesses to memory. It says nothing of time.
//
// The source includes no header, and its `extern "C" __global__` functions take only pointers. It
// may use threadIdx, blockIdx, blockDim, gridDim, __syncthreads, __trap, C's math, and the
// functions that hone's prelude leaves to a CUDA compiler. Only accesses through those functions
// are checked. A user's own kernel comes alone, and gets cuda_user_stand_ins.inc in their place.
class EmulatedModule {
 public:
  // Compiles with the host's C++ compiler, each source in a namespace of its own. Internal, with
  // the compiler's messages, if that fails. What it makes is kept in the folder
  // $HONE_EMULATION_CACHE, if that is set.
  static absl::StatusOr<std::unique_ptr<EmulatedModule>> Compile(
      std::span<const std::string> sources);
  static absl::StatusOr<std::unique_ptr<EmulatedModule>> Compile(const std::string& source) {
    return Compile({&source, 1});
  }

  EmulatedModule(const EmulatedModule&) = delete;
  EmulatedModule& operator=(const EmulatedModule&) = delete;
  ~EmulatedModule();

  bool Has(const std::string& name) const;

  // Runs a whole grid, and takes three sizes for each of `grid` and `block`. With `sizes`, only
  // that many bytes from each pointer may be accessed. Internal, naming the fault, for a race in
  // shared memory, a misaligned or stray access, a barrier or a warp's instruction that some
  // threads miss, and a trap. One launch runs at a time in a process.
  absl::Status Launch(const std::string& name, const uint32_t* grid, const uint32_t* block,
                      int64_t shared_bytes, std::span<void* const> pointers,
                      std::span<const int64_t> sizes = {}) const;

  // Runs `sample` blocks of a launch of generated source, and counts their accesses to memory.
  absl::StatusOr<emulation::AccessCounts> Count(const std::string& name, uint32_t blocks,
                                                uint32_t threads, int64_t shared_bytes,
                                                std::span<void* const> pointers,
                                                int64_t sample) const;

 private:
  explicit EmulatedModule(void* library) : library_(library) {}

  void* library_;
};

}  // namespace hone
