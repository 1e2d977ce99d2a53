#pragma once

#include <cstdint>
#include <memory>

#include "runner_agent/cuda/session.h"

namespace hone::sandbox {

// Whole pages of a GPU's memory, with unmapped addresses on each side.
class GuardedMemory {
 public:
  // Room for at least `bytes`, to read and write. Null if the GPU has none.
  static std::unique_ptr<GuardedMemory> Map(const CudaSession& session, int64_t bytes);

  GuardedMemory(const GuardedMemory&) = delete;
  GuardedMemory& operator=(const GuardedMemory&) = delete;
  ~GuardedMemory();

  char* begin() const { return begin_; }
  char* end() const { return begin_ + size_; }

  // Whether Map would give as many pages for `bytes`.
  bool Suits(int64_t bytes) const;

  // Waits for the stream first.
  void Allow(cu::Access access) const;

 private:
  GuardedMemory(const CudaSession& session, int64_t page, char* begin, int64_t size)
      : session_(session), page_(page), begin_(begin), size_(size) {}

  const CudaSession& session_;
  int64_t page_;
  char* begin_;
  int64_t size_;
};

// A tensor, or a kernel's constants or scratch. The rest of its pages is a red zone.
struct GpuBuffer {
  // These queue their work.
  void Fill(const CudaSession& session, uint8_t value) const;
  void FillRedZone(const CudaSession& session, uint8_t value) const;

  // For one that was filled with kRedZoneFill.
  void VerifyRedZone(const CudaSession& session) const;

  std::shared_ptr<GuardedMemory> memory;
  char* data = nullptr;
  int64_t bytes = 0;
};

}  // namespace hone::sandbox
