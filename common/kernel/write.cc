#include "common/kernel/write.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "common/base/check.h"
#include "common/kernel/weights.h"

namespace hone {
namespace {

template <typename T>
std::string_view BytesOf(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

}  // namespace

std::string WriteCudaImage(const std::vector<std::string_view>& modules,
                           std::span<const CudaLaunchSpec> prepare,
                           std::span<const CudaLaunchSpec> run) {
  std::string code;
  std::vector<int64_t> starts;
  for (const std::string_view module : modules) {
    starts.push_back(std::ssize(code));
    code.append(module).append(8 - (module.size() % 8), '\0');
  }
  std::vector<CudaLaunch> launches;
  std::vector<CudaPointer> pointers;
  for (const std::span<const CudaLaunchSpec> specs : {prepare, run}) {
    for (const CudaLaunchSpec& spec : specs) {
      CudaLaunch launch = {.module = starts.at(spec.module),
                           .shared_bytes = spec.shared_bytes,
                           .first_pointer = std::ssize(pointers),
                           .pointer_count = std::ssize(spec.pointers)};
      HONE_CHECK(spec.name.size() < sizeof(launch.name));
      spec.name.copy(launch.name, spec.name.size());
      std::ranges::copy(spec.grid, launch.grid);
      std::ranges::copy(spec.block, launch.block);
      if (!spec.grid_formula.empty()) launch.grid[0] = 0;
      launches.push_back(launch);
      pointers.insert(pointers.end(), spec.pointers.begin(), spec.pointers.end());
      for (const FormulaStep& step : spec.grid_formula)
        pointers.push_back(std::bit_cast<CudaPointer>(step));
    }
  }
  CudaImage image = {.version = CudaImage::kVersion,
                     .prepare_count = std::ssize(prepare),
                     .run_count = std::ssize(run),
                     .pointer_count = std::ssize(pointers),
                     .module_bytes = std::ssize(code)};
  std::ranges::copy(CudaImage::kMagic, image.magic);
  return std::string(BytesOf<CudaImage>({&image, 1}))
      .append(BytesOf<CudaLaunch>(launches))
      .append(BytesOf<CudaPointer>(pointers))
      .append(code);
}

int64_t WeightsFileBytes(std::span<const std::string_view> tensors) {
  size_t bytes = sizeof(WeightsHeader);
  for (const std::string_view tensor : tensors) bytes += sizeof(WeightsChecksum) + tensor.size();
  return static_cast<int64_t>(bytes);
}

void WriteWeightsFile(std::string_view key, std::span<const std::string_view> tensors, char* file) {
  WeightsHeader header = {.version = WeightsHeader::kVersion, .bytes = WeightsFileBytes(tensors)};
  std::ranges::copy(WeightsHeader::kMagic, header.magic);
  HONE_CHECK(key.size() < sizeof(header.key));
  std::ranges::copy(key, header.key);
  const auto put = [&](std::string_view bytes) { file = std::ranges::copy(bytes, file).out; };
  put(BytesOf<WeightsHeader>({&header, 1}));
  for (const std::string_view tensor : tensors) {
    const WeightsChecksum checksum = ChecksumOf(tensor);
    put(BytesOf<WeightsChecksum>({&checksum, 1}));
    put(tensor);
  }
}

}  // namespace hone
