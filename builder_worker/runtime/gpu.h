#pragma once

#include <cstdint>
#include <span>

#include "builder_worker/runtime/library.h"
#include "common/kernel/abi.h"
#include "common/runtime/error_message.h"

namespace hone {

// These are calls in a row between which the host has nothing to do.
struct GpuCalls {
  std::span<const TableCall> calls;
  // The same arguments and sizes must always give the calls the same parameters.
  void* const* arguments;
  const int64_t* sizes;
  // Returns one call's parameters, which last until it is called again.
  KernelCall (*bind)(const GpuCalls& all, const TableCall& call);
  LibraryHandle* handle;
};

// Holds what a handle has on a GPU: a context, its library's kernels in that context, and a stream.
// Only libraries with CUDA kernels contain the implementation. Call the other methods between Enter
// and Leave.
class LibraryGpu {
 public:
  // Makes the context current, on top of the thread's.
  virtual bool Enter(ErrorMessage& error) = 0;
  virtual void Leave() = 0;

  // Waits for all of the context's work, and destroys this object. It needs no Enter.
  virtual void Close() = 0;

  virtual char* constants() const = 0;
  virtual char* arena() const = 0;
  virtual void* stream() const = 0;

  // Allocate returns null on failure. Free waits for the stream, and takes null too.
  virtual char* Allocate(int64_t bytes, ErrorMessage& error) = 0;
  virtual void Free(char* memory) = 0;

  // These queue work: Run and Copy on any stream, and the others on the handle's.
  virtual bool Upload(char* to, const void* from, int64_t bytes, ErrorMessage& error) = 0;
  virtual bool Download(void* to, const char* from, int64_t bytes, ErrorMessage& error) = 0;
  virtual bool Copy(char* to, const char* from, int64_t bytes, void* stream,
                    ErrorMessage& error) = 0;
  virtual bool Prepare(int64_t kernel, const KernelCall& call, ErrorMessage& error) = 0;
  virtual bool Run(const GpuCalls& calls, void* stream, ErrorMessage& error) = 0;

  // Waits for the work on any stream, and then copies these bytes to the host.
  virtual bool Fetch(void* to, const char* from, int64_t bytes, void* stream,
                     ErrorMessage& error) = 0;

  // Returns whether work on this stream goes into a graph in place of running.
  virtual bool IsCapturing(void* stream) = 0;

  // Waits for the handle's stream.
  virtual bool Wait(ErrorMessage& error) = 0;

 protected:
  ~LibraryGpu() = default;
};

}  // namespace hone
