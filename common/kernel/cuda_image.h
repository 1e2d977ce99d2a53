#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <span>
#include <string_view>

#include "common/kernel/abi.h"
#include "common/kernel/formula.h"

// This file defines the binary format of a CUDA kernel's `code`: its modules, and how to launch
// them. An image is a CudaImage header, its launches, their pointers, and then the modules, each
// padded with at least one zero to a multiple of 8 bytes. Images are stored and shipped, so a
// change of layout or meaning needs a new version. Built libraries read them with libc alone.

namespace hone {

// One argument of a launch. It is a device pointer, or a size in as many bytes.
struct CudaPointer {
  // These name the fields of KernelCall.
  enum class Place : int64_t { kTensor, kConstants, kScratch, kSize };

  Place place;
  // This is a TensorId for kTensor, a size's number for kSize, and otherwise an offset in bytes.
  int64_t position;
};

inline char* ArgumentOf(const CudaPointer& pointer, const KernelCall& call) {
  using enum CudaPointer::Place;
  if (pointer.place == kTensor) return static_cast<char*>(call.tensors[pointer.position]);
  if (pointer.place == kSize) return std::bit_cast<char*>(call.sizes[pointer.position]);
  return static_cast<char*>(pointer.place == kConstants ? call.constants : call.scratch) +
         pointer.position;
}

// A kernel may assume that tensors are aligned to this many bytes, and to no more.
inline constexpr int64_t kCudaTensorAlignment = 16;
// Constants and scratch start at a multiple of this. As on a CPU, their contents start undefined.
inline constexpr int64_t kCudaAlignment = 256;
// One launch takes at most this many pointers, which fill CUDA's 4 KiB of parameters.
inline constexpr int64_t kMostCudaPointers = 512;

// One launch of an `extern "C" __global__` function. Each launch ends before the next starts.
struct CudaLaunch {
  char name[96];   // The function's name ends with a zero byte.
  int64_t module;  // The function's module starts at this offset in CudaImage::modules().
  // If grid[0] is 0, a formula of the call's sizes gives it. The formula's steps follow the
  // launch's pointers, in the same array.
  uint32_t grid[3];
  uint32_t block[3];
  // This is the size of dynamic shared memory. It may exceed 48 KiB where the device allows.
  int64_t shared_bytes;
  int64_t first_pointer;
  int64_t pointer_count;
};

// The header of an image. Its methods read the arrays that follow it in memory.
struct CudaImage {
  static constexpr std::string_view kMagic = "honecuda";
  static constexpr int64_t kVersion = 1;

  // Returns the image in `bytes`, which must be aligned to 8 and outlive it. Returns null if the
  // image is truncated, malformed or of another version.
  static const CudaImage* From(std::string_view bytes);

  // Returns the launches of `prepare`, followed by those of `run`.
  std::span<const CudaLaunch> launches() const {
    return {reinterpret_cast<const CudaLaunch*>(this + 1),
            static_cast<size_t>(prepare_count + run_count)};
  }
  std::span<const CudaPointer> pointers() const {
    return {reinterpret_cast<const CudaPointer*>(launches().data() + launches().size()),
            static_cast<size_t>(pointer_count)};
  }
  // Returns the formula for the launch's grid[0], or no steps if that is fixed.
  std::span<const FormulaStep> GridFormula(const CudaLaunch& launch) const {
    static_assert(sizeof(FormulaStep) == sizeof(CudaPointer));
    if (launch.grid[0] != 0) return {};
    const auto rest = pointers().subspan(launch.first_pointer + launch.pointer_count);
    return FirstFormula({reinterpret_cast<const FormulaStep*>(rest.data()), rest.size()});
  }
  std::array<uint32_t, 3> GridAt(const CudaLaunch& launch, const int64_t* sizes) const {
    std::array<uint32_t, 3> grid = std::to_array(launch.grid);
    if (grid[0] == 0) grid[0] = static_cast<uint32_t>(Evaluate(GridFormula(launch), sizes));
    return grid;
  }
  std::string_view modules() const {
    return {reinterpret_cast<const char*>(pointers().data() + pointer_count),
            static_cast<size_t>(module_bytes)};
  }

  char magic[8];
  int64_t version;
  int64_t prepare_count;
  int64_t run_count;
  int64_t pointer_count;
  int64_t module_bytes;
};

inline const CudaImage* CudaImage::From(std::string_view bytes) {
  if (bytes.size() < sizeof(CudaImage) || !bytes.starts_with(kMagic)) return nullptr;
  const auto* image = reinterpret_cast<const CudaImage*>(bytes.data());
  if (image->version != kVersion) return nullptr;
  uint64_t size = sizeof(CudaImage);
  const auto take = [&](uint64_t count, uint64_t each) {
    size += count * each;
    return count <= bytes.size();
  };
  if (!take(image->prepare_count, sizeof(CudaLaunch)) ||
      !take(image->run_count, sizeof(CudaLaunch)) ||
      !take(image->pointer_count, sizeof(CudaPointer)) || !take(image->module_bytes, 1) ||
      size != bytes.size() || bytes.back() != '\0') {
    return nullptr;
  }
  for (const CudaLaunch& launch : image->launches()) {
    if (launch.name[sizeof(launch.name) - 1] != '\0' || launch.module < 0 ||
        launch.module >= image->module_bytes || launch.pointer_count < 0 ||
        launch.pointer_count > kMostCudaPointers || launch.first_pointer < 0 ||
        launch.first_pointer > image->pointer_count - launch.pointer_count ||
        (launch.grid[0] == 0 && image->GridFormula(launch).empty())) {
      return nullptr;
    }
  }
  return image;
}

}  // namespace hone
