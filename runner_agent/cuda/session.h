#pragma once

#include "absl/functional/function_ref.h"
#include "common/cuda/local_gpu.h"

namespace hone::sandbox {

// Holds a child's context on a GPU, and its one stream. A failed driver call ends the process,
// since most of a kernel's faults leave a context unusable.
class CudaSession {
 public:
  explicit CudaSession(int ordinal);

  const cu::Driver& driver() const { return *driver_; }
  const LocalGpu& gpu() const { return gpu_; }
  cu::Stream stream() const { return stream_; }

  // Both end the process unless `result` is success. Any call may report an earlier launch's fault,
  // which is blamed on the kernel. CheckKernelCall is for calls that load or launch the kernel, and
  // blames it for all other errors too.
  void Check(cu::Result result, const char* doing) const;
  void CheckKernelCall(cu::Result result, const char* doing) const;

  void Wait() const;

  // Returns the seconds that the GPU takes for the work that `queue` puts in the stream.
  double Time(absl::FunctionRef<void()> queue) const;

 private:
  const cu::Driver* driver_;
  LocalGpu gpu_;
  cu::Stream stream_ = nullptr;
  cu::Event start_ = nullptr;
  cu::Event end_ = nullptr;
};

}  // namespace hone::sandbox
