#pragma once

#include "common/cuda/driver.h"
#include "common/kernel/abi.h"
#include "common/kernel/cuda_image.h"

namespace hone::cu {

// Holds a CUDA kernel that is loaded in a context, for a runner and a built library alike. That
// context must be current in every call. An object of all zeros has nothing loaded.
class LoadedImage {
 public:
  // Both arguments must last until Unload, which must follow even a failure.
  Result Load(const Driver& driver, const CudaImage& image);
  void Unload();

  // These are the kernel's two functions, and take device pointers in `call`. Each queues its
  // launches and does nothing else, so the stream may be one that is being captured.
  Result Prepare(const KernelCall& call, Stream stream) const;
  Result Run(const KernelCall& call, Stream stream) const;

  // Adds the launches of Run to a graph, in a row after the node `last`, which may be null. It then
  // sets `last` to the end of that row.
  Result AddRun(const KernelCall& call, Graph graph, GraphNode& last) const;

 private:
  // There is one entry for each launch.
  struct Entry {
    Module module;  // Only the first launch from a module has this set.
    Function function;
  };

  Result LoadEntry(int64_t index);
  // Calls `use` with the KernelParameters of each of these launches, until it fails.
  Result ForEachLaunch(int64_t first, int64_t count, const KernelCall& call, const auto& use) const;
  Result Launch(int64_t first, int64_t count, const KernelCall& call, Stream stream) const;

  const Driver* driver_ = nullptr;
  const CudaImage* image_ = nullptr;
  Entry* entries_ = nullptr;
};

}  // namespace hone::cu
