#pragma once

#include <cstdint>
#include <memory>

#include "runner_agent/cuda/session.h"

namespace hone::sandbox {

// Owns whole pages of a GPU's memory, with unmapped addresses on each side.
class GuardedMemory {
 public:
  // Maps at least `bytes` for reading and writing. Returns null if the GPU has no room.
  static std::unique_ptr<GuardedMemory> Map(const CudaSession& session, int64_t bytes);

  GuardedMemory(const GuardedMemory&) = delete;
  GuardedMemory& operator=(const GuardedMemory&) = delete;
  ~GuardedMemory();

  char* begin() const { return begin_; }
  char* end() const { return begin_ + size_; }

  // Returns whether Map would give the same number of pages for `bytes`.
  bool Suits(int64_t bytes) const;

  // Waits for the stream, and then changes the protection of the pages.
  void Allow(cu::Access access) const;

 private:
  GuardedMemory(const CudaSession& session, int64_t page, char* begin, int64_t size)
      : session_(session), page_(page), begin_(begin), size_(size) {}

  const CudaSession& session_;
  int64_t page_;
  char* begin_;
  int64_t size_;
};

// Holds a tensor, or a kernel's constants or scratch. The rest of its pages is a red zone.
struct GpuBuffer {
  // These two only queue their work.
  void Fill(const CudaSession& session, uint8_t value) const;
  void FillRedZone(const CudaSession& session, uint8_t value) const;

  // Fails the kernel unless the red zone is still filled with kRedZoneFill.
  void VerifyRedZone(const CudaSession& session) const;

  std::shared_ptr<GuardedMemory> memory;
  char* data = nullptr;
  int64_t bytes = 0;
};

}  // namespace hone::sandbox
