#include "common/target/gpu.h"

#include <algorithm>

namespace hone {
namespace {

// The limits are those of "Technical Specifications per Compute Capability" in NVIDIA's CUDA
// programming guide.
// clang-format off
constexpr Gpu kGpus[] = {
    { 75,  64,  64, 1024, 16,  40,   4,  5.0,  64,  2,  512},  // T4
    { 80, 163, 164, 2048, 32, 108,  40, 11.0,  64, 32, 1024},  // A100
    { 86,  99, 100, 1536, 16,  82,   6,  6.0, 128,  2,  256},  // RTX 3090
    { 87, 163, 164, 1536, 16,  16,   4,  9.0, 128,  2, 1024},  // Orin
    { 89,  99, 100, 1536, 24, 128,  72,  3.0, 128,  2,  256},  // RTX 4090
    { 90, 227, 228, 2048, 32, 132,  50, 13.0, 128, 64, 1280},  // H100
    {100, 227, 228, 2048, 32, 148, 126, 25.0, 128, 64, 1024},  // B200
    {103, 227, 228, 2048, 32, 148, 126, 25.0, 128,  2, 1024},  // B300
    {120,  99, 100, 1536, 24, 170,  96,  4.0, 128,  2,  256},  // RTX 5090
};
// clang-format on

}  // namespace

Gpu GpuOf(const Target& target) {
  const int capability = ComputeCapability(target.model).value_or(0);
  const Gpu* known = std::ranges::find(kGpus, capability, &Gpu::capability);
  // The last row has the least shared memory of any GPU since sm_80, so it is safe for a new one.
  Gpu gpu = known != std::end(kGpus) ? *known : std::end(kGpus)[-1];
  gpu.capability = capability;
  if (target.multiprocessors > 0) gpu.multiprocessors = target.multiprocessors;
  return gpu;
}

}  // namespace hone
