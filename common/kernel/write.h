#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/kernel/cuda_image.h"

// Writers of the formats that built libraries read.

namespace hone {

// As in CudaLaunch.
struct CudaLaunchSpec {
  std::string name;
  std::array<uint32_t, 3> grid = {1, 1, 1};
  std::array<uint32_t, 3> block = {1, 1, 1};
  int64_t shared_bytes = 0;
  std::vector<CudaPointer> pointers;
  size_t module = 0;  // A position in `modules`.
};

// A module is a cubin, or for an emulated target the CUDA source.
std::string WriteCudaImage(const std::vector<std::string_view>& modules,
                           std::span<const CudaLaunchSpec> prepare,
                           std::span<const CudaLaunchSpec> run);

// The weights file of a library, in the WeightsFileBytes at `file`. `key` is the program's
// `weights_key`, and `tensors` are the bytes of its constants, in order.
int64_t WeightsFileBytes(std::span<const std::string_view> tensors);
void WriteWeightsFile(std::string_view key, std::span<const std::string_view> tensors, char* file);

}  // namespace hone
