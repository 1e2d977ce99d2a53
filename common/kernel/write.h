#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/kernel/cuda_image.h"

// These functions write the formats that built libraries read: CUDA images and weights files.

namespace hone {

// One launch to write into an image. The fields mean what they do in CudaLaunch.
struct CudaLaunchSpec {
  std::string name;
  std::array<uint32_t, 3> grid = {1, 1, 1};
  std::array<uint32_t, 3> block = {1, 1, 1};
  int64_t shared_bytes = 0;
  std::vector<CudaPointer> pointers;
  std::vector<FormulaStep> grid_formula;  // If it has steps, it takes the place of grid[0].
  size_t module = 0;  // This is a position in the `modules` given to WriteCudaImage.
};

// Returns an image in the format of cuda_image.h. Each module is a cubin, or CUDA source for an
// emulated target.
std::string WriteCudaImage(const std::vector<std::string_view>& modules,
                           std::span<const CudaLaunchSpec> prepare,
                           std::span<const CudaLaunchSpec> run);

// WriteWeightsFile writes a library's weights file to `file`, which must have room for
// WeightsFileBytes(tensors). `key` is the program's `weights_key`, and `tensors` are the bytes of
// its constants, in order.
int64_t WeightsFileBytes(std::span<const std::string_view> tensors);
void WriteWeightsFile(std::string_view key, std::span<const std::string_view> tensors, char* file);

}  // namespace hone
