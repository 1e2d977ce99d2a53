#pragma once

#include "absl/functional/function_ref.h"
#include "common/cuda/local_gpu.h"

namespace hone::sandbox {

// A child's context on a GPU, and its one stream. They last as long as the process, which a failed
// call ends: most of a kernel's faults leave a context of no further use.
class CudaSession {
 public:
  explicit CudaSession(int ordinal);

  const cu::Driver& driver() const { return *driver_; }
  const LocalGpu& gpu() const { return gpu_; }
  cu::Stream stream() const { return stream_; }

  // Any call may report an earlier launch's fault, and then the kernel gets the blame. It gets it
  // for other errors too where the call was about the kernel itself.
  void Must(cu::Result result, const char* doing) const;
  void MustForKernel(cu::Result result, const char* doing) const;

  void Wait() const;

  // The seconds that the GPU takes for what `queue` puts in the stream.
  double Time(absl::FunctionRef<void()> queue) const;

 private:
  const cu::Driver* driver_;
  LocalGpu gpu_;
  cu::Stream stream_ = nullptr;
  cu::Event start_ = nullptr;
  cu::Event end_ = nullptr;
};

}  // namespace hone::sandbox
