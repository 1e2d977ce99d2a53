#include "common/cuda/loaded_image.h"

#include <algorithm>
#include <cstdlib>

namespace hone::cu {
namespace {

// Returns the most over all launches of one function, since the limit belongs to the function.
int MostSharedBytes(const CudaImage& image, const CudaLaunch& of) {
  int64_t most = 0;
  for (const CudaLaunch& launch : image.launches()) {
    if (launch.module == of.module && std::string_view(launch.name) == of.name) {
      most = std::max(most, launch.shared_bytes);
    }
  }
  return static_cast<int>(most);
}

}  // namespace

Result LoadedImage::Load(const Driver& driver, const CudaImage& image) {
  driver_ = &driver;
  image_ = &image;
  entries_ = static_cast<Entry*>(std::calloc(image.launches().size() + 1, sizeof(Entry)));
  Result result = entries_ != nullptr ? Result::kSuccess : Result::kOutOfMemory;
  for (int64_t i = 0; i < std::ssize(image.launches()) && result == Result::kSuccess; ++i) {
    result = LoadEntry(i);
  }
  return result;
}

Result LoadedImage::LoadEntry(int64_t index) {
  const std::span<const CudaLaunch> launches = image_->launches();
  const CudaLaunch& launch = launches[index];
  Module& module =
      entries_[std::ranges::find(launches, launch.module, &CudaLaunch::module) - launches.begin()]
          .module;
  if (module == nullptr) {
    Module loaded = nullptr;
    const Result result = driver_->ModuleLoadData(&loaded, &image_->modules()[launch.module]);
    if (result != Result::kSuccess) return result;
    module = loaded;
  }
  // This also ends any lazy loading, which a capture would not allow.
  Function& function = entries_[index].function;
  const Result result = driver_->ModuleGetFunction(&function, module, launch.name);
  if (result != Result::kSuccess || launch.shared_bytes == 0) return result;
  return driver_->FuncSetAttribute(function, kMostDynamicSharedBytes,
                                   MostSharedBytes(*image_, launch));
}

void LoadedImage::Unload() {
  for (size_t i = 0; entries_ != nullptr && i < image_->launches().size(); ++i) {
    if (entries_[i].module != nullptr) driver_->ModuleUnload(entries_[i].module);
  }
  std::free(entries_);
  *this = {};
}

Result LoadedImage::ForEachLaunch(int64_t first, int64_t count, const KernelCall& call,
                                  const auto& use) const {
  Result result = Result::kSuccess;
  for (int64_t i = first; i < first + count && result == Result::kSuccess; ++i) {
    const CudaLaunch& launch = image_->launches()[i];
    char* values[kMostCudaPointers];
    void* parameters[kMostCudaPointers];
    for (int64_t j = 0; j < launch.pointer_count; ++j) {
      values[j] = ArgumentOf(image_->pointers()[launch.first_pointer + j], call);
      parameters[j] = static_cast<void*>(&values[j]);
    }
    KernelParameters described = {.function = entries_[i].function,
                                  .shared_bytes = static_cast<unsigned>(launch.shared_bytes),
                                  .parameters = parameters};
    std::ranges::copy(image_->GridAt(launch, call.sizes), described.grid);
    std::ranges::copy(launch.block, described.block);
    result = use(described);
  }
  return result;
}

Result LoadedImage::Prepare(const KernelCall& call, Stream stream) const {
  return Launch(0, image_->prepare_count, call, stream);
}

Result LoadedImage::Run(const KernelCall& call, Stream stream) const {
  return Launch(image_->prepare_count, image_->run_count, call, stream);
}

Result LoadedImage::AddRun(const KernelCall& call, Graph graph, GraphNode& last) const {
  return ForEachLaunch(
      image_->prepare_count, image_->run_count, call, [&](const KernelParameters& launch) {
        const GraphNode before = last;
        return driver_->GraphAddKernelNode(&last, graph, before != nullptr ? &before : nullptr,
                                           before != nullptr ? 1 : 0, &launch);
      });
}

Result LoadedImage::Launch(int64_t first, int64_t count, const KernelCall& call,
                           Stream stream) const {
  return ForEachLaunch(first, count, call, [&](const KernelParameters& launch) {
    return driver_->LaunchKernel(launch.function, launch.grid[0], launch.grid[1], launch.grid[2],
                                 launch.block[0], launch.block[1], launch.block[2],
                                 launch.shared_bytes, stream, launch.parameters, nullptr);
  });
}

}  // namespace hone::cu
